"""The client, against a head on this machine: Shoal's, or Ray Client for comparison.

    python benchmarks/client.py                      # Shoal
    python benchmarks/client.py --ray PYTHON         # both, with the Python that has ray[client]
    python benchmarks/client.py --worker             # the CPUs are a second node's
    python benchmarks/client.py --pauses             # for a new head, and a session that moves

Each figure is the median of three rounds. Both engines get two CPUs and the same store. Shoal's
round trips are also timed in turns with those of a driver on the same cluster.
"""

import argparse
import itertools
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time

MIB = 2**20
ROUNDS = 3
ROUND_S = 1.5
BULK = 1000
LARGE_MIB = 100
STARTS = 9
TURNS = 9
TURN_S = 0.1
HELD = 100_000


def rate(work, units, round_s=ROUND_S):
    """Units a second."""
    work()
    rates = []
    for _ in range(ROUNDS):
        began, done = time.perf_counter(), 0
        while (elapsed_s := time.perf_counter() - began) < round_s:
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


def round_trips_s(shoal):
    """Yields the time of a task's and of an actor call's, each time that it is asked."""

    @shoal.remote(num_cpus=0)
    class Actor:
        def nothing(self):
            return None

    actor = Actor.remote()
    calls = shoal.remote(lambda: None), actor.nothing
    while True:
        yield [1 / rate(lambda call=call: shoal.get(call.remote()), 1, TURN_S) for call in calls]


def take_turns_as_driver(address):
    import shoal

    shoal.init(address)
    for _, times_s in zip(sys.stdin, round_trips_s(shoal), strict=False):
        print(json.dumps(times_s), flush=True)


def compare_with_driver(shoal, driver_address):
    """For each kind of call, the medians of the client's time, the driver's and their ratio."""
    command, pipe = [sys.executable, __file__, "--driver", driver_address], subprocess.PIPE
    turns = []
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as driver:
        for own in itertools.islice(round_trips_s(shoal), 1 + TURNS):
            print(file=driver.stdin, flush=True)
            turns.append((own, json.loads(driver.stdout.readline())))
    del turns[0]  # in which processes start
    medians = {}
    for index, name in enumerate(["a task", "an actor call"]):
        rows = [(own[index], other[index], own[index] / other[index]) for own, other in turns]
        medians[name] = [*map(statistics.median, zip(*rows, strict=True))]
    return medians


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


def time_starts(ray, address):
    times_s = []
    for _ in range(STARTS):
        ray.shutdown()
        began = time.perf_counter()
        ray.init(address)
        ray.wait([ray.put(None)])
        ray.nodes()
        times_s.append(time.perf_counter() - began)
    return statistics.median(times_s)


def longest_pause_s(shoal, actor, disturb):
    """Between two answers of an actor that is called all the while."""
    answered_at, done = [], threading.Event()

    def call():
        first = shoal.get(actor.count.remote())
        while not done.is_set():
            assert shoal.get(actor.count.remote()) == first + len(answered_at) + 1
            answered_at.append(time.perf_counter())

    (caller := threading.Thread(target=call)).start()
    time.sleep(0.5)
    disturb()
    ended_at = time.perf_counter()
    while answered_at[-1] < ended_at + 1:
        assert caller.is_alive()
        time.sleep(0.05)
    done.set()
    caller.join()
    return max(after - before for before, after in itertools.pairwise(answered_at))


def measure_pauses(journal_dir):
    """The actor has a node of its own, which takes no session."""
    import shoal
    from shoal.cluster_utils import Cluster

    @shoal.remote(num_cpus=0, resources={"steady": 1})
    class Counter:
        calls = 0

        def count(self):
            self.calls += 1
            return self.calls

    def replace_head():
        cluster.remove_node(cluster.head_node, allow_graceful=False)
        began = time.perf_counter()
        cluster.add_node(**head)
        starts_s.append(time.perf_counter() - began)

    def drain_host():
        hosts.pop(0)._process.stop(signal.SIGTERM, timeout_s=60)

    def median_pause_s(disturb, prepare=lambda: None):
        return statistics.median(
            prepare() or longest_pause_s(shoal, counter, disturb) for _ in range(ROUNDS)
        )

    cluster, starts_s = Cluster(), []
    head = {"num_cpus": 0, "port": free_port(), "client_port": free_port()}
    head |= {"journal_dir": journal_dir, "token": os.urandom(32).hex()}
    try:
        cluster.add_node(**head)
        cluster.add_node(resources={"steady": 1}, labels={"shoal.dev/client-sessions": "false"})
        hosts = [cluster.add_node()]
        shoal.init(f"shoal://127.0.0.1:{head['client_port']}")
        counter = Counter.remote()
        pauses = {"the head is killed and replaced": median_pause_s(replace_head)}
        pauses["  of which the new head's start"] = statistics.median(starts_s)
        add_host = lambda: hosts.append(cluster.add_node())  # noqa: E731
        pauses["the session moves"] = median_pause_s(drain_host, add_host)
        _held = [shoal.put(number) for number in range(HELD)]
        pauses[f"  with {HELD:,} references"] = median_pause_s(drain_host, add_host)
        return pauses
    finally:
        shoal.shutdown()
        cluster.shutdown()


def run(engine, on_worker):
    if engine == "ray":
        import ray
        from ray.cluster_utils import Cluster
    else:
        import shoal as ray
        from shoal.cluster_utils import Cluster

    port, cluster = free_port(), Cluster()
    try:
        cluster.add_node(
            num_cpus=0 if on_worker else 2,
            object_store_memory=1024 * MIB,
            ray_client_server_port=port,
            node_ip_address="127.0.0.1",
            include_dashboard=False,
        )
        if on_worker:
            cluster.add_node(
                num_cpus=2, object_store_memory=1024 * MIB, node_ip_address="127.0.0.1"
            )
        start_s = time_starts(ray, f"ray://127.0.0.1:{port}")
        rates, round_trips = {**measure(ray), "connections/s": 1 / start_s}, {}
        if engine == "shoal":
            round_trips = compare_with_driver(ray, cluster.address)
        return rates, round_trips
    finally:
        ray.shutdown()
        cluster.shutdown()


def run_with(python, engine, on_worker):
    command = [python, __file__, "--engine", engine, *["--worker"] * on_worker]
    # Ray's client server forks, which fails at times while gRPC's fork handlers are on.
    env = {**os.environ, "GRPC_ENABLE_FORK_SUPPORT": "0"} if engine == "ray" else None
    return json.loads(subprocess.check_output(command, text=True, env=env).splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ray", metavar="PYTHON", help="an interpreter that has ray[client]")
    parser.add_argument("--engine", choices=["shoal", "ray"], help="run one, and print JSON")
    parser.add_argument("--worker", action="store_true", help="work runs on a second node")
    parser.add_argument("--pauses", action="store_true", help="only these, and only of Shoal")
    parser.add_argument("--driver", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.driver:
        take_turns_as_driver(options.driver)
        return
    if options.pauses:
        with tempfile.TemporaryDirectory() as journal_dir:
            for name, pause_s in measure_pauses(journal_dir).items():
                print(f"{name:36}{1000 * pause_s:8,.0f} ms")
        return
    if options.engine:
        print(json.dumps(run(options.engine, options.worker)))
        return
    ours, round_trips = run_with(sys.executable, "shoal", options.worker)
    theirs = run_with(options.ray, "ray", options.worker)[0] if options.ray else {}
    print(f"{'':24}{'Shoal':>10}" + (f"{'Ray Client':>12}{'ratio':>8}" if theirs else ""))
    for name, value in ours.items():
        compared = f"{theirs[name]:12,.0f}{value / theirs[name]:8.1f}" if theirs else ""
        print(f"{name:24}{value:10,.{int(value < 100)}f}{compared}")
    print(f"\n{'A round trip, in µs':24}{'Client':>10}{'Driver':>12}{'ratio':>8}")
    for name, (client_s, driver_s, ratio) in round_trips.items():
        print(f"{name:24}{1e6 * client_s:10,.0f}{1e6 * driver_s:12,.0f}{ratio:8.1f}")


if __name__ == "__main__":
    main()
