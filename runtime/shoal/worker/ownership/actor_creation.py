"""Creating an actor: register it, compute its arguments, and hold them while it may need them.

An actor ends with its last handle. If it can restart and lineage keeps calls to it, it is only made
dormant (see `head/actors.py`), and is woken when one of those must run again. The handles among its
constructor's arguments are let go then, as a dormant actor must keep no other alive.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from shoal.model.errors import as_value
from shoal.model.ids import ObjectId, is_actor_id
from shoal.model.settings import MAX_ACTOR_BYTES, Settings
from shoal.model.specs import ActorSpec, Constructor, Dependency, JobSpec
from shoal.model.values import Failed, Inline, Value
from shoal.wire.head_client import HeadClient, OnAnswer
from shoal.wire.head_session import read_answer
from shoal.wire.messages.head import (
    ALIVE,
    DEAD,
    RESTARTING,
    UNREFERENCED_DETAIL,
    ActorUpdate,
    Answer,
    KillActor,
    LaunchActor,
    RegisterActor,
    SetDormant,
)
from shoal.wire.messages.leases import Cause
from shoal.worker.ownership.actor_calls import ActorCalls, ActorChannel, death_error
from shoal.worker.ownership.lineage import Lineage
from shoal.worker.ownership.overflow import Overflow
from shoal.worker.ownership.records import Dependencies, Entry
from shoal.worker.ownership.references import References
from shoal.worker.ownership.unread_errors import CRASH_LOOP_ATTEMPTS, UnreadErrors

# Not plain bytes, which a reference would carry along in place of being counted.
_REGISTERED = Inline(b"", [])
_CRASHES = (Cause.CRASH, Cause.OUT_OF_MEMORY, Cause.CROWDED_OUT)


class ActorCreation:
    def __init__(
        self,
        settings: Settings,
        job: JobSpec,
        head: HeadClient,
        references: References,
        lineage: Lineage,
        calls: ActorCalls,
        overflow: Overflow,
        unread: UnreadErrors,
    ) -> None:
        self.holds: dict[ObjectId, list[Entry]] = {}
        self.detached: set[ObjectId] = set()
        self._refused: set[ObjectId] = set()  # their names were taken, which the caller is told
        self._room_bytes = settings.task_rpc_inlined_bytes_limit
        self._job = job
        self._head = head
        self._references = references
        self._revivable = lineage.revivable
        self._calls = calls
        self._overflow = overflow
        self._unread = unread

    def register(self, spec: ActorSpec, code: bytes, on_answer: OnAnswer | None = None) -> Entry:
        """Returns the entry whose count is that of the actor's handles."""
        handle = self._references.entries[spec.id] = Entry(spec.id)
        if spec.max_restarts and not spec.detached:
            self._revivable[spec.id] = handle
        if spec.detached:
            self.detached.add(spec.id)
        registered = partial(self._on_registered, spec, handle, on_answer)
        self._head.request(RegisterActor(spec, self._job, code), registered)
        return handle

    def _on_registered(
        self, spec: ActorSpec, handle: Entry, on_answer: OnAnswer | None, answer: Answer
    ) -> None:
        if spec.name and not answer.error and read_answer(answer, Any) is not None:
            self._refused.add(spec.id)
        self._references.resolve(handle, _REGISTERED)
        if on_answer is not None:
            on_answer(answer)

    def launch(
        self,
        spec: ActorSpec,
        in_order: bool,
        args: Value,
        dependencies: Dependencies,
        holds: list[Entry],
    ) -> ActorChannel:
        """Takes over the counts of `holds`."""
        channel = self._calls.channel(spec.id, in_order)
        if holds:
            self.holds[spec.id] = holds
        channel.on_change = partial(self._on_change, channel, spec)
        room_bytes = MAX_ACTOR_BYTES if spec.outlives_its_arguments else self._room_bytes
        self._resolve(channel, args, dependencies, [], room_bytes)
        return channel

    def _resolve(
        self,
        channel: ActorChannel,
        args: Value,
        dependencies: Dependencies,
        resolved: list[Dependency],
        room_bytes: int | None,  # None once they have been fitted
    ) -> None:
        if channel.latest.state == DEAD:
            return
        for place, entry in dependencies[len(resolved) :]:
            if entry.value is None:
                again: Callable[[], None]
                again = partial(self._resolve, channel, args, dependencies, resolved, room_bytes)
                self._references.watch(entry, again)
                return
            resolved.append((place, entry.id, entry.value))
        if room_bytes is not None:
            if (fitted := self._overflow.fit(dependencies, room_bytes)) is not dependencies:
                self._resolve(channel, args, fitted, [], None)
                return
        if failed := [entry for _, entry in dependencies if type(entry.value) is Failed]:
            self._unread.on_read(failed[:1])  # the constructor's error will tell of it
        self._head.request(LaunchActor(channel.id, Constructor(args, resolved)))

    def _on_change(self, channel: ActorChannel, spec: ActorSpec) -> None:
        latest = channel.latest
        if latest.is_final:
            channel.on_change = None
            self.detached.discard(spec.id)
            if spec.id in self._refused:
                self._refused.remove(spec.id)
            elif not (error := death_error(latest)).intended:
                death = self._unread.death_of(spec.id)
                self._unread.add(death, spec.class_name, as_value(error), [], of_actor=True)
        elif latest.state == RESTARTING and spec.max_restarts < 0:
            if latest.incarnation >= CRASH_LOOP_ATTEMPTS and latest.cause in _CRASHES:
                self._unread.on_crash_loop(spec.class_name, latest.detail)
        if latest.is_final or (latest.state == ALIVE and not spec.may_return):
            self._references.release(self.holds.pop(spec.id, ()))

    def on_last_handle(self, handle: Entry) -> None:
        if not handle.lineage_count:
            self._revivable.pop(handle.id, None)
            self.end(handle.id)
        elif (channel := self._calls.channels.get(handle.id)) and not channel.latest.dormant:
            self._set_dormant(channel, True, partial(self._on_dormant, channel))

    def end(self, actor_id: ObjectId) -> None:
        self._head.request(KillActor(actor_id, Cause.UNREFERENCED, UNREFERENCED_DETAIL))

    def wake(self, actor_id: ObjectId) -> None:
        if (channel := self._calls.channels.get(actor_id)) and channel.latest.dormant:
            self._set_dormant(channel, False, None)

    def _set_dormant(self, channel: ActorChannel, dormant: bool, then: OnAnswer | None) -> None:
        """The channel hears at once, so that no call goes to an incarnation that is ending."""
        turn, state = channel.latest.turn + 1, DEAD if dormant else RESTARTING
        self._head.request(SetDormant(channel.id, dormant, turn), then)
        detail = f"Actor {channel.id.hex()} is {state.lower()}: {UNREFERENCED_DETAIL}"
        channel.on_update(
            ActorUpdate(channel.id, state, 0, None, Cause.UNREFERENCED, detail, dormant, turn)
        )

    def _on_dormant(self, channel: ActorChannel, _answer: Answer) -> None:
        if channel.latest.dormant and (holds := self.holds.get(channel.id)):
            self.holds[channel.id] = [each for each in holds if not is_actor_id(each.id)]
            self._references.release([each for each in holds if is_actor_id(each.id)])
