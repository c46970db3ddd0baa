"""`.remote()` in a client: serialize the arguments, choose the ids and queue the call."""

from __future__ import annotations

from pickle import dumps
from typing import Any

from shoal.client import messages as say
from shoal.client.conversation import Conversation
from shoal.client.generator import Generators
from shoal.client.objects import ClientObjects
from shoal.client.reference_table import Hold, ReferenceTable
from shoal.model.ids import ObjectId
from shoal.model.settings import (
    MAX_ACTOR_BYTES,
    MAX_INLINE_ARGS_BYTES,
    MAX_INLINE_CODE_BYTES,
    MAX_REFERENCE_ARGUMENTS,
)
from shoal.model.specs import ALL_ARGUMENTS, STREAMING, ActorSpec, TaskSpec
from shoal.wire.messages.head import ActorRow
from shoal.worker.backend import Code, Submit
from shoal.worker.calls import serialize_code, serialize_for, too_many_references
from shoal.worker.object_ref import ObjectRef
from shoal.worker.serialization import PLAIN_TYPES

_are_plain = PLAIN_TYPES.issuperset


class ClientCalls:
    def __init__(
        self, conversation: Conversation, references: ReferenceTable, objects: ClientObjects
    ) -> None:
        self._conversation = conversation
        self._references = references
        self._objects = objects
        self._generators = Generators(conversation, references, objects)

    def export(self, target: object, name: str, inline: bool = False) -> Code:
        serialized, code_id = serialize_code(target, name, inline)
        hold = Hold(self._references)
        message = say.DefineCode(hold.id, code_id, b"")
        if inline or serialized.size_bytes <= MAX_INLINE_CODE_BYTES:
            message.data, message.nested = serialized.to_bytes(), serialized.ref_ids()
        else:
            stored = self._objects.put_serialized(serialized, 0)
            message.stored = stored.binary()
        self._conversation.tell(message)
        return Code(code_id, b"", hold)

    def bind_task(self, spec: TaskSpec, code: Code) -> Submit:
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

        def submit(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            arguments, _held = self._pack(spec.name, args, kwargs, MAX_INLINE_ARGS_BYTES)
            number = references.next_number()
            result: Any
            if spec.num_returns == STREAMING:
                result = self._generators.start(add(pack_id(number, 0, owner)))
            elif spec.num_returns == 1 or spec.num_returns < 0:
                result = ObjectRef(add(pack_id(number, 0, owner)), objects)
            else:
                entries = [add(pack_id(number, index, owner)) for index in range(spec.num_returns)]
                result = [ObjectRef(entry, objects) for entry in entries] or None
            if may_refuse:
                conversation.ask(lambda request: say.Call(binding.id, number, arguments, request))
            else:
                conversation.tell(say.Call(binding.id, number, arguments))
            return result

        return submit

    def _pack(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], inline_bytes: int
    ) -> tuple[say.Arguments, object]:
        """Also returns what must be kept until the call has been queued."""
        if not kwargs and _are_plain(map(type, args)):
            if sum(len(arg) for arg in args if type(arg) in (bytes, str)) <= inline_bytes:
                if len(data := dumps(args, 5)) <= inline_bytes:
                    return say.Arguments(data), None
        places: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        places = [(place, arg) for place, arg in places if type(arg) is ObjectRef]
        if len(places) > MAX_REFERENCE_ARGUMENTS:
            raise too_many_references(name, len(places))
        if places:
            self._objects.check_own([ref for _, ref in places])
            args = tuple([None if type(arg) is ObjectRef else arg for arg in args])
            kwargs = {key: None if type(arg) is ObjectRef else arg for key, arg in kwargs.items()}
        dependencies = [(place, ref.binary()) for place, ref in places]
        serialized = serialize_for([args, kwargs] if kwargs else args, f"the arguments of {name}")
        if serialized.size_bytes <= inline_bytes:
            arguments = say.Arguments(serialized.to_bytes(), dependencies, serialized.ref_ids())
            return arguments, serialized.refs
        stored = self._objects.put_serialized(serialized, 0)
        return say.Arguments(b"", [(ALL_ARGUMENTS, stored.binary()), *dependencies]), stored

    def create_actor(
        self,
        spec: ActorSpec,
        code: Code,
        in_order: bool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> ObjectRef[Any] | ActorRow | None:
        inline_bytes = MAX_ACTOR_BYTES if spec.outlives_its_arguments else MAX_INLINE_ARGS_BYTES
        arguments, _held = self._pack(spec.class_name, args, kwargs, inline_bytes)
        entry = self._references.add(spec.id, unwatched=True)
        handle: ObjectRef[Any] = ObjectRef(entry, self._objects)
        fields = spec, _id_of(code), in_order, arguments
        if not (spec.name or spec.detached):
            self._conversation.tell(say.CreateActor(0, *fields))
        elif holder := self._conversation.ask(say.CreateActor, *fields, kind=ActorRow | None):
            return holder  # type: ignore[no-any-return]
        return None if spec.detached else handle

    def kill_actor(self, actor_id: ObjectId, restart: bool) -> None:
        self._conversation.ask(say.Kill, actor_id, bool(restart))

    def cancel(self, ref: ObjectRef[Any], force: bool, recursive: bool) -> None:
        self._objects.check_own([ref])
        if force:  # refused for an actor's call
            self._conversation.ask(say.Cancel, ref.binary(), True, bool(recursive))
        else:
            self._conversation.tell(say.Cancel(0, ref.binary(), False, bool(recursive)))


def _id_of(code: Code) -> ObjectId:
    assert isinstance(code.captured, Hold)
    return code.captured.id
