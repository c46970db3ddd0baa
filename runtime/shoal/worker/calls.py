"""`.remote()` in a driver or a worker: serialize the arguments and hand the call to the owner."""

from __future__ import annotations

import _thread
import os
import weakref
from collections.abc import Iterable
from functools import partial
from hashlib import blake2b
from pickle import dumps
from typing import TYPE_CHECKING, Any

from shoal.model import ids
from shoal.model.errors import PendingCallsLimitExceeded
from shoal.model.ids import ObjectId
from shoal.model.settings import (
    MAX_ACTOR_BYTES,
    MAX_INLINE_ARGS_BYTES,
    MAX_INLINE_CODE_BYTES,
    MAX_REFERENCE_ARGUMENTS,
)
from shoal.model.specs import ALL_ARGUMENTS, STREAMING, ActorSpec, TaskSpec
from shoal.model.values import Inline, Value
from shoal.wire.head_session import read_answer
from shoal.wire.messages.head import DEAD, ActorRow, ActorUpdate, Answer, KillActor
from shoal.wire.messages.leases import Cause
from shoal.worker.backend import Code, Submit
from shoal.worker.execution.context import running_here
from shoal.worker.generator import ObjectRefGenerator
from shoal.worker.object_ref import ObjectRef
from shoal.worker.ownership.actor_calls import ActorChannel
from shoal.worker.ownership.records import Callee, Dependencies, Entry, Route
from shoal.worker.serialization import PLAIN_TYPES, Serialized, serialize

if TYPE_CHECKING:
    from shoal.worker.core import Core

_KILLED = "it was killed by `ray.kill`."

_are_plain = PLAIN_TYPES.issuperset


def serialize_for(value: object, what: str) -> Serialized:
    try:
        return serialize(value)
    except Exception as error:
        raise TypeError(
            f"Could not serialize {what}: {error}. "
            "shoal.util.inspect_serializability shows which part cannot be pickled."
        ) from error


def too_many_references(name: str, count: int) -> ValueError:
    return ValueError(
        f"{name} was given {count} references as arguments, over the limit of "
        f"{MAX_REFERENCE_ARGUMENTS}. Pass them in a list, and get them there."
    )


def serialize_code(target: object, name: str, inline: bool) -> tuple[Serialized, bytes]:
    """A function or a class, and its id."""
    serialized = serialize_for(target, name)
    if inline and serialized.size_bytes > MAX_ACTOR_BYTES:
        raise ValueError(
            f"{name} is {serialized.size_bytes} bytes when serialized, over the limit of "
            f"{MAX_ACTOR_BYTES}. Pass the large value that it captures as an argument."
        )
    digest = blake2b(digest_size=16)
    for _, part in serialized.parts:
        digest.update(part)
    return serialized, digest.digest()


class _Captured:
    """What a function needs alive. Workers keep it too, until this is dropped."""

    def __init__(self, refs: list[ObjectRef[Any]]) -> None:
        self.refs = refs


class Calls:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._lock = core.poller.lock
        self._owner = core.owner
        # Shared, so that what is learnt of a function's speed outlives one `.options()`.
        self._callees: weakref.WeakValueDictionary[TaskSpec, Callee] = weakref.WeakValueDictionary()

    def export(self, target: object, name: str, inline: bool = False) -> Code:
        serialized, code_id = serialize_code(target, name, inline)
        refs = serialized.refs
        value: Value
        if inline or serialized.size_bytes <= MAX_INLINE_CODE_BYTES:
            value = Inline(serialized.to_bytes(), serialized.ref_ids())
        else:
            refs = [self._core.objects.put_serialized(serialized, 0)]
            value = refs[0]._entry.value
        captured = _Captured(refs)
        if refs:
            forget = partial(self._owner.leasing.forget_code, code_id)
            weakref.finalize(captured, self._core.loop.call_from_thread, forget).atexit = False
        return Code(code_id, value, captured)

    def bind_task(self, spec: TaskSpec, code: Code) -> Submit:
        callee = self._callees.get(spec)
        if callee is None:
            callee = self._callees[spec] = Callee(spec, code.value, code.captured)
        with self._lock:
            return self._bind(callee, self._owner.leasing.queue_for(spec))

    def bind_method(
        self, spec: TaskSpec, actor_id: ObjectId, in_order: bool, max_pending: int
    ) -> Submit:
        with self._lock:
            channel = self._owner.actors.channel(actor_id, in_order)
        submit = self._bind(Callee(spec), channel)
        return submit if max_pending < 0 else partial(_limited, submit, channel, max_pending)

    def _bind(self, callee: Callee, route: Route) -> Submit:
        core, lock = self._core, self._lock
        objects, execution, tend = core.objects, core.execution, core.poller.tend
        general = partial(self._submit, callee, route)
        if callee.spec.num_returns != 1:
            return general
        submit_plain = self._owner.bind_plain(callee, route)

        def submit(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            """The call path: what `_submit` does, for plain arguments and one result."""
            if kwargs or not _are_plain(map(type, args)):
                return general(args, kwargs)
            data = dumps(args, 5)
            if len(data) > MAX_INLINE_ARGS_BYTES:
                return general(args, kwargs)
            running = running_here() or execution.running
            parent = None if running is None else running.call.task_id
            with lock:
                entry, urgent = submit_plain(data, parent)
                ref: ObjectRef[Any] = ObjectRef(entry, objects)
                tend(urgent)
            return ref

        return submit

    def _submit(
        self, callee: Callee, route: Route, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        core, spec = self._core, callee.spec
        data, dependencies, refs = self._pack(spec.name, args, kwargs, MAX_INLINE_ARGS_BYTES)
        running = running_here() or core.execution.running
        parent = None if running is None else running.call.task_id
        with self._lock:
            task, entries, urgent = self._owner.submit(
                callee, route, data, parent, dependencies, self._hold(refs) if refs else None
            )
            result: Any
            if spec.num_returns == STREAMING:
                assert task.stream is not None
                result = ObjectRefGenerator(task.stream, core)
            else:
                results: list[ObjectRef[Any]] = [ObjectRef(each, core.objects) for each in entries]
                result = results[0] if len(results) == 1 else results or None
            core.poller.tend(urgent)
        return result

    def _hold(self, refs: list[ObjectRef[Any]]) -> list[Entry]:
        holds = [ref._entry for ref in refs]
        for entry in holds:
            entry.count += 1
        return holds

    def _pack(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], inline_bytes: int
    ) -> tuple[Value, Dependencies, list[ObjectRef[Any]]]:
        """Returns the arguments without their top-level references, those, and all references."""
        objects = self._core.objects
        refs: list[ObjectRef[Any]] = []
        dependencies: Dependencies = []
        if ObjectRef in map(type, args):
            args = tuple(_take_refs(enumerate(args), list(args), refs, dependencies))
        if kwargs and ObjectRef in map(type, kwargs.values()):
            "".join(kwargs).encode()  # such keywords travel as text: fail here if they cannot
            kwargs = _take_refs(kwargs.items(), kwargs.copy(), refs, dependencies)
        if len(refs) > MAX_REFERENCE_ARGUMENTS:
            raise too_many_references(name, len(refs))
        for ref in refs:
            if ref._objects is not objects:
                objects.check_own(refs)
        packed = [args, kwargs] if kwargs else args
        if _are_plain(map(type, args)) and _are_plain(map(type, kwargs.values())):
            data = dumps(packed, 5)
            if len(data) <= inline_bytes:
                return data, dependencies, refs
        serialized = serialize_for(packed, f"the arguments of {name}")
        if serialized.size_bytes <= inline_bytes:
            value = objects.to_value(serialized, b"", inline_bytes)
            return value, dependencies, refs + serialized.refs
        stored = objects.put_serialized(serialized, 0)
        return b"", [(ALL_ARGUMENTS, stored._entry), *dependencies], [stored, *refs]

    def create_actor(
        self,
        spec: ActorSpec,
        code: Code,
        in_order: bool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> ObjectRef[Any] | ActorRow | None:
        core, creation = self._core, self._owner.creation
        inline_bytes = MAX_ACTOR_BYTES if spec.outlives_its_arguments else MAX_INLINE_ARGS_BYTES
        data, dependencies, refs = self._pack(spec.class_name, args, kwargs, inline_bytes)
        assert isinstance(code.value, Inline) and isinstance(code.captured, _Captured)
        answers: list[Answer] = []
        with self._lock:
            if spec.name:
                core.end_dropped_actors()
            entry = creation.register(spec, code.value.data, answers.append)
            entry.freed = spec.detached  # so dropping this reference ends nothing
            handle: ObjectRef[Any] = ObjectRef(entry, core.objects)
            holds = self._hold(refs + code.captured.refs)
            creation.launch(spec, in_order, data, dependencies, holds)
            core.poller.tend()
        if spec.name or spec.detached:
            core.wait_for_head(answers.__len__)
            if (holder := read_answer(answers[0], ActorRow | None)) is not None:
                return holder  # type: ignore[no-any-return]
        return None if spec.detached else handle

    def kill_actor(self, actor_id: ObjectId, restart: bool) -> None:
        if self._core.poller.is_held_here():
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
            self._core.wait_for_head(lambda: handle.value is not None or not handle.count)
        self._core.ask(KillActor(actor_id, Cause.KILLED, _KILLED, restart, os.urandom(8)))

    def cancel(self, ref: ObjectRef[Any], force: bool, recursive: bool) -> None:
        self._core.objects.check_own([ref])
        with self._lock:
            task = self._owner.tasks.pending.get(ids.task_of(ref.binary()))
            if force and task is not None and isinstance(task.route, ActorChannel):
                raise ValueError("force=True is not supported for actor calls. Use shoal.kill.")
            self._owner.cancel(ref._entry, bool(force), bool(recursive))
            self._core.poller.tend()


def _take_refs(
    items: Iterable[tuple[Any, Any]],
    copy: Any,
    refs: list[ObjectRef[Any]],
    dependencies: Dependencies,
) -> Any:
    """Move the references out of `copy`, which is a list or a dict of the same items."""
    for place, arg in items:
        if type(arg) is ObjectRef:
            copy[place] = None
            refs.append(arg)
            dependencies.append((place, arg._entry))
    return copy


def _limited(
    submit: Submit, channel: ActorChannel, limit: int, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if len(channel.sent) + len(channel.unsent) >= limit:
        raise PendingCallsLimitExceeded(
            f"Actor {channel.id.hex()} has {limit} unfinished calls from this process, which is "
            "its max_pending_calls. Wait for some of them."
        )
    return submit(args, kwargs)
