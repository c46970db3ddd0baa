"""The little that `call_workloads.py` needs of Shoal, Ray, Dask and the standard library."""

import importlib

CPUS = 2


class RayLike:
    abilities = frozenset({"futures as arguments", "actors", "Ray's API"})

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


def start(name):
    return {"dask": Dask, "pool": Pool}.get(name, RayLike)(name)
