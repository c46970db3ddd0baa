"""The actors behind a pool. Each takes the next chunk of calls when it has finished its last."""

from __future__ import annotations

import threading
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.pool import RemoteTraceback  # type: ignore[attr-defined]
from types import FunctionType
from typing import Any, NamedTuple

from shoal.actor_handle import ActorHandle
from shoal.api import get, kill, remote
from shoal.exceptions import RayActorError, RayError, RayTaskError
from shoal.lifecycle import connected
from shoal.util.multiprocessing.initialized import Initialized, marker_for
from shoal.util.snapshots import Snapshot
from shoal.worker.serialization import serialize
from shoal.worker.session import session


class Failure(NamedTuple):
    """In a list of outcomes, in place of a call's result."""

    error: BaseException
    remote_traceback: str = ""

    def exception(self) -> BaseException:
        if self.remote_traceback:
            self.error.__cause__ = RemoteTraceback(f'\n"""\n{self.remote_traceback}"""')
        return self.error


class Chunk(NamedTuple):
    function: Callable[..., Any]
    arguments: list[tuple[Any, ...]]  # for each call
    on_outcomes: Callable[[list[Any]], object]  # must neither block nor raise


_Setup = tuple[Callable[..., object] | None, list[Any]]  # an initializer, and its arguments
_Work = tuple[Callable[..., Any], list[tuple[Any, ...]], FunctionType | None]


class _Order(NamedTuple):
    work: _Work | Snapshot
    size: int
    on_outcomes: Callable[[list[Any]], object]


class PoolActor:
    """Clients of other releases call this too, so its methods only gain optional parameters."""

    __shoal_movable__ = True

    def __init__(
        self,
        initializer: Callable[..., object] | None,
        initargs: list[Any],
        marker: FunctionType | None = None,
    ) -> None:
        self._initialized = Initialized(marker.__globals__ if marker else {})
        if initializer is not None:
            self._initialized.run(partial(initializer, *initargs))

    def __getstate__(self) -> None:
        """A process that a drain moves starts from its initializer, as any new one does."""

    def run(
        self,
        function: Callable[..., Any],
        arguments: list[tuple[Any, ...]],
        marker: FunctionType | None = None,
    ) -> list[Any]:
        with self._initialized.shared_with(marker) if marker else nullcontext():
            return [_outcome(function, each) for each in arguments]

    def run_work(self, work: _Work) -> list[Any]:
        """A snapshot is one value."""
        return self.run(*work)


def _outcome(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        text = traceback.format_exc()
        try:
            serialize(error)
        except Exception:
            return Failure(RuntimeError(f"{error!r}, which cannot be pickled"), text)
        return Failure(error, text)


@dataclass
class _Process:
    actor: ActorHandle[Any] | None  # None until its next chunk, once it has died or retired
    chunks_run: int = 0


class Processes:
    def __init__(
        self, count: int, options: dict[str, Any], setup: _Setup, max_chunks: int | None
    ) -> None:
        self._backend = connected()
        actor_class = remote(PoolActor).options(**{"num_cpus": 0, **options})
        self._marker = None if setup[0] is None else marker_for(setup[0])
        self._new_actor = partial(actor_class.remote, *setup, self._marker)
        self._max_chunks = max_chunks
        self._changed = threading.Condition()
        self._waiting: deque[_Order] = deque()
        self._unfinished = 0
        self._stopped = False
        actors = [self._new_actor() for _ in range(count)]
        self._all = [_Process(actor) for actor in actors]
        self._idle = deque(self._all)
        try:
            get([actor.__ray_ready__.remote() for actor in actors])
        except BaseException:
            self.stop()
            raise

    def check_running(self) -> None:
        if self._stopped:
            raise RuntimeError("The pool was terminated before this call ran.")
        if session.backend is not self._backend:  # a call would start a new cluster
            raise RuntimeError("The pool's connection to the cluster has ended.")

    def submit(self, chunk: Chunk, may_change: bool = True) -> None:
        """`may_change` is false if the caller waits, and so leaves the arguments alone."""
        work = chunk.function, chunk.arguments, self._marker
        order = _Order(work, len(chunk.arguments), chunk.on_outcomes)
        with self._changed:
            self._unfinished += 1
            process = self._idle.popleft() if self._idle and not self._waiting else None
        if process is not None:
            self._start(process, order)
        else:
            self._line_up(order, may_change)
        self._start_waiting()

    def finish(self) -> None:
        """Wait for all calls, and let the actors end as programs do, with their exit hooks."""
        with self._changed:
            self._changed.wait_for(lambda: not self._unfinished)
        for ending in [actor.__ray_terminate__.remote() for actor in self._take_actors()]:
            with suppress(RayError):
                get(ending)

    def stop(self) -> None:
        """Kill the actors. Every unfinished call fails."""
        for actor in self._take_actors():
            kill(actor)
        self._start_waiting()

    def _take_actors(self) -> list[ActorHandle[Any]]:
        with self._changed:
            self._stopped = True
            actors = [process.actor for process in self._all if process.actor is not None]
            self._all = []
        return actors if session.backend is self._backend else []

    def _line_up(self, order: _Order, may_change: bool) -> None:
        try:
            if may_change:
                order = order._replace(work=Snapshot(order.work))
        except BaseException as error:
            self._fail(order, error)
        else:
            with self._changed:
                self._waiting.append(order)

    def _start_waiting(self) -> None:
        while True:
            with self._changed:
                if not self._waiting or not self._idle:
                    return
                order, process = self._waiting.popleft(), self._idle.popleft()
            self._start(process, order)

    def _start(self, process: _Process, order: _Order) -> None:
        try:
            future = self._actor_of(process).run_work.remote(order.work).future()
        except BaseException as error:
            self._free(process)
            self._fail(order, error)
        else:
            future.add_done_callback(partial(self._on_done, process, order))

    def _actor_of(self, process: _Process) -> ActorHandle[Any]:
        with self._changed:
            self.check_running()
            if process.actor is None:
                process.actor, process.chunks_run = self._new_actor(), 0
            return process.actor

    def _on_done(self, process: _Process, order: _Order, future: Any) -> None:
        error = future.exception()
        process.chunks_run += 1
        died = isinstance(error, RayActorError) and not isinstance(error, RayTaskError)
        if died or process.chunks_run == self._max_chunks:
            process.actor = None  # it ends with its last handle
        self._free(process)
        self._start_waiting()
        self._finish(order, future.result() if error is None else [Failure(error)] * order.size)

    def _free(self, process: _Process) -> None:
        with self._changed:
            self._idle.append(process)

    def _fail(self, order: _Order, error: BaseException) -> None:
        self._finish(order, [Failure(error)] * order.size)
        if not isinstance(error, Exception):  # Ctrl-C
            raise error

    def _finish(self, order: _Order, outcomes: list[Any]) -> None:
        order.on_outcomes(outcomes)
        with self._changed:
            self._unfinished -= 1
            if not self._unfinished:
                self._changed.notify_all()
