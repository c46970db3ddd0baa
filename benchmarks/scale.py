"""Long queues, wide calls, footprint and recovery, on Shoal and on Ray.

    python benchmarks/scale.py [--ray PYTHON] [SCENARIO ...]

Each scenario runs once for each engine, in a process of its own, and checks its result. Ray's
Python needs numpy and psutil. `long_queue` runs only if it is named.
"""

import argparse
import importlib
import json
import os
import resource
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
from footprint import footprint

MIB = 2**20
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def start(ray, **options):
    ray.init("local", num_cpus=2, include_dashboard=False, **options)
    ray.get(ray.remote(lambda: None).remote())


@contextmanager
def timed(figures, name):
    began = time.perf_counter()
    yield
    figures[f"{name}, s"] = time.perf_counter() - began


@scenario
def queue(ray, figures):
    start(ray)
    same = ray.remote(lambda n: n)
    with timed(figures, "100,000 queued tasks"):
        assert ray.get([same.remote(n) for n in range(100_000)]) == list(range(100_000))
    figures["the driver's peak, MiB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


@scenario
def long_queue(ray, figures):
    """A million tasks between two sets of queues of 100,000, so that the machine's mood cancels."""
    start(ray)
    same = ray.remote(lambda n: n)

    def each_us(count):
        began = time.perf_counter()
        assert ray.get([same.remote(n) for n in range(count)]) == list(range(count))
        return 1e6 * (time.perf_counter() - began) / count

    short = [each_us(100_000) for _ in range(3)]
    figures["each of a million queued tasks, us"] = each_us(1_000_000)
    short += [each_us(100_000) for _ in range(3)]
    figures["each of 100,000, us"] = sum(short) / len(short)
    figures["the driver's peak, MiB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


@scenario
def wide_calls(ray, figures):
    start(ray)
    numbers = [ray.put(n) for n in range(10_000)]
    with timed(figures, "a task with 10,000 arguments"):
        assert ray.get(ray.remote(lambda *each: sum(each)).remote(*numbers)) == sum(range(10_000))
    spread = ray.remote(num_returns=3000)(lambda: tuple(range(3000)))
    with timed(figures, "a task with 3,000 returns"):
        assert ray.get(spread.remote()) == list(range(3000))


@scenario
def memory(ray, figures):
    @ray.remote
    class Idler:
        def pid(self):
            return os.getpid()

    start(ray)
    figures["an idle node with its driver, MiB"] = before = footprint().pss_mib
    idlers = [Idler.remote() for _ in range(20)]
    assert len(set(ray.get([idler.pid.remote() for idler in idlers]))) == 20
    figures["each of 20 actors, MiB"] = (footprint().pss_mib - before) / 20


@scenario
def spilling(ray, figures):
    start(ray, object_store_memory=200 * MIB)
    block = ray.remote(lambda n: np.full(8 * MIB, n, np.uint8))
    last = ray.remote(lambda array: int(array[-1]))
    with timed(figures, "1 GiB written and read through a 200 MiB store"):
        blocks = [block.remote(n) for n in range(128)]
        ray.wait(blocks, num_returns=128, fetch_local=False)
        assert ray.get([last.remote(each) for each in blocks]) == list(range(128))


@scenario
def node_death(ray, figures):
    cluster = importlib.import_module(f"{ray.__name__}.cluster_utils").Cluster()
    cluster.add_node(num_cpus=0, include_dashboard=False)
    doomed = cluster.add_node(num_cpus=1)
    ray.init(cluster.address)
    ones = ray.remote(lambda: np.ones(MIB)).remote()
    ray.wait([ones], fetch_local=False)
    cluster.add_node(num_cpus=1)
    with timed(figures, "getting an object whose node is killed"):
        cluster.remove_node(doomed, allow_graceful=False)
        assert ray.get(ones).sum() == MIB
    ray.shutdown()
    cluster.shutdown()


def run_here(engine, name):
    ray, figures = importlib.import_module(engine), {}
    SCENARIOS[name](ray, figures)
    ray.shutdown()
    print(json.dumps(figures))


def measure(python, engine, name):
    env = {**os.environ, "RAY_USAGE_STATS_ENABLED": "0"}
    command = [python, __file__, "--here", engine, name]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} failed on {engine}:\n{done.stderr[-3000:]}")
    return json.loads([line for line in done.stdout.splitlines() if line.startswith("{")][-1])


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--ray", metavar="PYTHON")
    parser.add_argument("--here", metavar="ENGINE", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(SCENARIOS):
        parser.error(f"there is no scenario {unknown.pop()}")
    if options.here:
        return run_here(options.here, *options.names)

    pythons = {"shoal": sys.executable} | ({"ray": options.ray} if options.ray else {})
    print(f"{'':52}" + "".join(f"{engine:>10}" for engine in pythons))
    for name in options.names or [each for each in SCENARIOS if each != "long_queue"]:
        columns = [measure(python, engine, name) for engine, python in pythons.items()]
        for label in columns[0]:
            print(f"{label:52}" + "".join(f"{each[label]:10.3g}" for each in columns), flush=True)


if __name__ == "__main__":
    main()
