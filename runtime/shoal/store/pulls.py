"""Brings a task's arguments to this node, and holds them there."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from shoal.model.values import Stored
from shoal.store.admission import Admission, Bundle
from shoal.store.loader import Loader, Request
from shoal.store.outcomes import Failure
from shoal.store.pressure import Priority
from shoal.store.space import Space
from shoal.store.table import Slot

if TYPE_CHECKING:
    from shoal.wire.loop import Loop

Done = Callable[[dict[bytes, Failure]], None]


class Pull(Request, Bundle):
    priority = Priority.ARGUMENTS

    def __init__(self, pulls: Pulls, values: list[Stored], done: Done, adopts: bool) -> None:
        Request.__init__(self)
        Bundle.__init__(self, {value.key: value.size_bytes for value in values})
        self.adopts = adopts
        self._pulls = pulls
        self._values = values
        self._done: Done | None = done
        self._slots: list[Slot] = []
        self._failures: dict[bytes, Failure] = {}
        self._unanswered = len(values)

    @property
    def waiting_for_room(self) -> bool:
        return self in self._pulls.admission.queue

    def release(self) -> None:
        """End the pins, or cancel. `done` is not called after this."""
        pulls, self._done = self._pulls, None
        pulls.loader.cancel(self)
        pulls.admission.remove(self)
        while self._slots:
            pulls.space.table.unpin(self._slots.pop())
        pulls.space.changed()

    def start(self) -> None:
        if self._values:
            self._pulls.loader.want(self, self._values)
        else:
            self._pulls.loop.call_soon(self._report)

    def on_found(self, index: int, slot: Slot) -> None:
        table = self._pulls.space.table
        table.pin(slot)
        table.list_slot(slot)
        self._slots.append(slot)
        if self.adopts:
            table.promote(self._values[index].key)
        self._count_answer()

    def on_failed(self, index: int, failure: Failure) -> None:
        self._failures[self._values[index].key] = failure
        self._count_answer()

    def _count_answer(self) -> None:
        self._unanswered -= 1
        if not self._unanswered:
            self._pulls.loop.call_soon(self._report)

    def _report(self) -> None:
        done, self._done = self._done, None
        if done is not None:
            done(self._failures)


class Pulls:
    def __init__(self, loop: Loop, space: Space, loader: Loader) -> None:
        self.loop = loop
        self.space = space
        self.loader = loader
        self.admission = Admission(space.table)
        space.on_settled = self._admit

    def add(self, values: list[Stored], done: Done, adopts: bool) -> Pull:
        pull = Pull(self, values, done, adopts)
        if self.admission.offer(pull, self.space.pressure.room_bytes):
            pull.start()
        else:
            self.space.changed()
        return pull

    def _admit(self) -> None:
        admission, pressure = self.admission, self.space.pressure
        while admission.queue:
            if (bundle := admission.admit_next(pressure.room_bytes, self.loop.now())) is None:
                self.space.wake_at(admission.wake_at)
                return
            cast(Pull, bundle).start()
