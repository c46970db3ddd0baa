"""The driver of `between_machines.py`. All of its work runs on the node that has `far`."""

import importlib
import json
import sys

import call_workloads
import numpy as np
from call_workloads import MEASURE_S, WARM_UP_S, steps_a_second

PORT = 6379
MARKER = "can-this-be-read-on-the-wire?"
LARGE_MIB = 100


class Far:
    def __init__(self, name, ip):
        self.ray = importlib.import_module(name)
        self.ray.init(f"{ip}:{PORT}", _node_ip_address=ip)
        self.gather, self.share, self.close = self.ray.get, self.ray.put, self.ray.shutdown
        self._remote = self.ray.remote(resources={"far": 1})

    def task(self, function):
        return self._remote(function).remote

    def method(self, cls, name):
        return getattr(self.ray.remote(resources={"far": 1}, num_cpus=0)(cls).remote(), name).remote


def large_array():
    return np.full(LARGE_MIB * 2**20, 7, np.uint8)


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


_CALLS = ("one_task", "many_tasks", "one_actor_call", "many_actor_calls")
WORKLOADS = {name: call_workloads.WORKLOADS[name][:2] for name in _CALLS}
WORKLOADS |= {each.__name__: (each, LARGE_MIB) for each in (mib_to_a_task, mib_from_a_task)}


def send_markers(engine):
    echo, values = engine.task(lambda value: value), [MARKER, MARKER * 100_000]
    if engine.gather([echo(value) for value in values]) != values:
        raise AssertionError("a marker came back changed")
    return {"marked_bytes": 2 * sum(map(len, values))}


def rate_of(engine, name):
    set_up, units = WORKLOADS[name]
    step, expected = set_up(engine)
    step()  # it may wait for a worker to start
    steps_a_second(step, expected, WARM_UP_S)
    return units * steps_a_second(step, expected, MEASURE_S)


def main(name, ip, *wanted):
    engine = Far(name, ip)
    figures = {each: rate_of(engine, each) for each in wanted} or send_markers(engine)
    engine.close()
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
