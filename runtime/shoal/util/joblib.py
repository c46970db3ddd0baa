"""A joblib backend, and so one for scikit-learn."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from joblib import register_parallel_backend
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase

from shoal.api import put
from shoal.cluster_info import cluster_resources
from shoal.util.executor import Executor
from shoal.worker.object_ref import ObjectRef

_SHARED_FROM_BYTES = 100 * 1024
# joblib's caller may hold every CPU while it waits, so `n_jobs` is the limit and not the CPUs.
_TASK_OPTIONS = {"num_cpus": 0, "scheduling_strategy": "SPREAD", "name": "joblib"}


def register_ray() -> None:
    """After this, `joblib.parallel_backend("shoal")`, or "ray", runs on the cluster."""
    for name in ("shoal", "ray"):
        register_parallel_backend(name, ShoalBackend)


register_shoal = register_ray


class _Shared(NamedTuple):
    """Stands for an array that is among the task's own arguments."""

    position: int


class ShoalBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Each batch is a task, with the options in `ray_remote_args`."""

    supports_retrieve_callback = True
    default_n_jobs = -1

    def __init__(self, ray_remote_args: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ray_remote_args = ray_remote_args
        self._executor: Executor | None = None
        self._shared: dict[int, tuple[weakref.ref[Any], ObjectRef[Any]]] = {}

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is None or n_jobs > 0:
            return n_jobs or 1
        return max(int(cluster_resources().get("CPU", 0)) + 1 + n_jobs, 1)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **kwargs: Any) -> int:
        self.parallel = parallel
        options = {**_TASK_OPTIONS, **(kwargs.get("ray_remote_args") or self.ray_remote_args or {})}
        # Options for actors, whose meaning a task's retries have.
        options.pop("max_restarts", None)
        if "max_task_retries" in options:
            options["max_retries"] = options.pop("max_task_retries")
        n_jobs = self.effective_n_jobs(n_jobs)
        self._new_executor = partial(Executor, n_jobs, **options)
        self._executor = self._new_executor()
        return n_jobs

    def submit(self, func: Any, callback: Callable[[Any], object] | None = None) -> Future[Any]:
        assert self._executor is not None
        refs: list[ObjectRef[Any]] = []

        def share(value: Any) -> Any:
            if type(value) is not np.ndarray or value.nbytes < _SHARED_FROM_BYTES:
                return value
            refs.append(self._put_once(value))
            return _Shared(len(refs) - 1)

        future = self._executor.submit(_run_batch, _with_arguments(func, share), *refs)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    apply_async = submit  # its name before joblib 1.5

    def _put_once(self, array: Any) -> ObjectRef[Any]:
        """Every fold of a cross-validation is given the same data."""
        key, shared = id(array), self._shared
        if (entry := shared.get(key)) is None:
            entry = shared[key] = weakref.ref(array, lambda _: shared.pop(key, None)), put(array)
        return entry[1]

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def stop_call(self) -> None:
        self._shared.clear()  # the arrays may change before the next call

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self.terminate()
        if ensure_ready:
            self._executor = self._new_executor()

    def terminate(self) -> None:
        if self._executor is not None:
            self._executor.shutdown(wait=False, cancel_futures=True)
        self._shared.clear()
        self.reset_batch_stats()


def _with_arguments(batch: Any, change: Callable[[Any], Any]) -> Any:
    batch = copy.copy(batch)
    batch.items = [
        (function, tuple(map(change, args)), {name: change(v) for name, v in kwargs.items()})
        for function, args, kwargs in batch.items
    ]
    return batch


def _run_batch(batch: Any, *arrays: Any) -> Any:
    return _with_arguments(batch, lambda v: arrays[v.position] if type(v) is _Shared else v)()
