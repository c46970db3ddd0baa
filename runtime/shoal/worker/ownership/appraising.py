"""Telling a draining node which of its objects to save first."""

from __future__ import annotations

from shoal.model.ids import ObjectId, object_of_key, task_of
from shoal.model.values import Stored
from shoal.wire.host import Link
from shoal.wire.messages.copies import Appraisal, Appraise, Appraised
from shoal.wire.routing import handles
from shoal.worker.ownership.copies import Copies
from shoal.worker.ownership.lineage import Lineage
from shoal.worker.ownership.records import Task


class Appraising:
    def __init__(self, copies: Copies, lineage: Lineage, pending: dict[ObjectId, Task]) -> None:
        self._pending = pending
        self._copies = copies
        self._lineage = lineage

    @handles(Appraise)
    def on_appraise(self, link: Link, message: Appraise) -> None:
        link.send(Appraised([self._appraise(key) for key in message.keys]))

    def _appraise(self, key: bytes) -> Appraisal:
        entry = self._copies.stored.get(key)
        if entry is None or type(entry.value) is not Stored:  # its task's reply is still to come
            task = self._pending.get(task_of(object_of_key(key)))
            return Appraisal(key, self._lineage.can_repeat(task), [])
        return Appraisal(key, self._lineage.can_repeat(entry.task), entry.value.nodes)
