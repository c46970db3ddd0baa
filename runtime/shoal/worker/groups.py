"""Placement groups in a driver or a worker."""

from __future__ import annotations

from typing import Any

from shoal.model.ids import ObjectId
from shoal.model.specs import GroupSpec
from shoal.wire.head_session import read_answer
from shoal.wire.messages.head import CREATED, REMOVED, Answer
from shoal.worker.backend import Objects
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.object_ref import ObjectRef, new_ref
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import Entry
from shoal.worker.serialization import serialize
from shoal.worker.waiting import Waiter


class Groups:
    def __init__(
        self, poller: LeaderFollowers, waiter: Waiter, owner: Owner, objects: Objects
    ) -> None:
        self._lock = poller.lock
        self._tend = poller.tend
        self._waiter = waiter
        self._watch = owner.groups
        self._references = owner.references
        self._new_id = owner.new_id
        self._objects = objects

    def create(self, spec: GroupSpec) -> None:
        answers: list[Answer] = []
        with self._lock:
            self._watch.create(spec, answers.append)
            self._tend(urgent=False)
        if spec.name or spec.detached:
            self._waiter.wait_for_head(answers.__len__)
            read_answer(answers[0], None)

    def remove(self, group_id: ObjectId) -> None:
        with self._lock:
            self._watch.remove(group_id)
            self._tend(urgent=False)

    def wait(self, group_id: ObjectId, timeout_s: float | None) -> bool:
        with self._lock:
            group = self._watch.get(group_id)
        if group.state != CREATED:
            self._waiter.block(lambda: group.state in (CREATED, REMOVED), timeout_s)
        return group.state == CREATED

    def wait_until_known(self, group_id: ObjectId) -> None:
        with self._lock:
            group = self._watch.get(group_id)
        if not group.registered:
            self._waiter.wait_for_head(lambda: group.registered)

    def ready(self, group_id: ObjectId, value: object) -> ObjectRef[Any]:
        data = serialize(value).to_bytes()
        with self._lock:
            return self.resolve_when_placed(group_id, self._new_id(), data)

    def resolve_when_placed(
        self, group_id: ObjectId, object_id: ObjectId, data: bytes
    ) -> ObjectRef[Any]:
        with self._lock:
            entry = self._references.entries[object_id] = Entry(object_id)
            self._watch.resolve_when_placed(group_id, entry, data)
            self._tend()
            return new_ref(entry, self._objects)
