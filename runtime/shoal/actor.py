"""A class whose instances are actors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, Protocol, TypeVar, overload

import cloudpickle
from msgspec.structs import replace

from shoal.actor_handle import ActorHandle, ActorMethod, Interface, MethodInfo
from shoal.call_spec import Signature, is_generator, parameters_of
from shoal.calling.options import ACTOR_OPTIONS, METHOD_OPTIONS, check_options, without_none
from shoal.calling.placement import place
from shoal.lifecycle import connected
from shoal.model.errors import ActorAlreadyExistsError
from shoal.model.ids import ACTOR_INDEX
from shoal.model.specs import SYSTEM_GROUP, ActorSpec
from shoal.remote_function import Exported
from shoal.wire.frames import encode
from shoal.wire.messages.head import ActorRow, FindActor
from shoal.worker.backend import Submit
from shoal.worker.object_ref import ObjectRef
from shoal.worker.session import session

__all__ = [
    "ActorClass",
    "ActorHandle",
    "ActorMethod",
    "ActorProxy",
    "exit_actor",
    "method",
    "typed",
]

T = TypeVar("T")
P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)
ActorProxy = ActorHandle
F = TypeVar("F", bound=Callable[..., Any])

_METHOD_OPTIONS = "__shoal_method_options__"
_BUILT_IN_METHODS = ("__ray_call__", "__ray_ready__", "__ray_terminate__")
_ASYNC_CONCURRENCY = 1000


class TypedMethod(Protocol[P, R_co]):
    """What a type checker sees of a method under `@shoal.method`."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def remote(self, *args: Any, **kwargs: Any) -> ObjectRef[R_co]: ...

    def options(self, **options: Any) -> TypedMethod[P, R_co]: ...


class _MethodDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]], /
    ) -> TypedMethod[P, T]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[Any, P], T], /) -> TypedMethod[P, T]: ...


def typed(handle: ActorHandle[T]) -> T:
    """The same handle, typed as its class: an editor then knows what its `@method`s return."""
    return handle  # type: ignore[return-value]


@overload
def method(
    function: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]], /
) -> TypedMethod[P, T]: ...
@overload
def method(function: Callable[Concatenate[Any, P], T], /) -> TypedMethod[P, T]: ...
@overload
def method(**options: Any) -> _MethodDecorator: ...
def method(*function: Any, **options: Any) -> Any:
    """Options for one method of an actor: `@shoal.method(num_returns=2)`."""
    checked = without_none(check_options(options, METHOD_OPTIONS, "actor methods"))

    def annotate(function: F) -> F:
        setattr(getattr(function, "__func__", function), _METHOD_OPTIONS, checked)
        return function

    return annotate(*function) if function else annotate


def exit_actor() -> None:
    """End the actor that calls this. It is not restarted."""
    backend = session.backend
    if backend is None or backend.execution.exit_actor is None:
        raise TypeError("exit_actor() can be called only inside an actor.")
    backend.execution.exit_actor()


class _Description:
    """What is read from a class once, however many actors are made of it."""

    def __init__(self, cls: type) -> None:
        self.methods = {name: MethodInfo() for name in _BUILT_IN_METHODS}
        self.groups: set[str] = set()
        self.is_async = False
        for name in dir(cls):
            declared = inspect.getattr_static(cls, name, None)
            if declared is vars(object).get(name) or isinstance(declared, property):
                continue
            function = getattr(cls, name, None)
            if inspect.isroutine(function) and name not in ("__init__", "__class_getitem__"):
                is_bound = isinstance(declared, staticmethod) or inspect.ismethod(function)
                self._add(name, function, takes_self=not is_bound)
        constructor = cls.__init__  # type: ignore[misc]
        self.is_async |= inspect.iscoroutinefunction(constructor)
        takes_nothing = constructor is object.__init__ and cls.__new__ is object.__new__  # type: ignore[comparison-overlap]
        parameters = [] if takes_nothing else parameters_of(constructor, skip_first=True)
        self.signature = Signature(cls.__name__, parameters)

    def _add(self, name: str, function: Any, takes_self: bool) -> None:
        options = getattr(function, _METHOD_OPTIONS, None)
        if options and "concurrency_group" in options:
            self.groups.add(options["concurrency_group"])
        self.is_async |= inspect.iscoroutinefunction(function)
        self.is_async |= inspect.isasyncgenfunction(function)
        self.methods[name] = MethodInfo(
            parameters_of(function, takes_self),
            is_generator(function) or is_generator(inspect.unwrap(function)),
            cloudpickle.dumps(options) if options else b"",
        )


class ActorClass(Generic[T]):
    def __init__(self, cls: type[T], options: dict[str, Any]) -> None:
        self.__name__ = cls.__name__
        self.__doc__ = cls.__doc__
        self.__module__ = cls.__module__
        self.__ray_actor_class__ = cls
        self._exported = Exported(cls, f"the actor class {cls.__name__}")
        self._default_options = check_options(options, ACTOR_OPTIONS, "actors")
        self._described: list[_Description] = []  # shared with copies that differ in options

    def __mro_entries__(self, _bases: object) -> NoReturn:
        raise TypeError(
            f"{self.__name__} is an actor class, which cannot be subclassed. Subclass the plain "
            "class, and decorate the subclass with remote."
        )

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"An actor cannot be made directly. Use {self.__name__}.remote() instead.")

    def __getattr__(self, name: str) -> Any:
        """Constants, static methods and nested classes are those of the plain class."""
        if name.startswith("__") or "__ray_actor_class__" not in vars(self):
            raise AttributeError(name)
        return getattr(self.__ray_actor_class__, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self.__ray_actor_class__)})

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_described": []}

    def __repr__(self) -> str:
        return f"ActorClass({self.__name__})"

    def options(self, **options: Any) -> ActorClass[T]:
        """The same class, with these options over its own."""
        checked = check_options(options, ACTOR_OPTIONS, "actors")
        other: ActorClass[T] = object.__new__(type(self))
        vars(other).update(vars(self), _default_options=self._default_options | checked)
        return other

    def bind(self, /, *args: Any, **kwargs: Any) -> Any:
        """A node of a graph: see `shoal.dag`."""
        from shoal.bound_calls.call_nodes import ClassNode

        return ClassNode(self, args, kwargs)

    def _remote(self, args: Any = None, kwargs: Any = None, **options: Any) -> ActorHandle[T]:
        return self.options(**options).remote(*(args or ()), **(kwargs or {}))

    def remote(self, /, *args: Any, **kwargs: Any) -> ActorHandle[T]:
        """Start an actor, and return a handle to it at once."""
        if not self._described:
            self._described.append(_Description(self.__ray_actor_class__))
        description, options = self._described[0], without_none(self._default_options)
        description.signature.check(args, kwargs)
        backend = connected()
        if backend.job.detaches_actors:
            options = {"lifetime": "detached", **options}
        name, namespace = options.get("name", ""), options.get("namespace", backend.job.namespace)
        reuse = options.get("get_if_exists", False)
        if reuse and not name:
            raise ValueError("get_if_exists needs a name.")
        # An actor that has moved runs its constructor again, and those that it named still live.
        reuse = reuse or bool(name and backend.execution.is_moving_in)
        made = backend.ask(FindActor(name, namespace), ActorRow | None) if reuse else None
        if made is None:
            spec, in_order = self._spec(description, options, name, namespace)
            code = self._exported.code(backend, spec.scope.edition, inline=True)
            create: Submit = partial(backend.calls.create_actor, spec, code, in_order)
            if session.tracing is not None:
                create = session.tracing.submitting(create, f"{self.__name__}.__init__", spec.id)
            made = create(args, kwargs)
        if not isinstance(made, ActorRow):
            handle: ActorHandle[T] = ActorHandle(spec.id, spec.interface, made)
            if not name:
                backend.execution.note_made(spec.id, handle if made is None else made)
            return handle
        if not reuse:
            raise ActorAlreadyExistsError(
                f"The name {name} is already taken in the namespace {namespace}. Use another, or "
                "get that actor with shoal.get_actor, or pass get_if_exists=True."
            )
        return ActorHandle(made.spec.id, made.spec.interface, None)

    def _spec(
        self, description: _Description, options: dict[str, Any], name: str, namespace: str
    ) -> tuple[ActorSpec, bool]:
        backend = connected()
        assert session.scope is not None
        groups = {group: int(size) for group, size in options.get("concurrency_groups", {}).items()}
        if unknown := description.groups - {*groups, SYSTEM_GROUP}:
            raise ValueError(
                f"A method of {self.__name__} is in the concurrency_group {unknown.pop()!r}, which "
                "concurrency_groups does not name."
            )
        concurrency = options.get(
            "max_concurrency", _ASYNC_CONCURRENCY if description.is_async else 1
        )
        concurrent = description.is_async or concurrency > 1
        in_order = not options.get("allow_out_of_order_execution", concurrent)
        if in_order and concurrent:
            raise ValueError("allow_out_of_order_execution cannot be False for a concurrent actor.")
        # As in Ray: an actor that asks for nothing holds nothing, and any other holds a CPU.
        asks = any(key in options for key in ("num_cpus", "num_gpus", "accelerator_type"))
        asks = asks or bool(options.get("resources"))
        demand, scope = place(self.__ray_actor_class__, options, int(asks), session.scope, backend)
        interface = Interface(
            self.__name__,
            description.methods,
            in_order,
            int(options.get("max_task_retries", 0)),
            int(options.get("max_pending_calls", -1)),
            options.get("enable_task_events", True),
            options.get("_labels", {}),
        )
        cls, movable = self.__ray_actor_class__, options.get("movable")
        if movable and demand.only_node is not None:
            raise ValueError("movable cannot be True for an actor that is tied to one node.")
        spec = ActorSpec(
            backend.new_id(ACTOR_INDEX),
            backend.job.id,
            self.__name__,
            self._exported.code(backend, scope.edition, inline=True).id,
            encode(interface),
            replace(demand, needs_cpu_node=not asks and demand.node_id is None),
            scope,
            name,
            namespace,
            options.get("lifetime") == "detached",
            int(options.get("max_restarts", 0)),
            int(concurrency),
            groups,
            description.is_async,
            hasattr(cls, "__shoal_shows_restarts__"),
            None if movable is None else bool(movable),
            getattr(cls, "__shoal_movable__", None),
        )
        return session.adapt_actor(cls, spec), in_order
