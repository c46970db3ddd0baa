"""A client's tasks, actors and generators, in its session."""

from __future__ import annotations

from functools import partial
from threading import RLock

from shoal.client import messages as say
from shoal.gateway.session.line import Line
from shoal.gateway.session.objects import RelayedObjects
from shoal.gateway.session.replies import Replies
from shoal.model import ids
from shoal.model.values import Inline
from shoal.wire.loop import Loop
from shoal.wire.messages.head import ActorRow
from shoal.wire.routing import handles
from shoal.worker.calls import Calls
from shoal.worker.ownership.records import Stream
from shoal.worker.ownership.references import References
from shoal.worker.packing import Packed, PackedCode
from shoal.worker.reading import entry_of

# By task: its stream, and how many of its items the client has been told of.
SavedStreams = dict[ids.ObjectId, tuple[Stream, int]]


class RelayedCalls:
    def __init__(
        self,
        loop: Loop,
        lock: RLock,
        calls: Calls,
        references: References,
        line: Line,
        replies: Replies,
        objects: RelayedObjects,
    ) -> None:
        self._calls = calls
        self._entries = references.entries
        self._loop = loop
        self._lock = lock
        self._line = line
        self._replies = replies
        self._held = objects.held
        self._announce = objects.announce
        self._chosen_id = objects.chosen_id
        self.streams: SavedStreams = {}

    def restore(self, streams: SavedStreams) -> None:
        self.streams = streams
        for task_id in streams:
            self._follow(task_id)

    @handles(say.DefineCode)
    def on_define_code(self, message: say.DefineCode) -> None:
        if message.stored is None:
            refs = [self._held[each] for each in message.nested]
            code = PackedCode(message.digest, Inline(message.data, message.nested), refs)
        else:
            code = PackedCode(message.digest, None, [self._held[message.stored]])
        self._held[message.id] = self._calls.define(code)

    @handles(say.BindTask)
    def on_bind_task(self, message: say.BindTask) -> None:
        self._held[message.id] = self._calls.task_binding(message.spec, self._held[message.code])

    @handles(say.BindMethod)
    def on_bind_method(self, message: say.BindMethod) -> None:
        self._held[message.id] = self._calls.method_binding(
            message.spec, message.actor_id, message.in_order, message.max_pending
        )

    def _packed(self, arguments: say.Arguments) -> Packed:
        if not (arguments.dependencies or arguments.nested):
            return arguments.data, [], []
        held = self._held
        dependencies = [(place, entry_of(held[each])) for place, each in arguments.dependencies]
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
        binding, task_id = self._held[call.binding], self._chosen_id(call.number)
        with self._lock:
            binding.check_room()
            refs, stream = self._calls.submit(binding, self._packed(call.arguments), task_id)
            if stream is not None:
                self._held[task_id], self.streams[task_id] = refs[0], (stream, 0)
                self._follow(task_id)
                return
            for ref in refs:
                entry = entry_of(ref)
                self._held[entry.id] = ref
                self._announce(entry)

    def _follow(self, task_id: ids.ObjectId) -> None:
        """Items stay in the stream until the client takes them, so backpressure holds."""
        if task_id not in self.streams:
            return
        stream, announced = self.streams[task_id]
        if stream.received > announced:
            self.streams[task_id] = stream, stream.received
            self._line.send(say.Yielded(task_id, stream.received))
            for index in range(announced + 1, stream.received + 1):
                self._announce(self._entries[ids.result_id(task_id, index)])
        if stream.task is None:
            self._announce(stream.completion)
        else:
            again = partial(self._follow, task_id)
            stream.watchers.append(partial(self._loop.call_soon, again))

    @handles(say.Take)
    def on_take(self, message: say.Take) -> None:
        stream, _ = self.streams[ids.task_of(message.id)]
        with self._lock:
            while stream.items and stream.items[0].id <= message.id:
                ref = self._calls.streams.take(stream)
                self._held[ref.binary()] = ref

    @handles(say.Abandon)
    def on_abandon(self, message: say.Abandon) -> None:
        with self._lock:
            if message.task_id in self.streams:
                stream, _ = self.streams.pop(message.task_id)
                self._announce(stream.completion)  # the client may still hold that
                self._calls.streams.abandon(stream)

    @handles(say.CreateActor)
    def on_create_actor(self, message: say.CreateActor) -> None:
        spec, code, packed = message.spec, self._held[message.code], self._packed(message.arguments)

        def create() -> ActorRow | None:
            made = self._calls.launch_actor(spec, code, message.in_order, packed)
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
