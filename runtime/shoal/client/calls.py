"""`.remote()` in a client: pack the arguments, choose the ids and queue the call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shoal.client import messages as say
from shoal.client.conversation import Conversation
from shoal.client.objects import ClientObjects
from shoal.client.reference_table import Hold, ReferenceTable
from shoal.client.streams import ClientStreams
from shoal.model.ids import ObjectId
from shoal.model.resources import Demand
from shoal.model.specs import STREAMING, ActorSpec, TaskSpec
from shoal.model.values import Inline
from shoal.wire.messages.head import ActorRow
from shoal.worker.backend import Code, Submit
from shoal.worker.generator import returned
from shoal.worker.object_ref import ObjectRef, new_ref
from shoal.worker.packing import Packed, pack, pack_code, pack_for_actor
from shoal.worker.reading import check_own


class ClientCalls:
    def __init__(
        self,
        conversation: Conversation,
        references: ReferenceTable,
        objects: ClientObjects,
        protocol: int,
    ) -> None:
        self._protocol = protocol
        self._conversation = conversation
        self._references = references
        self._objects = objects
        self._streams = ClientStreams(conversation, references, objects)

    def export(self, target: object, name: str, inline: bool = False) -> Code:
        code = pack_code(self._objects, target, name, inline)
        hold = Hold(self._references)
        if code.inline is None:
            message = say.DefineCode(hold.id, code.id, b"", stored=code.refs[0].binary())
        else:
            message = say.DefineCode(hold.id, code.id, code.inline.data, code.inline.refs)
        self._conversation.tell(message)
        return Code(code.id, b"", hold)

    def bind_task(self, spec: TaskSpec, code: Code) -> Submit:
        self._check_understood(spec.demand)
        binding = Hold(self._references)
        self._conversation.tell(say.BindTask(binding.id, spec, _id_of(code)))
        return self._bind(binding, spec, may_refuse=False)

    def bind_method(
        self, spec: TaskSpec, actor_id: ObjectId, in_order: bool, max_pending: int
    ) -> Submit:
        binding = Hold(self._references)
        self._conversation.tell(say.BindMethod(binding.id, spec, actor_id, in_order, max_pending))
        return self._bind(binding, spec, may_refuse=max_pending >= 0)

    def _bind(self, binding: Hold, spec: TaskSpec, may_refuse: bool) -> Submit:
        conversation, references, objects = self._conversation, self._references, self._objects
        add, pack_id, owner = references.add, references.pack_id, references.process_id
        name, num_returns, streams = spec.name, spec.num_returns, self._streams

        def submit(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            packed = pack(objects, name, args, kwargs)  # holds references until the call is queued
            arguments, number = _as_message(packed), references.next_number()
            result: Any
            if num_returns == 1:
                result = new_ref(add(pack_id(number, 0, owner)), objects)
            else:
                indices = range(num_returns if num_returns >= 0 else 1)
                entries = [add(pack_id(number, index, owner)) for index in indices]
                stream = streams.start(entries[0]) if num_returns == STREAMING else None
                result = returned([new_ref(each, objects) for each in entries], stream, streams)
            if may_refuse:
                conversation.ask(lambda request: say.Call(binding.id, number, arguments, request))
            else:
                conversation.tell(say.Call(binding.id, number, arguments))
            return result

        return submit

    def create_actor(
        self,
        spec: ActorSpec,
        code: Code,
        in_order: bool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> ObjectRef[Any] | ActorRow | None:
        self._check_understood(spec.demand)
        if spec.movable is not None and self._protocol < say.MOVABLE_SINCE_PROTOCOL:
            raise ValueError("The cluster's release of Shoal is too old for movable.")
        packed = pack_for_actor(self._objects, spec, args, kwargs)
        entry = self._references.add(spec.id, unwatched=True)
        handle = new_ref(entry, self._objects)
        fields = spec, _id_of(code), in_order, _as_message(packed)
        if spec.name:
            self._references.sweep()
        if not (spec.name or spec.detached):
            self._conversation.tell(say.CreateActor(0, *fields))
        elif holder := self._conversation.ask(say.CreateActor, *fields, kind=ActorRow | None):
            return holder  # type: ignore[no-any-return]
        return None if spec.detached else handle

    def _check_understood(self, demand: Demand) -> None:
        if demand.fallbacks and self._protocol < say.FALLBACKS_SINCE_PROTOCOL:
            raise ValueError("The cluster's release of Shoal is too old for fallback_strategy.")

    def follow_actor(self, actor_id: ObjectId, in_order: bool) -> Callable[[], str | None]:
        return lambda: None  # only its session hears of actors

    def kill_actor(self, actor_id: ObjectId, restart: bool) -> None:
        self._conversation.ask(say.Kill, actor_id, bool(restart))

    def cancel(self, ref: ObjectRef[Any], force: bool, recursive: bool) -> None:
        check_own(self._objects, [ref])
        if force:  # refused for an actor's call
            self._conversation.ask(say.Cancel, ref.binary(), True, bool(recursive))
        else:
            self._conversation.tell(say.Cancel(0, ref.binary(), False, bool(recursive)))


def _as_message(packed: Packed) -> say.Arguments:
    value, dependencies, refs = packed
    if not refs and type(value) is bytes:
        return say.Arguments(value)
    places = [(place, entry.id) for place, entry in dependencies]
    if isinstance(value, Inline):
        return say.Arguments(value.data, places, value.refs)
    return say.Arguments(value, places)


def _id_of(code: Code) -> ObjectId:
    assert isinstance(code.captured, Hold)
    return code.captured.id
