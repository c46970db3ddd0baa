"""The workloads of `side_by_side.py`, and the little that each engine needs to run them."""

import importlib
import json
import re
import sys
import sysconfig
import time
from collections import Counter
from pathlib import Path

import numpy as np

CPUS = 2
WARM_UP_S, MEASURE_S = 0.5, 1.5
WORKLOADS = {}


class RayLike:
    abilities = frozenset({"futures as arguments", "actors"})

    def __init__(self, name):
        self.ray = importlib.import_module(name)
        self.ray.init("local", num_cpus=CPUS, include_dashboard=False)
        self.gather, self.share, self.close = self.ray.get, self.ray.put, self.ray.shutdown

    def task(self, function):
        return self.ray.remote(function).remote

    def method(self, cls, name):
        return getattr(self.ray.remote(cls).remote(), name).remote


class Dask:
    abilities = frozenset({"futures as arguments", "actors"})

    def __init__(self, _name):
        from distributed import Client

        self.client = Client(n_workers=CPUS, threads_per_worker=1, dashboard_address=None)
        self.share, self.close = self.client.scatter, self.client.close

    def task(self, function):
        return lambda *args: self.client.submit(function, *args, pure=False)

    def method(self, cls, name):
        return getattr(self.client.submit(cls, actor=True).result(), name)

    def gather(self, futures):
        if hasattr(futures[0], "key"):
            return self.client.gather(futures)
        return [future.result() for future in futures]


class Pool:
    abilities = frozenset()

    def __init__(self, _name):
        from concurrent.futures import ProcessPoolExecutor

        self.pool = ProcessPoolExecutor(CPUS)
        self.close = self.pool.shutdown

    def task(self, function):
        return lambda *args: self.pool.submit(function, *args)

    def share(self, value):
        return value

    def gather(self, futures):
        return [future.result() for future in futures]


def workload(units, needs=None):
    """The function sets up, and returns a step with the result that the step must give."""

    def register(function):
        WORKLOADS[function.__name__] = function, units, needs
        return function

    return register


def successor(n):
    return n + 1


class Successor:
    def of(self, n):
        return n + 1


@workload(1)
def one_task(engine):
    call = engine.task(successor)
    return lambda: engine.gather([call(1)]), [2]


@workload(1000)
def many_tasks(engine):
    call = engine.task(successor)
    return lambda: engine.gather([call(n) for n in range(1000)]), list(range(1, 1001))


@workload(100, needs="futures as arguments")
def chain_of_tasks(engine):
    call = engine.task(successor)

    def step():
        last = 0
        for _ in range(100):
            last = call(last)
        return engine.gather([last])

    return step, [100]


@workload(1, needs="actors")
def one_actor_call(engine):
    call = engine.method(Successor, "of")
    return lambda: engine.gather([call(1)]), [2]


@workload(1000, needs="actors")
def many_actor_calls(engine):
    call = engine.method(Successor, "of")
    return lambda: engine.gather([call(n) for n in range(1000)]), list(range(1, 1001))


def element(array, index):
    return int(array[index])


@workload(20)
def shared_array(engine):
    """Tasks that each read the same 16 MB array."""
    call, array = engine.task(element), engine.share(np.arange(2_000_000))
    return lambda: engine.gather([call(array, n) for n in range(20)]), list(range(20))


def count_words(path):
    return Counter(re.findall(rb"[a-z]+", Path(path).read_bytes()))


def add_up(counters):
    total = Counter()
    for counter in counters:
        total.update(counter)
    return total


@workload(1)
def word_count(engine):
    """A whole application, bound by its own CPU time: the standard library, a task a file."""
    paths = sorted(map(str, Path(sysconfig.get_path("stdlib")).glob("*.py")))
    call = engine.task(count_words)
    return lambda: add_up(engine.gather([call(p) for p in paths])), add_up(map(count_words, paths))


def gradient(shard, weights):
    x, y = shard[:, :-1], shard[:, -1]
    return x.T @ (x @ weights - y) / len(y)


@workload(1)
def gradient_descent(engine):
    """A whole application, bound by coordination: 50 steps of least squares over 8 shards."""
    shards = list(np.random.default_rng(0).normal(size=(8, 2000, 21)))
    call, shared = engine.task(gradient), [engine.share(shard) for shard in shards]

    def descend(gradients_at):
        weights = np.zeros(20)
        for _ in range(50):
            weights = weights - 0.02 * sum(gradients_at(weights))
        return weights.round(9).tolist()

    expected = descend(lambda weights: [gradient(shard, weights) for shard in shards])
    return lambda: descend(lambda w: engine.gather([call(each, w) for each in shared])), expected


def steps_a_second(step, expected, seconds):
    began, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        if step() != expected:
            raise AssertionError("a step gave the wrong result")
        steps += 1
    return steps / elapsed


def main(name, *wanted):
    engine, rates = {"dask": Dask, "pool": Pool}.get(name, RayLike)(name), {}
    for each in wanted:
        set_up, units, needs = WORKLOADS[each]
        if needs is None or needs in engine.abilities:
            step, expected = set_up(engine)
            steps_a_second(step, expected, WARM_UP_S)
            rates[each] = units * steps_a_second(step, expected, MEASURE_S)
    engine.close()
    print(json.dumps(rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
