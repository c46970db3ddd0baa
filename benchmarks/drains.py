"""The pause that a caller sees when a drain moves an actor with its state.

    python benchmarks/drains.py [--moves N] [MIB ...]

The caller makes one call after another while the actor's node drains. The pause is its longest
wait, and the state is checked after each move. The nodes talk over loopback.
"""

import argparse
import statistics
import time

import numpy as np

import shoal
from shoal.cli import main as cli
from shoal.cluster_utils import Cluster

MIB = 2**20


@shoal.remote(num_cpus=1, movable=True)
class Model:
    def __init__(self):
        self.weights, self.calls = None, 0

    def load(self, size_bytes):
        self.weights = np.arange(size_bytes // 8)

    def call(self):
        self.calls += 1
        return self.calls, shoal.get_runtime_context().get_node_id()

    def total(self):
        return int(self.weights.sum())


def pauses(size_bytes, moves):
    def add_worker():
        return cluster.add_node(num_cpus=1, object_store_memory=size_bytes + 200 * MIB)

    cluster = Cluster()
    try:
        cluster.add_node(num_cpus=0)
        shoal.init(cluster.address)
        node, model, calls = add_worker(), Model.remote(), 0
        model.load.remote(size_bytes)
        total = shoal.get(model.total.remote())
        for _ in range(moves):
            leaving, node = node, add_worker()
            began, where, longest_s = time.perf_counter(), leaving.node_id, 0.0
            command = ["drain", where, "--address", cluster.address, "--no-wait"]
            cli(command, standalone_mode=False)
            while where == leaving.node_id:
                count, where = shoal.get(model.call.remote())
                assert count == (calls := calls + 1)
                longest_s = max(longest_s, (now := time.perf_counter()) - began)
                began = now
            assert shoal.get(model.total.remote()) == total
            while leaving.any_processes_alive():
                time.sleep(0.01)
            yield longest_s
    finally:
        shoal.shutdown()
        cluster.shutdown()


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1, 1024], metavar="MIB")
    parser.add_argument("--moves", type=int, default=5)
    options = parser.parse_args()
    for size in options.sizes:
        each = list(pauses(size * MIB, options.moves))
        print(f"{size:>6} MiB: median {statistics.median(each):.3f} s, longest {max(each):.3f} s")


if __name__ == "__main__":
    main()
