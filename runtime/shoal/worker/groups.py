"""Placement groups in a driver or a worker."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shoal.model.errors import TaskPlacementGroupRemoved, as_value
from shoal.model.ids import ObjectId
from shoal.model.specs import GroupSpec
from shoal.wire.head_session import read_answer
from shoal.wire.messages.head import CREATED, REMOVED, Answer
from shoal.worker.object_ref import ObjectRef
from shoal.worker.ownership.records import Entry
from shoal.worker.serialization import serialize

if TYPE_CHECKING:
    from shoal.worker.core import Core


class Groups:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._lock = core.poller.lock
        self._watch = core.owner.groups

    def create(self, spec: GroupSpec) -> None:
        answers: list[Answer] = []
        with self._lock:
            self._watch.create(spec, answers.append)
            self._core.poller.tend(urgent=False)
        if spec.name or spec.detached:
            self._core.wait_for_head(answers.__len__)
            read_answer(answers[0], None)

    def remove(self, group_id: ObjectId) -> None:
        with self._lock:
            self._watch.remove(group_id)
            self._core.poller.tend(urgent=False)

    def wait(self, group_id: ObjectId, timeout_s: float | None) -> bool:
        with self._lock:
            group = self._watch.get(group_id)
        if group.state != CREATED:
            self._core.block(lambda: group.state in (CREATED, REMOVED), timeout_s)
        return group.state == CREATED

    def wait_until_known(self, group_id: ObjectId) -> None:
        with self._lock:
            group = self._watch.get(group_id)
        if not group.registered:
            self._core.wait_for_head(lambda: group.registered)

    def ready(self, group_id: ObjectId, value: object) -> ObjectRef[Any]:
        core, references = self._core, self._core.owner.references
        data = serialize(value).to_bytes()

        def check() -> None:
            if group.state == CREATED:
                references.resolve(entry, data)
            elif group.state == REMOVED:
                error = TaskPlacementGroupRemoved(f"Placement group {group_id.hex()} was removed.")
                references.resolve(entry, as_value(error))
            elif entry.count:
                group.watchers.append(check)

        with self._lock:
            group = self._watch.get(group_id)
            entry = Entry(core.owner.new_id())
            references.entries[entry.id] = entry
            check()
            core.poller.tend()
            return ObjectRef(entry, core.objects)
