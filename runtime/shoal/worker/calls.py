"""`.remote()` in a driver or a worker: pack the arguments and hand the call to the owner."""

from __future__ import annotations

import _thread
import os
import weakref
from collections.abc import Callable
from functools import partial
from pickle import dumps
from typing import Any, NamedTuple

from shoal.model import ids
from shoal.model.errors import PendingCallsLimitExceeded
from shoal.model.ids import ObjectId
from shoal.model.settings import (
    MAX_INLINE_ARGS_BYTES,
)
from shoal.model.specs import STREAMING, ActorSpec, TaskSpec
from shoal.model.values import Inline
from shoal.wire.head_session import read_answer
from shoal.wire.loop import Loop
from shoal.wire.messages.head import DEAD, ActorRow, ActorUpdate, Answer, KillActor
from shoal.wire.messages.leases import Cause
from shoal.worker.backend import Code, Submit
from shoal.worker.execution.context import Execution, running_here
from shoal.worker.generator import returned
from shoal.worker.head_requests import HeadRequests
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.object_ref import ObjectRef, new_ref
from shoal.worker.objects import Objects
from shoal.worker.owned_streams import OwnedStreams
from shoal.worker.ownership.actor_calls import ActorChannel
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import Callee, Entry, Route, Stream
from shoal.worker.packing import Packed, PackedCode, pack, pack_code, pack_for_actor
from shoal.worker.reading import check_own
from shoal.worker.serialization import PLAIN_TYPES
from shoal.worker.untracking import most_tracked, untrack
from shoal.worker.waiting import Waiter

_KILLED = "it was killed by `ray.kill`."

_are_plain = PLAIN_TYPES.issuperset


class Captured:
    """What a function needs alive. Workers keep it too, until this is dropped."""

    def __init__(self, code_id: bytes, refs: list[ObjectRef[Any]]) -> None:
        self.code_id = code_id
        self.refs = refs


class Binding(NamedTuple):
    """A function or a method with its options, and where its calls go."""

    callee: Callee
    route: Route
    max_pending: int = -1

    def check_room(self) -> None:
        channel = self.route
        if self.max_pending >= 0 and isinstance(channel, ActorChannel):
            if len(channel.sent) + len(channel.unsent) >= self.max_pending:
                raise PendingCallsLimitExceeded(
                    f"Actor {channel.id.hex()} has {self.max_pending} unfinished calls from this "
                    "process, which is its max_pending_calls. Wait for some of them."
                )


class Calls:
    """`export`, `bind_*` and `create_actor` pack what they are given, and take a second step.

    A client's session takes only the second steps, because its client has done the packing.
    """

    def __init__(
        self,
        loop: Loop,
        poller: LeaderFollowers,
        waiter: Waiter,
        owner: Owner,
        head: HeadRequests,
        objects: Objects,
        streams: OwnedStreams,
        execution: Execution,
    ) -> None:
        self.streams = streams
        self._loop = loop
        self._poller = poller
        self._lock = poller.lock
        self._waiter = waiter
        self._owner = owner
        self._head = head
        self._objects = objects
        self._execution = execution
        self._most_tracked = most_tracked(execution.is_worker)
        # Shared, so that what is learnt of a function's speed outlives one `.options()`.
        self.callees: weakref.WeakValueDictionary[TaskSpec, Callee] = weakref.WeakValueDictionary()

    def export(self, target: object, name: str, inline: bool = False) -> Code:
        return self.define(pack_code(self._objects, target, name, inline))

    def define(self, code: PackedCode) -> Code:
        captured = Captured(code.id, code.refs)
        if code.refs:
            forget = partial(self._owner.leasing.forget_code, code.id)
            weakref.finalize(captured, self._loop.call_from_thread, forget).atexit = False
        value = code.refs[0]._entry.value if code.inline is None else code.inline
        return Code(code.id, value, captured)

    def bind_task(self, spec: TaskSpec, code: Code) -> Submit:
        return self._caller(self.task_binding(spec, code))

    def bind_method(
        self, spec: TaskSpec, actor_id: ObjectId, in_order: bool, max_pending: int
    ) -> Submit:
        binding = self.method_binding(spec, actor_id, in_order, max_pending)
        call = self._caller(binding)
        return call if max_pending < 0 else partial(_if_there_is_room, binding, call)

    def task_binding(self, spec: TaskSpec, code: Code) -> Binding:
        callee = self.callees.get(spec)
        if callee is None:
            callee = self.callees[spec] = Callee(spec, code.value, code.captured)
        with self._lock:
            return Binding(callee, self._owner.leasing.queue_for(spec))

    def method_binding(
        self, spec: TaskSpec, actor_id: ObjectId, in_order: bool, max_pending: int
    ) -> Binding:
        with self._lock:
            channel = self._owner.actors.channel(actor_id, in_order)
        return Binding(Callee(spec), channel, max_pending)

    def _caller(self, binding: Binding) -> Submit:
        lock, objects, streams = self._lock, self._objects, self.streams
        execution, tend = self._execution, self._poller.tend
        submit, spec = self.submit, binding.callee.spec
        name, has_one_result = spec.name, spec.num_returns == 1
        live, most_live = self._owner.references.entries, self._most_tracked

        def general(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            refs, stream = submit(binding, pack(objects, name, args, kwargs))
            return refs[0] if has_one_result else returned(refs, stream, streams)

        if (sites := objects.sites) is not None:

            def noted(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
                refs, stream = submit(binding, pack(objects, name, args, kwargs))
                if refs:
                    sites.note(refs[0]._entry.id)
                return refs[0] if has_one_result else returned(refs, stream, streams)

            return noted
        if not has_one_result:
            return general
        submit_plain = self._owner.bind_plain(binding.callee, binding.route)

        def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            """The call path: what `general` does, for plain arguments and one result."""
            if kwargs or not _are_plain(map(type, args)):
                return general(args, kwargs)
            data = dumps(args, 5)
            if len(data) > MAX_INLINE_ARGS_BYTES:
                return general(args, kwargs)
            running = running_here() or execution.running
            parent = None if running is None else running.call.task_id
            with lock:
                entry, urgent = submit_plain(data, parent)
                ref = new_ref(entry, objects)
                tend(urgent)
            if len(live) > most_live:
                untrack(ref)
            return ref

        return call

    def submit(
        self, binding: Binding, packed: Packed, task_id: ObjectId | None = None
    ) -> tuple[list[ObjectRef[Any]], Stream | None]:
        """Returns a reference to each result, or to a generator's end with its stream."""
        callee, route, _ = binding
        data, dependencies, refs = packed
        running = running_here() or self._execution.running
        parent = None if running is None else running.call.task_id
        with self._lock:
            task, entries, urgent = self._owner.submit(
                callee, route, data, parent, dependencies, _hold(refs) if refs else None, task_id
            )
            results = [new_ref(each, self._objects) for each in entries]
            self._poller.tend(urgent)
        if len(self._owner.references.entries) > self._most_tracked:
            for ref in results:
                untrack(ref)
        return results, task.stream if callee.spec.num_returns == STREAMING else None

    def create_actor(
        self,
        spec: ActorSpec,
        code: Code,
        in_order: bool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> ObjectRef[Any] | ActorRow | None:
        packed = pack_for_actor(self._objects, spec, args, kwargs)
        return self.launch_actor(spec, code, in_order, packed)

    def launch_actor(
        self, spec: ActorSpec, code: Code, in_order: bool, packed: Packed
    ) -> ObjectRef[Any] | ActorRow | None:
        creation = self._owner.creation
        data, dependencies, refs = packed
        assert isinstance(code.value, Inline) and isinstance(code.captured, Captured)
        answers: list[Answer] = []
        with self._lock:
            if spec.name:
                self._head.end_dropped_actors()
            entry = creation.register(spec, code.value.data, answers.append)
            entry.freed = spec.detached  # so dropping this reference ends nothing
            handle = new_ref(entry, self._objects)
            holds = _hold(refs + code.captured.refs)
            creation.launch(spec, in_order, data, dependencies, holds)
            self._poller.tend()
        if spec.name or spec.detached:
            self._waiter.wait_for_head(answers.__len__)
            if (holder := read_answer(answers[0], ActorRow | None)) is not None:
                return holder  # type: ignore[no-any-return]
        return None if spec.detached else handle

    def follow_actor(self, actor_id: ObjectId, in_order: bool) -> Callable[[], str | None]:
        with self._lock:
            channel = self._owner.actors.channel(actor_id, in_order)
            self._poller.tend(False)
        return lambda: channel.latest.state

    def kill_actor(self, actor_id: ObjectId, restart: bool) -> None:
        if self._poller.is_held_here():
            _thread.start_new_thread(self.kill_actor, (actor_id, restart))
            return
        if not restart:
            with self._lock:
                detail = f"Actor {actor_id.hex()} is dead: {_KILLED}"
                update = ActorUpdate(actor_id, DEAD, 0, None, Cause.KILLED, detail)
                self._owner.actors.on_update(None, update)
        # A handle can arrive before the head has heard of its actor.
        if (handle := self._owner.references.entries.get(actor_id)) is not None:
            with self._lock:
                self._owner.references.want(handle)
            self._waiter.wait_for_head(lambda: handle.value is not None or not handle.count)
        self._head.ask(KillActor(actor_id, Cause.KILLED, _KILLED, restart, os.urandom(8)))

    def cancel(self, ref: ObjectRef[Any], force: bool, recursive: bool) -> None:
        check_own(self._objects, [ref])
        with self._lock:
            task = self._owner.tasks.pending.get(ids.task_of(ref.binary()))
            if force and task is not None and isinstance(task.route, ActorChannel):
                raise ValueError("force=True is not supported for actor calls. Use shoal.kill.")
            self._owner.cancel(ref._entry, bool(force), bool(recursive))
            self._poller.tend()


def _hold(refs: list[ObjectRef[Any]]) -> list[Entry]:
    holds = [ref._entry for ref in refs]
    for entry in holds:
        entry.count += 1
    return holds


def _if_there_is_room(
    binding: Binding, call: Submit, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    binding.check_room()
    return call(args, kwargs)
