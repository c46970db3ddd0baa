"""A real worker's `Departure`: it keeps the lock throughout, so no thread of the user's gets in."""

from __future__ import annotations

import gc
import os
import threading
from typing import Any

from shoal.wire.host import Link
from shoal.wire.loop import Loop
from shoal.wire.messages.hand_over import HandOverNow
from shoal.wire.routing import handles
from shoal.worker.calls import Captured
from shoal.worker.execution.departure import Departure
from shoal.worker.execution.ending import Ending
from shoal.worker.generator import ObjectRefGenerator
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.object_ref import ObjectRef
from shoal.worker.objects import Objects
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import Entry
from shoal.worker.reading import entry_of
from shoal.worker.reports import Reports

_LOOK_S = 0.05
_REPORTS_S = 1.0


class ProgramRefs:
    """The references of a program whose code has stopped."""

    def __init__(self, owner: Owner, objects: Objects) -> None:
        self._references = owner.references
        self._objects = objects
        self._found: list[Any] = []  # kept, so that none is finalized later

    def pinned(self) -> list[Entry]:
        return list(map(entry_of, self._objects.pinned.values()))

    def let_go(self) -> list[bytes]:
        gc.unfreeze()
        kinds = (ObjectRef, ObjectRefGenerator, Captured)
        self._found = [each for each in gc.get_objects() if type(each) in kinds]
        self._objects.pinned.clear()
        for each in self._found:
            if type(each) is ObjectRefGenerator:
                each.__del__()
            elif type(each) is ObjectRef and getattr(each, "_objects", None) is self._objects:
                self._objects.drop(entry_of(each))
        self._objects.sweep()
        return [each.code_id for each in self._found if type(each) is Captured and each.refs]


class LastSteps:
    def __init__(
        self,
        loop: Loop,
        poller: LeaderFollowers,
        agent: Link,
        owner: Owner,
        objects: Objects,
        reports: Reports,
        ending: Ending,
        departure: Departure,
    ) -> None:
        self._loop = loop
        self._poller = poller
        self._agent = agent
        self._owner = owner
        self._objects = objects
        self._reports = reports
        self._ending = ending
        self._departure = departure

    def take(self, status: int) -> None:
        """If the owner is handed over, the process exits here."""
        with self._poller.lock:
            if not (self._ending.is_planned and self._poller.running):
                return
            self._objects.sweep()
            for ready, _ in self._departure.steps():
                while not ready():
                    self._turn()
            if self._departure.has_bequeathed:
                self._owner.tasks.pending.clear()  # they have not ended with this process
                self._exit(status)

    def _turn(self) -> None:
        loop = self._loop
        loop.dispatch(loop.poll(min(loop.timeout_s(loop.now()), _LOOK_S)))

    def _exit(self, status: int) -> None:
        if not self._departure.has_bequeathed:
            self._owner.unread.report_all()
        self._reports.hand_over()
        self._loop.flush()
        deadline = self._loop.now() + _REPORTS_S
        while self._agent.backlog_bytes and self._loop.now() < deadline:
            self._turn()
        os._exit(status & 0xFF)

    @handles(HandOverNow)
    def on_hand_over_now(self, _link: Link, _message: HandOverNow) -> None:
        self._departure.hurry()
        threading.Thread(target=self._take_at_once, name="shoal-departure", daemon=True).start()

    def _take_at_once(self) -> None:
        with self._poller.lock:
            if not self._departure.has_begun:
                self.take(1)
            self._exit(1)
