"""The driver of `between_machines.py`. All of its work runs on other machines than its own."""

import importlib
import json
import sys
from functools import partial

import call_workloads
import numpy as np
import psutil
from call_workloads import MEASURE_S, MIB, WARM_UP_S, steps_a_second

PORT = 6379
MARKER = "can-this-be-read-on-the-wire?"
LARGE_MIB = 100
CROWD = 8  # the machines of a broadcast or a shuffle, each with its resource: far0, far1, ...
BROADCASTS_MIB = {"large_broadcast": 64, "small_broadcast": 2}
BLOCKS_MIB = {"large_shuffle": 2, "small_shuffle": 1 / 8}


class Far:
    def __init__(self, name, ip):
        self.ray = importlib.import_module(name)
        self.ray.init(f"{ip}:{PORT}", _node_ip_address=ip)
        self.gather, self.share, self.close = self.ray.get, self.ray.put, self.ray.shutdown

    def task(self, function, machine=0, **options):
        return self.ray.remote(resources={f"far{machine}": 1}, **options)(function).remote

    def actor(self, cls):
        return _Methods(self.ray.remote(resources={"far0": 1}, num_cpus=0)(cls).remote())


class _Methods:
    def __init__(self, handle):
        self._handle = handle

    def __getattr__(self, name):
        return getattr(self._handle, name).remote


def large_array():
    return np.full(LARGE_MIB * MIB, 7, np.uint8)


def sample(array):
    return int(array[::4096].sum())


def mib_to_a_task(engine):
    """The driver stores an array, and a task on the other machine reads it."""
    call, array = engine.task(sample), large_array()
    return lambda: engine.gather([call(engine.share(array))]), [sample(array)]


def mib_from_a_task(engine):
    """A task on the other machine makes an array, and the driver reads it."""
    call = engine.task(large_array)
    return lambda: sample(engine.gather(call())), sample(large_array())


def broadcast(mib, engine):
    """The driver stores an array, and a task on each machine reads it."""
    calls = [engine.task(sample, machine) for machine in range(CROWD)]
    array = np.full(mib * MIB, 7, np.uint8)

    def step():
        shared = engine.share(array)
        return engine.gather([call(shared) for call in calls])

    return step, [sample(array)] * CROWD


def split(size_bytes, source):
    return [np.full(size_bytes, source * CROWD + target, np.uint8) for target in range(CROWD)]


def merge(*blocks):
    return [sample(block) for block in blocks]


def shuffle(block_mib, engine):
    """A task on each machine makes a block for each, and a second task there reads its own."""
    machines, size_bytes = range(CROWD), int(block_mib * MIB)
    splits = [engine.task(split, machine, num_returns=CROWD) for machine in machines]
    merges = [engine.task(merge, machine) for machine in machines]

    def run(splits, merges):
        rows = [call(size_bytes, source) for source, call in enumerate(splits)]
        return [call(*(row[target] for row in rows)) for target, call in enumerate(merges)]

    return lambda: engine.gather(run(splits, merges)), run([split] * CROWD, [merge] * CROWD)


_CALLS = ("one_task", "many_tasks", "one_actor_call", "many_actor_calls")
ON_ONE = {name: call_workloads.WORKLOADS[name][:2] for name in _CALLS}
ON_ONE |= {each.__name__: (each, LARGE_MIB) for each in (mib_to_a_task, mib_from_a_task)}
# These count the MiB that their tasks read.
ON_A_CROWD = {name: (partial(broadcast, mib), CROWD * mib) for name, mib in BROADCASTS_MIB.items()}
ON_A_CROWD |= {name: (partial(shuffle, mib), CROWD**2 * mib) for name, mib in BLOCKS_MIB.items()}
WORKLOADS = ON_ONE | ON_A_CROWD


def send_markers(engine):
    echo, values = engine.task(lambda value: value), [MARKER, MARKER * 100_000]
    if engine.gather([echo(value) for value in values]) != values:
        raise AssertionError("a marker came back changed")
    return {"marked_bytes": 2 * sum(map(len, values))}


def sent_bytes():
    """By this machine to others, as its kernel counts them."""
    devices = psutil.net_io_counters(pernic=True)
    return sum(counters.bytes_sent for name, counters in devices.items() if name != "lo")


def figures_of(engine, name):
    """The rate and, for a broadcast, how many copies the driver's machine sends."""
    set_up, units = WORKLOADS[name]
    step, expected = set_up(engine)
    for _ in range(2):  # they may wait for a worker to start, and for the store's first pages
        step()
    steps_a_second(step, expected, WARM_UP_S)
    figures = {"rate": units * steps_a_second(step, expected, MEASURE_S)}
    if name in BROADCASTS_MIB:
        before = sent_bytes()
        step()
        figures["copies"] = (sent_bytes() - before) / (BROADCASTS_MIB[name] * MIB)
    return figures


def main(name, ip, *wanted):
    engine = Far(name, ip)
    figures = {each: figures_of(engine, each) for each in wanted} or send_markers(engine)
    engine.close()
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
