"""`put(value, _owner=actor)` in a driver or a worker. `ownership/adoption.py` has the protocol."""

from __future__ import annotations

from typing import Any

from shoal.model.errors import ActorUnavailableError
from shoal.model.ids import ObjectId, ProcessId, store_key
from shoal.wire.messages.head import ALIVE, DEAD
from shoal.worker.execution.context import Execution
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.object_ref import ObjectRef, new_ref
from shoal.worker.objects import Objects
from shoal.worker.ownership.actor_calls import death_error
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import Entry
from shoal.worker.serialization import serialize
from shoal.worker.waiting import Waiter

_VERDICT_TIMEOUT_S = 10.0  # for the head to say what has become of an actor that is out of reach


class ActorPuts:
    def __init__(
        self,
        poller: LeaderFollowers,
        waiter: Waiter,
        owner: Owner,
        objects: Objects,
        execution: Execution,
    ) -> None:
        self._poller = poller
        self._waiter = waiter
        self._owner = owner
        self._objects = objects
        self._execution = execution

    def put(self, value: object, actor_id: ObjectId, in_order: bool) -> ObjectRef[Any]:
        """Even a small value is stored, so that all of them end with the actor alike."""
        serialized, actor = serialize(value), self._execution.actor
        if actor is not None and actor.id == actor_id:
            return self._objects.put_serialized(serialized, inline_bytes=0)
        ref = self.adopt(actor_id, in_order, serialized.size_bytes, serialized.ref_ids())
        self._objects.create(serialized, store_key(ref.binary(), 0))
        with self._poller.lock:
            self._poller.tend()
        return ref

    def await_start(self, actor_id: ObjectId, in_order: bool) -> None:
        """Until the actor runs, or is dead."""
        with self._poller.lock:
            channel = self._owner.actors.channel(actor_id, in_order)
        if channel.latest.state != ALIVE:
            self._waiter.block(lambda: channel.latest.state in (ALIVE, DEAD), None)

    def adopt(
        self, actor_id: ObjectId, in_order: bool, size_bytes: int, refs: list[ObjectId]
    ) -> ObjectRef[Any]:
        """A new object of the actor's, once that runs. The caller must then store its value."""
        with self._poller.lock:
            channel = self._owner.actors.channel(actor_id, in_order)
        while True:
            self.await_start(actor_id, in_order)
            latest = channel.latest
            if latest.state == DEAD:
                raise death_error(latest)
            if latest.state != ALIVE or latest.worker_id is None:
                continue
            answer = self.ask(latest.worker_id, size_bytes, refs)
            if not isinstance(answer, str):
                return answer
            if not self._waiter.wait(lambda: channel.latest != latest, _VERDICT_TIMEOUT_S):  # noqa: B023
                text = f"Actor {actor_id.hex()} cannot be reached ({answer}). Nothing was put."
                raise ActorUnavailableError(text, actor_id.hex())

    def ask(
        self, adopter: ProcessId, size_bytes: int, refs: list[ObjectId]
    ) -> ObjectRef[Any] | str:
        """A new object of that process's, or why it cannot be reached."""
        answers: list[ObjectRef[Any] | str] = []

        def done(answer: Entry | str) -> None:
            """A reference at once, which gives its count back if the wait has been interrupted."""
            answers.append(answer if isinstance(answer, str) else new_ref(answer, self._objects))

        with self._poller.lock:
            self._owner.adoption.ask(adopter, size_bytes, refs, done)
        self._waiter.wait(answers.__len__)
        return answers[0]
