"""How much fits on this machine: live actors, and real nodes that shuffle.

python benchmarks/machine_scale.py [--actors N] [--nodes N]
"""

import argparse
import os
import time

import numpy as np
from footprint import footprint

import shoal
from shoal.cluster_utils import Cluster

MIB = 2**20
PART_MIB = 32


@shoal.remote(num_cpus=0)
class Member:
    def pid(self):
        return os.getpid()


def many_actors(count):
    shoal.init("local", num_cpus=2)
    before_mib, began = footprint().pss_mib, time.perf_counter()
    actors = [Member.remote() for _ in range(count)]
    pids = shoal.get([actor.pid.remote() for actor in actors])
    started = time.perf_counter()
    again = shoal.get([actor.pid.remote() for actor in actors])
    called = time.perf_counter()
    if again != pids or len(set(pids)) != count:
        raise AssertionError("the actors are not each a process of their own")
    print(
        f"{count} actors: started in {started - began:.1f} s, each called again in "
        f"{called - started:.2f} s, {(footprint().pss_mib - before_mib) / count:.1f} MiB each"
    )
    shoal.shutdown()


def keys_of(part):
    return np.random.default_rng(part).integers(2**32, size=PART_MIB * MIB // 8)


@shoal.remote
def split(part, ways):
    keys = np.sort(keys_of(part))
    return tuple(np.split(keys, np.searchsorted(keys, np.arange(1, ways) * 2**32 // ways)))


@shoal.remote
def merge(*runs):
    keys = np.sort(np.concatenate(runs))
    return int(keys[0]), int(keys[-1]), int(keys.sum()), shoal.get_runtime_context().get_node_id()


def many_nodes(count):
    """A sort, in which every node sends a block to every other."""
    cluster, began = Cluster(), time.perf_counter()
    for number in range(count):
        cluster.add_node(resources={f"node{number}": 1})
    shoal.init(cluster.address)
    started, idle_mib = time.perf_counter(), footprint().pss_mib
    places = [{"resources": {f"node{number}": 1}} for number in range(count)]
    rows = [split.options(num_returns=count, **at).remote(n, count) for n, at in enumerate(places)]
    columns = zip(places, zip(*rows, strict=True), strict=True)
    merged = shoal.get([merge.options(**at).remote(*runs) for at, runs in columns])
    sorted_s = time.perf_counter() - started
    firsts, lasts, sums, nodes = zip(*merged, strict=True)
    in_order = all(last < first for last, first in zip(lasts, firsts[1:], strict=False))
    whole = sum(sums) == sum(int(keys_of(part).sum()) for part in range(count))
    if not (in_order and whole and len(set(nodes)) == count):
        raise AssertionError("the sort is wrong")
    print(
        f"{count} nodes: started in {started - began:.1f} s, {idle_mib / count:.0f} MiB each; "
        f"sorted {count * PART_MIB} MiB as {count**2} blocks in {sorted_s:.1f} s"
    )
    cluster.shutdown()


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--actors", type=int, default=1000)
    parser.add_argument("--nodes", type=int, default=30)
    options = parser.parse_args()
    many_actors(options.actors)
    many_nodes(options.nodes)


if __name__ == "__main__":
    main()
