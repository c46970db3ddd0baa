"""The client, against a head on this machine: Shoal's, or Ray Client for comparison.

    python benchmarks/client.py                      # Shoal
    python benchmarks/client.py --ray PYTHON         # both, with the Python that has ray[client]

Each figure is the median of three rounds. Both engines get two CPUs and the same store.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import time

MIB = 2**20
ROUNDS = 3
ROUND_S = 1.5
BULK = 1000
LARGE_MIB = 100


def rate(work, units):
    """Units a second."""
    work()
    rates = []
    for _ in range(ROUNDS):
        began, done = time.perf_counter(), 0
        while (elapsed_s := time.perf_counter() - began) < ROUND_S:
            work()
            done += units
        rates.append(done / elapsed_s)
    return statistics.median(rates)


def measure(ray):
    import numpy as np

    @ray.remote
    def nothing():
        return None

    @ray.remote(num_cpus=0)
    class Actor:
        def nothing(self):
            return None

    actor = Actor.remote()
    array = np.random.default_rng(0).integers(0, 256, LARGE_MIB * MIB, np.uint8)
    stored = ray.put(array)
    assert np.array_equal(ray.get(stored), array)
    workloads = {
        "task round trips/s": (lambda: ray.get(nothing.remote()), 1),
        "actor round trips/s": (lambda: ray.get(actor.nothing.remote()), 1),
        "tasks in bulk/s": (lambda: ray.get([nothing.remote() for _ in range(BULK)]), BULK),
        "actor calls in bulk/s": (
            lambda: ray.get([actor.nothing.remote() for _ in range(BULK)]),
            BULK,
        ),
        # `wait` makes sure that the value has arrived, whenever `put` returns.
        "large put MiB/s": (lambda: ray.wait([ray.put(array)]), LARGE_MIB),
        "large get MiB/s": (lambda: ray.get(stored), LARGE_MIB),
    }
    return {name: rate(*workload) for name, workload in workloads.items()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


def run(engine):
    if engine == "ray":
        import ray
        from ray.cluster_utils import Cluster
    else:
        import shoal as ray
        from shoal.cluster_utils import Cluster

    port, cluster = free_port(), Cluster()
    try:
        cluster.add_node(
            num_cpus=2,
            object_store_memory=1024 * MIB,
            ray_client_server_port=port,
            node_ip_address="127.0.0.1",
            include_dashboard=False,
        )
        ray.init(f"ray://127.0.0.1:{port}")
        return measure(ray)
    finally:
        ray.shutdown()
        cluster.shutdown()


def run_with(python, engine):
    command = [python, __file__, "--engine", engine]
    # Ray's client server forks, which fails at times while gRPC's fork handlers are on.
    env = {**os.environ, "GRPC_ENABLE_FORK_SUPPORT": "0"} if engine == "ray" else None
    return json.loads(subprocess.check_output(command, text=True, env=env).splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ray", metavar="PYTHON", help="an interpreter that has ray[client]")
    parser.add_argument("--engine", choices=["shoal", "ray"], help="run one, and print JSON")
    options = parser.parse_args()
    if options.engine:
        print(json.dumps(run(options.engine)))
        return
    ours = run_with(sys.executable, "shoal")
    theirs = run_with(options.ray, "ray") if options.ray else {}
    print(f"{'':24}{'Shoal':>10}" + (f"{'Ray Client':>12}{'ratio':>8}" if theirs else ""))
    for name, value in ours.items():
        compared = f"{theirs[name]:12,.0f}{value / theirs[name]:8.1f}" if theirs else ""
        print(f"{name:24}{value:10,.0f}{compared}")


if __name__ == "__main__":
    main()
