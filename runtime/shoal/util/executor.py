"""Tasks behind the interface of `concurrent.futures`."""

from __future__ import annotations

import atexit
import concurrent.futures
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar

from shoal.api import cancel, remote
from shoal.lifecycle import connected
from shoal.util.snapshots import snapshot_arguments
from shoal.worker.object_ref import ObjectRef
from shoal.worker.session import session

P = ParamSpec("P")
T = TypeVar("T")

_EXIT_NOTICE_S = 5.0


def call(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    return function(*args, **kwargs)


class Executor(concurrent.futures.Executor):
    """Runs each call as a task with these options, at most `max_workers` at once if that is given.

    A future can be cancelled until it is done: a task that has started is interrupted.
    """

    def __init__(self, max_workers: int | None = None, **task_options: Any) -> None:
        if max_workers is not None and max_workers < 1:
            raise ValueError(f"max_workers must be 1 or more, not {max_workers}.")
        if "num_returns" in task_options:
            raise ValueError("num_returns cannot be given: a future has one result.")
        self._task = remote(call).options(**task_options)
        self._backend = connected()
        self._max_workers = max_workers
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Future[Any], Callable[[], ObjectRef[Any]]]] = deque()
        self._unfinished: set[Future[Any]] = set()
        self._outcomes: set[Future[Any]] = set()  # a cancelled future's task may still be ending
        self._started = 0
        self._closed = False
        _executors.add(self)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        future.add_done_callback(self._forget)
        with self._lock:
            if self._closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._unfinished.add(future)
            has_place = not self._waiting and self._started != self._max_workers
            self._started += has_place
        if has_place:
            self._start(future, partial(self._task.remote, fn, *args, **kwargs))
        else:
            self._line_up(future, (fn, *args), kwargs)
        self._start_waiting()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._closed = True
            unfinished = [*(future for future, _ in self._waiting), *self._unfinished]
        if cancel_futures:
            for future in unfinished:  # the waiting first, or they would start as others end
                future.cancel()
        if wait:
            concurrent.futures.wait(unfinished)
            concurrent.futures.wait(self._outcomes.copy())

    def finish_before_exit(self) -> None:
        if session.backend is self._backend and not self._backend.execution.is_worker:
            if left := concurrent.futures.wait(self._unfinished.copy(), _EXIT_NOTICE_S).not_done:
                print(f"shoal: Waiting for {len(left)} calls of an Executor.", file=sys.stderr)
            self.shutdown()

    def _forget(self, future: Future[Any]) -> None:
        if future.cancelled():
            future.set_running_or_notify_cancel()  # wakes `wait` and `as_completed`
        with self._lock:
            self._unfinished.discard(future)

    def _line_up(self, future: Future[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            kept, keywords = snapshot_arguments(args, kwargs)
        except BaseException as error:
            _fail(future, error)
        else:
            with self._lock:
                self._waiting.append((future, partial(self._task.remote, *kept, **keywords)))

    def _start_waiting(self) -> None:
        while True:
            with self._lock:
                if not self._waiting or self._started == self._max_workers:
                    return
                future, start = self._waiting.popleft()
                if future.cancelled():
                    continue
                self._started += 1
            self._start(future, start)

    def _start(self, future: Future[Any], start: Callable[[], ObjectRef[Any]]) -> None:
        """It has been counted as started."""
        try:
            if session.backend is not self._backend:  # a call would start a new cluster
                raise RuntimeError("The executor's connection to the cluster has ended.")
            ref = start()
            outcome = ref.future()
        except BaseException as error:
            with self._lock:
                self._started -= 1
            _fail(future, error)
        else:
            self._follow(future, outcome, [ref])

    def _follow(
        self, future: Future[Any], outcome: Future[Any], held: list[ObjectRef[Any]]
    ) -> None:
        """`held` is emptied at the end: a future keeps its callbacks, and must not keep the ref."""

        def on_cancel(_: object) -> None:
            for ref in held.copy():
                if future.cancelled() and session.backend is self._backend:
                    cancel(ref)

        def on_outcome(outcome: Future[Any]) -> None:
            held.clear()
            self._outcomes.discard(outcome)
            with self._lock:
                self._started -= 1
            self._start_waiting()
            with suppress(concurrent.futures.InvalidStateError):  # cancelled
                if (error := outcome.exception()) is not None:
                    future.set_exception(error)
                else:
                    future.set_result(outcome.result())

        self._outcomes.add(outcome)
        future.add_done_callback(on_cancel)
        outcome.add_done_callback(on_outcome)


def _fail(future: Future[Any], error: BaseException) -> None:
    with suppress(concurrent.futures.InvalidStateError):  # cancelled
        future.set_exception(error)
    if not isinstance(error, Exception):  # Ctrl-C
        raise error


_executors: weakref.WeakSet[Executor] = weakref.WeakSet()


@atexit.register
def _finish_all() -> None:
    """As with the standard library's executors, a program does not end before its calls."""
    for executor in list(_executors):
        executor.finish_before_exit()
