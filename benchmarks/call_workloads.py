"""The workloads of `side_by_side.py`. As a program, it runs those named on one engine."""

import json
import subprocess
import sys
import time

import engines
import numpy as np

MIB = 2**20
WARM_UP_S, MEASURE_S = 0.5, 1.5
WORKLOADS = {}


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


@workload(200, needs="Ray's API")
def tasks_from_tasks(engine):
    """Two tasks, each of which sums the results of a hundred."""
    ray = engine.ray
    leaf = ray.remote(successor)
    branch = ray.remote(lambda: sum(ray.get([leaf.remote(n) for n in range(100)])))
    return lambda: ray.get([branch.remote(), branch.remote()]), [5050, 5050]


@workload(200, needs="Ray's API")
def results_as_they_come(engine):
    ray, call = engine.ray, engine.task(successor)

    def step():
        total, pending = 0, [call(n) for n in range(200)]
        while pending:
            (done,), pending = ray.wait(pending)
            total += ray.get(done)
        return total

    return step, sum(range(1, 201))


def count_to(limit):
    for n in range(limit):  # noqa: UP028  # Ray sends into it
        yield n


@workload(1000, needs="Ray's API")
def generator_items(engine):
    call = engine.task(count_to)
    return lambda: [engine.gather(item) for item in call(1000)], list(range(1000))


@workload(1, needs="actors")
def one_actor_call(engine):
    call = engine.actor(Successor).of
    return lambda: engine.gather([call(1)]), [2]


@workload(1000, needs="actors")
def many_actor_calls(engine):
    call = engine.actor(Successor).of
    return lambda: engine.gather([call(n) for n in range(1000)]), list(range(1, 1001))


class AsyncSuccessor:
    async def of(self, n):
        return n + 1


@workload(1000, needs="Ray's API")
def many_async_calls(engine):
    call = engine.actor(AsyncSuccessor).of
    return lambda: engine.gather([call(n) for n in range(1000)]), list(range(1, 1001))


@workload(4, needs="Ray's API")
def new_actors(engine):
    """Each is started, called once and dropped."""
    cls = engine.ray.remote(Successor)
    return lambda: engine.gather([cls.remote().of.remote(n) for n in range(4)]), [1, 2, 3, 4]


@workload(100, needs="Ray's API")
def small_objects(engine):
    records = [{"number": n} for n in range(100)]
    return lambda: [engine.gather(engine.share(record)) for record in records], records


@workload(64, needs="Ray's API")
def large_objects(engine):
    """MiB that are put and got, 64 at a time."""
    array = np.arange(8 * MIB)
    return lambda: int(engine.gather(engine.share(array))[-1]), 8 * MIB - 1


def filled(value):
    return np.full(MIB, value, np.uint8)


@workload(20)
def large_results(engine):
    """Tasks that each return 1 MiB."""
    call, values = engine.task(filled), list(range(20))
    return lambda: [each[-1] for each in engine.gather([call(n) for n in values])], values


def element(array, index):
    return int(array[index])


@workload(20)
def shared_array(engine):
    """Tasks that each read the same 16 MB array."""
    call, array = engine.task(element), engine.share(np.arange(2_000_000))
    return lambda: engine.gather([call(array, n) for n in range(20)]), list(range(20))


@workload(40, needs="Ray's API")
def placement_groups(engine):
    """Reserved and removed. Not one by one, as Ray would then pause for most of the time."""
    util = engine.ray.util

    def step():
        groups = [util.placement_group([{"CPU": 0.002}] * 3) for _ in range(40)]
        reserved = sum(group.wait(30) for group in groups)
        list(map(util.remove_placement_group, groups))
        return reserved

    return step, 40


@workload(1, needs="Ray's API")
def whole_start(engine):
    """A program that starts a cluster, runs one task and ends."""
    program = (
        f"import {engine.ray.__name__} as ray\n"
        f"ray.init('local', num_cpus={engines.CPUS}, include_dashboard=False)\n"
        "print(ray.get(ray.remote(lambda: 6 * 7).remote()))"
    )
    return lambda: subprocess.check_output([sys.executable, "-c", program]).split()[-1], b"42"


def steps_a_second(step, expected, seconds):
    began, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        if step() != expected:
            raise AssertionError("a step gave the wrong result")
        steps += 1
    return steps / elapsed


def warmed_rate(step, expected):
    steps_a_second(step, expected, WARM_UP_S)
    return steps_a_second(step, expected, MEASURE_S)


def main(name, *wanted):
    engine, rates = engines.start(name), {}
    for each in wanted:
        set_up, units, needs = WORKLOADS[each]
        if needs is None or needs in engine.abilities:
            rates[each] = units * warmed_rate(*set_up(engine))
    engine.close()
    print(json.dumps(rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
