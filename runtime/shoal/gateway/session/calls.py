"""A client's tasks, actors and generators, in its session."""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any

from shoal.client import messages as say
from shoal.gateway.session.line import Line
from shoal.gateway.session.objects import RelayedObjects
from shoal.gateway.session.replies import Replies
from shoal.model import ids
from shoal.model.values import Inline, Value
from shoal.wire.messages.head import ActorRow
from shoal.wire.routing import handles
from shoal.worker.backend import Code
from shoal.worker.calls import Calls, _Captured
from shoal.worker.core import Core
from shoal.worker.generator import ObjectRefGenerator
from shoal.worker.object_ref import ObjectRef
from shoal.worker.ownership.records import Dependencies

_Packed = tuple[Value, Dependencies, list[ObjectRef[Any]]]


class _PackedCalls(Calls):
    """A call's only argument is all of them, as the client has packed them."""

    def _pack(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], inline_bytes: int
    ) -> _Packed:
        return args[0]  # type: ignore[no-any-return]


def use_number(core: Core, number: int) -> None:
    """The next id that the driver makes is the one that the client has chosen."""
    core.owner._last_number = number - 1


class RelayedCalls:
    def __init__(self, core: Core, line: Line, replies: Replies, objects: RelayedObjects) -> None:
        self._core = core
        self._lock = core.poller.lock
        self._line = line
        self._replies = replies
        self._held = objects.held
        self._announce = objects.announce
        self._calls = _PackedCalls(core)
        self._generators: dict[ids.ObjectId, ObjectRefGenerator[Any]] = {}

    @handles(say.DefineCode)
    def on_define_code(self, message: say.DefineCode) -> None:
        value: Value = Inline(message.data, message.nested)
        refs = [self._held[each] for each in message.nested]
        if message.stored is not None:
            refs = [self._held[message.stored]]
            value = refs[0]._entry.value
        captured = _Captured(refs)
        if refs:
            forget = partial(self._core.owner.leasing.forget_code, message.digest)
            weakref.finalize(captured, self._core.loop.call_from_thread, forget)
        self._held[message.id] = Code(message.digest, value, captured)

    @handles(say.BindTask)
    def on_bind_task(self, message: say.BindTask) -> None:
        self._held[message.id] = self._calls.bind_task(message.spec, self._held[message.code])

    @handles(say.BindMethod)
    def on_bind_method(self, message: say.BindMethod) -> None:
        self._held[message.id] = self._calls.bind_method(
            message.spec, message.actor_id, message.in_order, message.max_pending
        )

    def _packed(self, arguments: say.Arguments) -> _Packed:
        if not (arguments.dependencies or arguments.nested):
            return arguments.data, [], []
        held = self._held
        dependencies = [(place, held[each]._entry) for place, each in arguments.dependencies]
        refs = [held[each] for _, each in arguments.dependencies]
        refs += [held[each] for each in arguments.nested]
        value = Inline(arguments.data, arguments.nested) if arguments.nested else arguments.data
        return value, dependencies, refs

    @handles(say.Call)
    def on_call(self, call: say.Call) -> None:
        if call.request:
            self._replies.now(call.request, partial(self._call, call))
        else:
            self._call(call)

    def _call(self, call: say.Call) -> None:
        with self._lock:
            use_number(self._core, call.number)
            result = self._held[call.binding]((self._packed(call.arguments),), {})
            if isinstance(result, ObjectRefGenerator):
                completion = result.completed()
                self._held[completion.binary()] = completion
                self._generators[completion.binary()] = result
                self._follow(completion.binary(), 0)
                return
            for ref in [result] if type(result) is ObjectRef else result or ():
                self._held[ref._entry.id] = ref
                self._announce(ref._entry)

    def _follow(self, task_id: ids.ObjectId, announced: int) -> None:
        """Items stay in the stream until the client takes them, so backpressure holds."""
        if (generator := self._generators.get(task_id)) is None:
            return
        stream, entries = generator._stream, self._core.owner.references.entries
        if stream.received > announced:
            self._line.send(say.Yielded(task_id, stream.received))
            for index in range(announced + 1, stream.received + 1):
                self._announce(entries[ids.result_id(task_id, index)])
        if stream.task is None:
            self._announce(stream.completion)
        else:
            again = partial(self._follow, task_id, stream.received)
            stream.watchers.append(partial(self._core.loop.call_soon, again))

    @handles(say.Take)
    def on_take(self, message: say.Take) -> None:
        generator = self._generators[ids.task_of(message.id)]
        items = generator._stream.items
        while items and items[0].id <= message.id:
            ref = next(generator)
            self._held[ref.binary()] = ref

    @handles(say.Abandon)
    def on_abandon(self, message: say.Abandon) -> None:
        with self._lock:
            if (generator := self._generators.pop(message.task_id, None)) is not None:
                self._announce(generator._stream.completion)  # the client may still hold that

    @handles(say.CreateActor)
    def on_create_actor(self, message: say.CreateActor) -> None:
        spec, code, packed = message.spec, self._held[message.code], self._packed(message.arguments)

        def create() -> ActorRow | None:
            made = self._calls.create_actor(spec, code, message.in_order, (packed,), {})
            if isinstance(made, ActorRow):
                return made
            self._held[spec.id] = made
            return None

        self._replies.later(message.request, create)

    @handles(say.Kill)
    def on_kill(self, message: say.Kill) -> None:
        kill = partial(self._calls.kill_actor, message.actor_id, message.restart)
        self._replies.later(message.request, kill)

    @handles(say.Cancel)
    def on_cancel(self, message: say.Cancel) -> None:
        ref = self._held[message.id]
        cancel = partial(self._calls.cancel, ref, message.force, message.recursive)
        self._replies.now(message.request, cancel)
