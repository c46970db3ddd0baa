"""Creating an actor: register it, compute its arguments, and hold them while it may need them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from shoal.model.ids import ObjectId
from shoal.model.specs import ActorSpec, Constructor, Dependency, JobSpec
from shoal.model.values import Inline, Value
from shoal.wire.head_client import HeadClient, OnAnswer
from shoal.wire.messages.head import ALIVE, DEAD, Answer, KillActor, LaunchActor, RegisterActor
from shoal.wire.messages.leases import Cause
from shoal.worker.ownership.actor_calls import ActorCalls, ActorChannel
from shoal.worker.ownership.records import Entry
from shoal.worker.ownership.references import References

# Not plain bytes, which a reference would carry along in place of being counted.
_REGISTERED = Inline(b"", [])


class ActorCreation:
    def __init__(
        self, job: JobSpec, head: HeadClient, references: References, calls: ActorCalls
    ) -> None:
        self.holds: dict[ObjectId, list[Entry]] = {}
        self._job = job
        self._head = head
        self._references = references
        self._calls = calls

    def register(self, spec: ActorSpec, code: bytes, on_answer: OnAnswer | None = None) -> Entry:
        """Returns the entry whose count is that of the actor's handles."""
        handle = self._references.entries[spec.id] = Entry(spec.id)

        def registered(answer: Answer) -> None:
            self._references.resolve(handle, _REGISTERED)
            if on_answer is not None:
                on_answer(answer)

        self._head.request(RegisterActor(spec, self._job, code), registered)
        return handle

    def launch(
        self,
        spec: ActorSpec,
        in_order: bool,
        args: Value,
        dependencies: list[tuple[int | str, Entry]],
        holds: list[Entry],
    ) -> ActorChannel:
        """Takes over the counts of `holds`."""
        channel = self._calls.channel(spec.id, in_order)
        if holds:
            self.holds[spec.id] = holds
            channel.on_change = partial(self._on_change, channel, bool(spec.max_restarts))
        self._resolve(channel, args, dependencies, [])
        return channel

    def _resolve(
        self,
        channel: ActorChannel,
        args: Value,
        dependencies: list[tuple[int | str, Entry]],
        resolved: list[Dependency],
    ) -> None:
        if channel.latest.state == DEAD:
            return
        for place, entry in dependencies[len(resolved) :]:
            if entry.value is None:
                again: Callable[[], None]
                again = partial(self._resolve, channel, args, dependencies, resolved)
                self._references.watch(entry, again)
                return
            resolved.append((place, entry.id, entry.value))
        self._head.request(LaunchActor(channel.id, Constructor(args, resolved)))

    def _on_change(self, channel: ActorChannel, may_restart: bool) -> None:
        state = channel.latest.state
        if state == DEAD or (state == ALIVE and not may_restart):
            channel.on_change = None
            self._references.release(self.holds.pop(channel.id))

    def on_last_handle(self, actor_id: ObjectId) -> None:
        self._head.request(KillActor(actor_id, Cause.UNREFERENCED, "its last handle was dropped."))
