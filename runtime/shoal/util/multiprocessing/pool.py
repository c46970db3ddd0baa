"""The interface of `multiprocessing.Pool`."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any

from shoal.cluster_info import cluster_resources
from shoal.launch.addresses import address_from_environment
from shoal.lifecycle import init, is_initialized
from shoal.util.multiprocessing.processes import Chunk, Processes
from shoal.util.multiprocessing.results import AsyncResult, Callback, IMapIterator

Function = Callable[..., Any]

_MAP_CHUNKS_PER_PROCESS = 4
_IMAP_LEAD_PER_PROCESS = 32


class Pool:
    """Each process is an actor, with the options in `ray_remote_args`; by default one per CPU.

    A process that dies fails the calls that it was running, and is replaced.
    """

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] | None = None,
        maxtasksperchild: int | None = None,
        context: Any = None,
        ray_address: str | None = None,
        ray_remote_args: dict[str, Any] | None = None,
    ) -> None:
        if processes is not None and processes < 1:
            raise ValueError("Processes in the pool must be >0.")
        if maxtasksperchild is not None and maxtasksperchild < 1:
            raise ValueError(f"maxtasksperchild must be 1 or more, not {maxtasksperchild}.")
        if context is not None:
            warnings.warn("The option context has no effect in Shoal.", stacklevel=2)
        if not is_initialized():
            _connect(ray_address, processes)
        self._size = processes or max(int(cluster_resources().get("CPU", 0)), 1)
        setup = initializer, list(initargs or ())
        self._processes = Processes(self._size, ray_remote_args or {}, setup, maxtasksperchild)
        # Callbacks may block, so they have a thread of their own.
        self._callbacks = ThreadPoolExecutor(1, "shoal-pool-callbacks")
        self._iterators: weakref.WeakSet[IMapIterator] = weakref.WeakSet()
        self._closed = self._terminated = False

    def apply(
        self,
        func: Function,
        args: Iterable[Any] | None = None,
        kwds: Mapping[str, Any] | None = None,
        *,
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        return self.apply_async(func, args, kwds, kwargs=kwargs).get()

    def apply_async(
        self,
        func: Function,
        args: Iterable[Any] | None = None,
        kwds: Mapping[str, Any] | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
        *,
        kwargs: Mapping[str, Any] | None = None,
    ) -> AsyncResult:
        """The standard library says `kwds` and Ray says `kwargs`."""
        if kwds or kwargs:
            func = partial(func, **(kwds or {}), **(kwargs or {}))
        calls = [() if args is None else tuple(args)]
        return self._submit(func, calls, 1, (callback, error_callback), single=True)

    def map(self, func: Function, iterable: Iterable[Any], chunksize: int | None = None) -> Any:
        return self._submit(func, list(zip(iterable)), chunksize, may_change=False).get()

    def map_async(
        self,
        func: Function,
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult:
        return self._submit(func, list(zip(iterable)), chunksize, (callback, error_callback))

    def starmap(self, func: Function, iterable: Iterable[Any], chunksize: int | None = None) -> Any:
        return self._submit(func, list(map(tuple, iterable)), chunksize, may_change=False).get()

    def starmap_async(
        self,
        func: Function,
        iterable: Iterable[Any],
        chunksize: int | Callback = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult:
        if callable(chunksize):  # Ray's has no `chunksize`, so its callbacks come one place sooner
            chunksize, callback, error_callback = None, chunksize, error_callback or callback
        calls = [tuple(each) for each in iterable]
        return self._submit(func, calls, chunksize, (callback, error_callback))

    def imap(
        self, func: Function, iterable: Iterable[Any], chunksize: int | None = 1
    ) -> IMapIterator:
        return self._iterate(func, iterable, chunksize, ordered=True)

    def imap_unordered(
        self, func: Function, iterable: Iterable[Any], chunksize: int | None = 1
    ) -> IMapIterator:
        return self._iterate(func, iterable, chunksize, ordered=False)

    def close(self) -> None:
        """Take no more work. What has been given still runs."""
        self._closed = True

    def terminate(self) -> None:
        """Kill the processes. Unfinished calls fail."""
        self._closed = self._terminated = True
        self._processes.stop()
        for iterator in list(self._iterators):
            iterator.run_ahead()

    def join(self) -> None:
        """After `close` or `terminate`, wait for the work and its callbacks to end."""
        if not self._closed:
            raise ValueError("Pool is still running")
        if not self._terminated:
            for iterator in list(self._iterators):
                iterator.run_ahead()
                iterator.wait_until_submitted()
        self._processes.finish()
        self._callbacks.shutdown()

    def __enter__(self) -> Pool:
        self._check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.terminate()

    def __reduce__(self) -> Any:
        raise NotImplementedError("A pool cannot be passed between processes or pickled.")

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("Pool not running")

    def _submit(
        self,
        func: Function,
        calls: list[tuple[Any, ...]],
        chunksize: int | None,
        callbacks: tuple[Callback, Callback] = (None, None),
        single: bool = False,
        may_change: bool = True,
    ) -> AsyncResult:
        self._check_open()
        if chunksize is None:
            chunksize = max(-(-len(calls) // (self._size * _MAP_CHUNKS_PER_PROCESS)), 1)
        chunks = list(_chunks(iter(calls), chunksize))
        result = AsyncResult(len(chunks), single, callbacks, self._callbacks.submit)
        for number, arguments in enumerate(chunks):
            chunk = Chunk(func, arguments, partial(result.set_chunk, number))
            self._processes.submit(chunk, may_change)
        return result

    def _iterate(
        self, func: Function, iterable: Iterable[Any], chunksize: int | None, ordered: bool
    ) -> IMapIterator:
        self._check_open()
        chunks = _chunks(zip(iterable), 1 if chunksize is None else chunksize)
        lead = self._size * _IMAP_LEAD_PER_PROCESS
        iterator = IMapIterator(self._processes, func, chunks, ordered, lead)
        self._iterators.add(iterator)
        return iterator


def _chunks(calls: Iterator[tuple[Any, ...]], size: int) -> Iterator[list[tuple[Any, ...]]]:
    if size < 1:
        raise ValueError(f"chunksize must be 1 or more, not {size}.")
    return iter(lambda: list(islice(calls, size)), [])


def _connect(address: str | None, processes: int | None) -> None:
    if address or address_from_environment():
        init(address)
    else:
        init("local", num_cpus=processes)
