"""Handles to actors, and their methods."""

from __future__ import annotations

import functools
import pickle
from typing import Any, Generic, NoReturn, TypeVar

from msgspec import Struct, msgpack
from msgspec.structs import replace

from shoal.call_spec import Parameters, Signature, result_fields
from shoal.calling.options import METHOD_OPTIONS, check_options, without_none
from shoal.lifecycle import connected
from shoal.model.ids import ActorID
from shoal.model.specs import TaskSpec
from shoal.remote_function import UNBOUND
from shoal.wire.messages.head import ALIVE, DEAD, RESTARTING
from shoal.worker.backend import Backend, Submit
from shoal.worker.object_ref import ObjectRef
from shoal.worker.session import session

T = TypeVar("T")
_STATE_NUMBERS: dict[str | None, int] = {ALIVE: 2, RESTARTING: 3, DEAD: 4}


class MethodInfo(Struct, array_like=True):
    parameters: Parameters = None
    is_generator: bool = False
    options: bytes = b""  # pickled, since they may name exception classes


class Interface(Struct, array_like=True):
    """All that a handle knows of its actor. The head keeps it, so only add fields at the end."""

    class_name: str
    methods: dict[str, MethodInfo]
    in_order: bool
    max_task_retries: int
    max_pending_calls: int
    record: bool
    labels: dict[str, str] = {}  # its calls have them too


@functools.lru_cache(256)
def _decode(interface: bytes) -> Interface:
    return msgpack.decode(interface, type=Interface)


class ActorHandle(Generic[T]):
    def __init__(self, actor_id: bytes, interface: bytes, ref: ObjectRef[Any] | None) -> None:
        """`ref` is what keeps the actor alive. A handle that was looked up by name has none."""
        self._actor_id = self._ray_actor_id = ActorID(actor_id)
        self._parts = actor_id, interface, ref

    def __getattr__(self, name: str) -> ActorMethod:
        if name == "_parts":
            raise AttributeError(name)
        interface = _decode(self._parts[1])
        if name not in interface.methods:
            raise AttributeError(f"The actor class {interface.class_name} has no method {name!r}.")
        method = vars(self)[name] = ActorMethod(self._parts, name, {})
        return method

    def _get_local_state(self) -> int | None:
        """Ray's number for what this process has last heard of it. None until it has started."""
        if (read := vars(self).get("_read_state")) is None:
            actor_id, in_order = self._parts[0], _decode(self._parts[1]).in_order
            read = vars(self)["_read_state"] = connected().calls.follow_actor(actor_id, in_order)
        return _STATE_NUMBERS.get(read())

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_decode(self._parts[1]).methods]

    def __reduce__(self) -> tuple[Any, ...]:
        return ActorHandle, self._parts

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActorHandle) and self._actor_id == other._actor_id

    def __hash__(self) -> int:
        return hash(self._actor_id)

    def __repr__(self) -> str:
        return f"Actor({_decode(self._parts[1]).class_name}, {self._actor_id.hex()})"


def _parts_of(handle: ActorHandle[Any]) -> tuple[bytes, bytes, ObjectRef[Any] | None]:
    return handle._parts  # noqa: SLF001 (a handle's plain names are its actor's methods)


def uncounted(handle: ActorHandle[T]) -> ActorHandle[T]:
    """The same actor, by a handle that does not keep it alive."""
    actor_id, interface, _ = _parts_of(handle)
    return ActorHandle(actor_id, interface, None)


def is_known_dead(handle: ActorHandle[Any]) -> bool:
    """By what this process has heard. It never waits."""
    return handle._get_local_state() == _STATE_NUMBERS[DEAD]  # noqa: SLF001


def put_for(handle: ActorHandle[Any], value: T) -> ObjectRef[T]:
    actor_id, interface, _ = _parts_of(handle)
    return connected().put_for(value, actor_id, _decode(interface).in_order)


def with_methods(handle: ActorHandle[T], *names: str) -> ActorHandle[T]:
    """The same actor, with methods that its class has gained since the handle was made."""
    actor_id, data, ref = _parts_of(handle)
    interface = _decode(data)
    if all(name in interface.methods for name in names):
        return handle
    methods = dict.fromkeys(names, MethodInfo()) | interface.methods
    return ActorHandle(actor_id, msgpack.encode(replace(interface, methods=methods)), ref)


class ActorMethod:
    """It holds the handle's parts and not the handle: a cycle would keep the actor alive."""

    def __init__(
        self, parts: tuple[bytes, bytes, ObjectRef[Any] | None], name: str, options: dict[str, Any]
    ) -> None:
        self._parts = parts
        self._method_name = name
        self._options = options
        self._interface = _decode(parts[1])
        self.name = f"{self._interface.class_name}.{name}"
        self._signature = Signature(self.name, self._interface.methods[name].parameters)
        self._backend: Backend = UNBOUND
        self._submit: Submit = UNBOUND

    @property
    def actor(self) -> ActorHandle[Any]:
        return ActorHandle(*self._parts)

    @property
    def is_generator(self) -> bool:
        return self._interface.methods[self._method_name].is_generator

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"An actor's method cannot be called directly. Use {self._method_name}.remote()."
        )

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the method, and return a reference to its result at once."""
        if kwargs or len(args) not in self._signature.counts:
            self._signature.check(args, kwargs)
        if self._backend is not session.backend:
            self._bind()
        return self._submit(args, kwargs)

    def options(self, **options: Any) -> ActorMethod:
        checked = check_options(options, METHOD_OPTIONS, "actor methods")
        return ActorMethod(self._parts, self._method_name, self._options | without_none(checked))

    def bind(self, /, *args: Any, **kwargs: Any) -> Any:
        """A node of a graph: see `shoal.dag`."""
        from shoal.bound_calls.call_nodes import ClassMethodNode

        self._signature.check(args, kwargs)
        return ClassMethodNode(self, args, kwargs)

    def _remote(self, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        return self.options(**options).remote(*(args or ()), **(kwargs or {}))

    def all_options(self) -> dict[str, Any]:
        declared = self._interface.methods[self._method_name].options
        return {**(pickle.loads(declared) if declared else {}), **self._options}

    def _bind(self) -> None:
        backend, interface = connected(), self._interface
        info = interface.methods[self._method_name]
        options = {"enable_task_events": interface.record, **self.all_options()}
        if interface.labels:
            options["_labels"] = interface.labels | options.get("_labels", {})
        tracing = session.tracing
        spec = TaskSpec(
            options.get("name") or self.name,
            self._method_name,
            max_retries=int(options.get("max_task_retries", interface.max_task_retries)),
            concurrency_group=options.get("concurrency_group", ""),
            traced=tracing is not None,
            **result_fields(options, info.is_generator),
        )
        submit = backend.calls.bind_method(
            spec, self._parts[0], interface.in_order, interface.max_pending_calls
        )
        self._submit = tracing.submitting(submit, spec.name, self._parts[0]) if tracing else submit
        self._backend = backend

    def __reduce__(self) -> tuple[Any, ...]:
        return ActorMethod, (self._parts, self._method_name, self._options)
