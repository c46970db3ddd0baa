"""Placement groups in a client."""

from __future__ import annotations

from time import monotonic
from typing import Any

from shoal.client import messages as say
from shoal.client.conversation import Conversation, read_reply
from shoal.client.objects import ClientObjects
from shoal.client.reference_table import ReferenceTable
from shoal.model.ids import ObjectId
from shoal.model.specs import GroupSpec
from shoal.worker.object_ref import ObjectRef, new_ref
from shoal.worker.serialization import serialize


class ClientGroups:
    def __init__(
        self, conversation: Conversation, references: ReferenceTable, objects: ClientObjects
    ) -> None:
        self._conversation = conversation
        self._references = references
        self._objects = objects
        self._unconfirmed: set[ObjectId] = set()

    def create(self, spec: GroupSpec) -> None:
        if spec.name or spec.detached:
            self._conversation.ask(say.CreateGroup, spec)
        else:
            self._unconfirmed.add(spec.id)
            self._conversation.tell(say.CreateGroup(0, spec))

    def remove(self, group_id: ObjectId) -> None:
        self._conversation.tell(say.RemoveGroup(group_id))
        self._unconfirmed.discard(group_id)

    def wait(self, group_id: ObjectId, timeout_s: float | None) -> bool:
        timeout_s = None if timeout_s is None else float(timeout_s)
        deadline = None if timeout_s is None else monotonic() + timeout_s
        reply = self._conversation.ask_by(deadline, say.WaitForGroup, group_id, timeout_s)
        return reply is not None and bool(read_reply(reply))

    def wait_until_known(self, group_id: ObjectId) -> None:
        if group_id in self._unconfirmed:
            self._conversation.ask(say.WaitUntilGroupKnown, group_id)
            self._unconfirmed.discard(group_id)

    def ready(self, group_id: ObjectId, value: object) -> ObjectRef[Any]:
        references, number = self._references, self._references.next_number()
        entry = references.add(references.pack_id(number, 0, references.process_id))
        ref = new_ref(entry, self._objects)
        self._conversation.tell(say.GroupReady(group_id, number, serialize(value).to_bytes()))
        return ref
