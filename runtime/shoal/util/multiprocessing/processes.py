"""The actors behind a pool. Each takes the next chunk of calls when it has finished its last."""

from __future__ import annotations

import threading
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.pool import RemoteTraceback  # type: ignore[attr-defined]
from typing import Any, NamedTuple

from shoal.actor_handle import ActorHandle
from shoal.api import get, kill, remote
from shoal.exceptions import RayActorError, RayTaskError
from shoal.lifecycle import connected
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


class PoolActor:
    def __init__(self, initializer: Callable[..., object] | None, initargs: list[Any]) -> None:
        if initializer is not None:
            initializer(*initargs)

    def run(self, function: Callable[..., Any], arguments: list[tuple[Any, ...]]) -> list[Any]:
        return [_outcome(function, each) for each in arguments]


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
        self, count: int, options: dict[str, Any], setup: tuple[Any, ...], max_chunks: int | None
    ) -> None:
        self._backend = connected()
        actor_class = remote(PoolActor).options(**{"num_cpus": 0, **options})
        self._new_actor = partial(actor_class.remote, *setup)
        self._max_chunks = max_chunks
        self._changed = threading.Condition()
        self._waiting: deque[Chunk] = deque()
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

    def submit(self, chunk: Chunk) -> None:
        with self._changed:
            self._waiting.append(chunk)
            self._unfinished += 1
        self._start_waiting()

    def wait_until_idle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._unfinished)

    def stop(self) -> None:
        """Kill the actors. Every unfinished call fails."""
        with self._changed:
            self._stopped = True
            actors = [process.actor for process in self._all if process.actor is not None]
            self._all = []
        if session.backend is self._backend:
            for actor in actors:
                kill(actor)
        self._start_waiting()

    def _start_waiting(self) -> None:
        while True:
            with self._changed:
                if not self._waiting or not self._idle:
                    return
                chunk, process = self._waiting.popleft(), self._idle.popleft()
            try:
                future = self._actor_of(process).run.remote(*chunk[:2]).future()
            except Exception as error:
                self._free(process)
                self._finish(chunk, [Failure(error)] * len(chunk.arguments))
            else:
                future.add_done_callback(partial(self._on_done, process, chunk))

    def _actor_of(self, process: _Process) -> ActorHandle[Any]:
        with self._changed:
            self.check_running()
            if process.actor is None:
                process.actor, process.chunks_run = self._new_actor(), 0
            return process.actor

    def _on_done(self, process: _Process, chunk: Chunk, future: Any) -> None:
        error = future.exception()
        process.chunks_run += 1
        died = isinstance(error, RayActorError) and not isinstance(error, RayTaskError)
        if died or process.chunks_run == self._max_chunks:
            process.actor = None  # it ends with its last handle
        self._free(process)
        self._start_waiting()
        failed = [Failure(error)] * len(chunk.arguments)
        self._finish(chunk, future.result() if error is None else failed)

    def _free(self, process: _Process) -> None:
        with self._changed:
            self._idle.append(process)

    def _finish(self, chunk: Chunk, outcomes: list[Any]) -> None:
        chunk.on_outcomes(outcomes)
        with self._changed:
            self._unfinished -= 1
            if not self._unfinished:
                self._changed.notify_all()
