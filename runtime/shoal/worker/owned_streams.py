"""Generators' items in a driver or a worker."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from shoal.wire.loop import Loop
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.lending import FutureLender
from shoal.worker.object_ref import ObjectRef, new_ref
from shoal.worker.objects import Objects
from shoal.worker.ownership.records import Stream
from shoal.worker.ownership.tasks import Tasks
from shoal.worker.waiting import Waiter


class OwnedStreams:
    """The `Streams` of the process that owns the tasks."""

    def __init__(
        self,
        loop: Loop,
        poller: LeaderFollowers,
        waiter: Waiter,
        tasks: Tasks,
        objects: Objects,
        lender: FutureLender,
    ) -> None:
        self.lock = poller.lock
        self._loop = loop
        self._poller = poller
        self._waiter = waiter
        self._tasks = tasks
        self._objects = objects
        self._lender = lender

    def take(self, stream: Stream) -> ObjectRef[Any]:
        ref = new_ref(stream.take(), self._objects)
        if self._loop.dirty:
            self._poller.tend()
        return ref

    def peek(self, stream: Stream, position: int) -> ObjectRef[Any]:
        return new_ref(self._tasks.foresee(stream, position), self._objects)

    def wait(self, stream: Stream, timeout_s: float | None) -> bool:
        return self._waiter.block(stream.is_ready, timeout_s)

    def watch(self, stream: Stream, wake: Callable[[], object]) -> Callable[[], object]:
        waiter = self._waiter
        with self.lock:
            waiter.check_running()
            stream.watchers.append(wake)
            waiter.awaited[wake] = lambda _load: wake()
            self._poller.attend()
        self._lender.lend_meanwhile()
        return partial(waiter.awaited.pop, wake, None)

    def abandon(self, stream: Stream) -> None:
        self._loop.call_from_thread(partial(self._tasks.abandon, stream))
