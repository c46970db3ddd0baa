"""The workloads of `meshes.py`. As a program, it runs those named on one engine."""

import json
import sys
from functools import cached_property

import engines
import numpy as np
from call_workloads import MIB, warmed_rate

ACTORS = 16
LARGE_MIB = 8


def sample(array):
    return int(array[::4096].sum())


class Member:
    def successor(self, n):
        return n + 1

    def read(self, array):
        return sample(array)


class RayLike:
    """It has no mesh, so a call to all is a call to each."""

    def __init__(self, name):
        engine = engines.RayLike(name)
        self.gather, self.share, self.close = engine.gather, engine.share, engine.close
        self._class = engine.ray.remote(Member)

    @cached_property
    def _mesh(self):
        return [self._class.remote() for _ in range(ACTORS)]

    @cached_property
    def call_one(self):
        return self._class.remote().successor.remote

    def call_all(self, name):
        calls = [getattr(actor, name).remote for actor in self._mesh]
        return lambda argument: self.gather([call(argument) for call in calls])


class Monarch:
    def __init__(self):
        from monarch.actor import Actor, endpoint, shutdown_context, this_host

        class MeshMember(Actor):
            @endpoint
            def successor(self, n):
                return n + 1

            @endpoint
            def read(self, array):
                return sample(array)

        self._spawn = lambda count: this_host().spawn_procs({"cpus": count}).spawn("m", MeshMember)
        self.close = lambda: shutdown_context().get()

    def gather(self, futures):
        return [future.get() for future in futures]

    def share(self, value):
        """A call to a mesh packs its argument once."""
        return value

    @cached_property
    def _mesh(self):
        return self._spawn(ACTORS)

    @cached_property
    def call_one(self):
        return self._spawn(1).successor.call_one

    def call_all(self, name):
        call = getattr(self._mesh, name).call
        return lambda argument: list(call(argument).get().values())


def one_actor_call(engine):
    call = engine.call_one
    return lambda: engine.gather([call(1)]), [2]


def many_actor_calls(engine):
    call = engine.call_one
    return lambda: engine.gather([call(n) for n in range(1000)]), list(range(1, 1001))


def call_to_all(engine):
    call = engine.call_all("successor")
    return lambda: call(1), [2] * ACTORS


def array_to_all(engine):
    """The array is stored anew for each call, and every actor reads each of its pages."""
    call, array = engine.call_all("read"), np.full(LARGE_MIB * MIB, 7, np.uint8)
    return lambda: call(engine.share(array)), [sample(array)] * ACTORS


def array_to_each(engine):
    """The same with no `put`, so that Shoal and Ray store the array once for each actor."""
    call, array = engine.call_all("read"), np.full(LARGE_MIB * MIB, 7, np.uint8)
    return lambda: call(array), [sample(array)] * ACTORS


_UNITS = {one_actor_call: 1, many_actor_calls: 1000}
_UNITS |= {call_to_all: 1, array_to_all: 1, array_to_each: 1}
WORKLOADS = {set_up.__name__: (set_up, units) for set_up, units in _UNITS.items()}


def main(name, *wanted):
    engine, rates = Monarch() if name == "monarch" else RayLike(name), {}
    for each in wanted:
        set_up, units = WORKLOADS[each]
        step, expected = set_up(engine)
        step()  # it may wait for the actors to start
        rates[each] = units * warmed_rate(step, expected)
    engine.close()
    print(json.dumps(rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
