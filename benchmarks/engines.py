"""The little that the workloads need of Shoal, Ray, Dask and the standard library.

`task` and `actor` give what starts a call. A call gives a future, for another call or for
`gather`, and `share` gives one for a value. `inside` makes an engine within a task.
"""

import argparse
import importlib
import json
import operator
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

CPUS = 2


class RayLike:
    abilities = frozenset({"futures as arguments", "actors", "Ray's API"})

    def __init__(self, name, starts=True):
        self.ray = importlib.import_module(name)
        if starts:
            self.ray.init("local", num_cpus=CPUS, include_dashboard=False)
        self.gather, self.share, self.close = self.ray.get, self.ray.put, self.ray.shutdown
        self.inside = partial(RayLike, name, starts=False)

    def task(self, function, returns=1):
        if returns == 1:
            return self.ray.remote(function).remote
        return self.ray.remote(num_returns=returns)(function).remote

    def actor(self, cls, *args):
        handle = self.ray.remote(cls).remote(*args)
        return _methods(cls, lambda name: getattr(handle, name).remote)


class Dask:
    abilities = frozenset({"futures as arguments", "actors"})

    def __init__(self, _name, starts=True):
        import distributed

        self._is_inside = not starts
        self.client = (
            distributed.Client(n_workers=CPUS, threads_per_worker=1, dashboard_address=None)
            if starts
            else distributed.get_client()
        )
        self.close, self.inside = self.client.close, partial(Dask, "dask", starts=False)

    def share(self, value):
        return self.client.scatter([value], hash=False)[0]

    def task(self, function, returns=1):
        call = partial(self.client.submit, function, pure=False)

        def call_and_split(*args):
            whole = call(*args)
            return [self.client.submit(operator.getitem, whole, n) for n in range(returns)]

        return call if returns == 1 else call_and_split

    def actor(self, cls, *args):
        handle = self.client.submit(cls, *args, actor=True, pure=False).result()

        def call(name, *args):  # its actors take no futures, and their futures are no arguments
            return getattr(handle, name)(*(a.result() if hasattr(a, "result") else a for a in args))

        return _methods(cls, lambda name: partial(call, name))

    def gather(self, futures):
        if not hasattr(futures[0], "key"):
            return [future.result() for future in futures]
        if not self._is_inside:
            return self.client.gather(futures)
        from distributed import worker_client

        with worker_client() as client:  # lends the task's thread
            return client.gather(futures)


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


class Loop:
    """No engine: every call runs at once, in this process."""

    abilities = Dask.abilities

    def __init__(self, _name="loop"):
        self.gather, self.inside = list, Loop

    def task(self, function, returns=1):
        return function

    def actor(self, cls, *args):
        return cls(*args)

    def share(self, value):
        return value

    def close(self):
        pass


def _methods(cls, starter):
    return SimpleNamespace(**{name: starter(name) for name in vars(cls) if name[0] != "_"})


def start(name):
    return {"dask": Dask, "pool": Pool, "loop": Loop}.get(name, RayLike)(name)


def measure(file, python, engine, names):
    """Runs a file of workloads in a process of its own, and returns the figures that it prints."""
    command = [python, Path(__file__).with_name(file), engine, *names]
    env = {**os.environ, "RAY_USAGE_STATS_ENABLED": "0"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{engine} failed:\n{done.stderr[-3000:]}")
    return json.loads([line for line in done.stdout.splitlines() if line.startswith("{")][-1])


def choices(usage, noun, known, rivals=("ray", "dask")):
    """From the command line: the names to run, each rival's Python, and the number of runs."""
    parser = argparse.ArgumentParser(usage=usage)
    parser.add_argument("names", nargs="*", metavar=noun.upper(), help=", ".join(known))
    for name in rivals:
        parser.add_argument(f"--{name}", metavar="PYTHON")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no {noun} {unknown.pop()}")
    pythons = {name: python for name in rivals if (python := getattr(options, name))}
    return options.names or list(known), pythons, options.runs


def in_turns(file, pythons, names, count):
    return [
        {engine: measure(file, python, engine, names) for engine, python in pythons.items()}
        for _ in range(count)
    ]
