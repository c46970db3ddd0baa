"""The functions that programs call most."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from time import monotonic
from typing import Any, Protocol, TypeVar, overload

from shoal.actor import ActorClass, ActorHandle
from shoal.actor_handle import is_known_dead, put_for
from shoal.calling.options import check_count, check_name
from shoal.lifecycle import connected
from shoal.remote_function import RemoteFunction
from shoal.wire.messages.head import ActorRow, FindActor
from shoal.worker.generator import ObjectRefGenerator
from shoal.worker.object_ref import ObjectRef
from shoal.worker.session import session

T = TypeVar("T")
W = TypeVar("W", bound="ObjectRef[Any] | ObjectRefGenerator[Any]")

_WAITABLE = (ObjectRef, ObjectRefGenerator)
_ONLY_REFS = {ObjectRef}


class _Decorator(Protocol):
    @overload
    def __call__(self, target: type[T], /) -> ActorClass[T]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, target: Callable[..., T], /) -> RemoteFunction[T]: ...


@overload
def remote(target: type[T], /) -> ActorClass[T]: ...  # type: ignore[overload-overlap]
@overload
def remote(target: Callable[..., T], /) -> RemoteFunction[T]: ...
@overload
def remote(*, num_returns: int | str, **options: Any) -> Callable[[Any], Any]: ...
@overload
def remote(**options: Any) -> _Decorator: ...
def remote(*targets: Any, **options: Any) -> Any:
    """Make a function run as a task, or a class's instances run as actors."""

    def decorate(target: Any) -> Any:
        if isinstance(target, (RemoteFunction, ActorClass)):
            raise TypeError(f"{target!r} is remote already. Use .options() to change it.")
        if isinstance(target, type):
            return ActorClass(target, options)
        if not callable(target):
            raise TypeError(f"remote takes a function or a class, not {type(target).__name__}.")
        return RemoteFunction(target, options)

    if len(targets) > 1:
        raise TypeError("remote takes one function or class, and its options by keyword.")
    return decorate(targets[0]) if targets else decorate


def put(value: T, *, copies: int = 1, _owner: ActorHandle[Any] | None = None) -> ObjectRef[T]:
    """Keep a value in the cluster for as long as a reference to it exists, and its owner lives.

    The owner is this process, or the actor `_owner`, for which this waits if it has not started.

    With `copies`, that many nodes keep it, and this waits until they have it. What a task or an
    actor puts so is owned by the job's driver, unless `_owner` is given or the code is detached.
    """
    if type(value) is ObjectRef:
        raise TypeError("An ObjectRef cannot be put. Wrap it in a list if that is what you want.")
    if type(copies) is not int or copies != 1:
        if isinstance(copies, bool):
            raise TypeError(f"copies must be a number of nodes, not {copies}.")
        check_count(1, "copies", copies)
    backend = session.backend or connected()
    if _owner is not None:
        if not isinstance(_owner, ActorHandle):
            raise TypeError(f"_owner must be an actor's handle, not {type(_owner).__name__}.")
        ref = put_for(_owner, value)
    elif copies == 1:
        return backend.objects.put(value)
    else:
        ref = backend.put_to_keep(value)
    wanted = max(int(copies), backend.membership.settings.irreplaceable_object_copies)
    if wanted > 1 and 0 < (kept := backend.keep_copies(ref, wanted)) < copies:
        warnings.warn(
            f"put was asked for copies={copies}, but only {kept} of the cluster's nodes can keep "
            "the value now. The rest are made when nodes join, or have room.",
            stacklevel=2,
        )
    return ref


@overload
def get(object_refs: ObjectRef[T], *, timeout: float | None = None) -> T: ...
@overload
def get(object_refs: list[ObjectRef[T]], *, timeout: float | None = None) -> list[T]: ...
@overload
def get(object_refs: Any, *, timeout: float | None = None) -> Any: ...
def get(object_refs: Any, *, timeout: float | None = None) -> Any:
    """Wait for a value, or a list of them. A task's exception is raised here."""
    objects = (session.backend or connected()).objects
    if timeout is not None:
        # Below zero is what `deadline - now` gives when the time is up, but -1 means no limit.
        timeout = None if timeout == -1 else max(_check_timeout(timeout), 0.0)
    if type(object_refs) is ObjectRef:
        return objects.get_one(object_refs, timeout)
    if isinstance(object_refs, list):
        if set(map(type, object_refs)) <= _ONLY_REFS:
            return objects.get(object_refs, timeout)
        deadline = None if timeout is None else monotonic() + timeout
        return [
            _get_other(each, deadline and max(deadline - monotonic(), 0.0), in_list=True)
            for each in object_refs
        ]
    return _get_other(object_refs, timeout, in_list=False)


def _get_other(item: Any, timeout: float | None, in_list: bool) -> Any:
    if isinstance(item, ObjectRef):
        return get(item, timeout=timeout)
    if hasattr(type(item), "__shoal_get__"):  # the result of a compiled graph
        return item.__shoal_get__(timeout)
    if in_list:
        raise TypeError(f"get takes a list of ObjectRefs, but the list holds {item!r:.80}.")
    if isinstance(item, ObjectRefGenerator):
        return item
    raise ValueError(f"get takes an ObjectRef or a list of them, not {type(item)}.")


def _check_timeout(timeout: Any) -> float:
    if isinstance(timeout, (str, bytes)) or not hasattr(timeout, "__float__"):
        raise TypeError(f"timeout must be a number of seconds or None, not {timeout!r}.")
    if timeout != timeout:
        raise ValueError("timeout must be a number of seconds or None, not NaN.")
    return float(timeout)


def wait(
    ray_waitables: list[W],
    *,
    num_returns: int = 1,
    timeout: float | None = None,
    fetch_local: bool = True,
) -> tuple[list[W], list[W]]:
    """Wait until `num_returns` are ready. Returns those, and the rest, each in the given order."""
    objects = (session.backend or connected()).objects
    if not isinstance(ray_waitables, list):
        raise TypeError(f"wait takes a list of ObjectRefs, not {type(ray_waitables)}.")
    if timeout is not None and (timeout := _check_timeout(timeout)) < 0:
        raise ValueError(f"timeout must be 0 or more, not {timeout}.")
    for kind in set(map(type, ray_waitables)):
        if not issubclass(kind, _WAITABLE):
            raise TypeError(f"wait takes a list of ObjectRefs, but the list holds a {kind}.")
    if not ray_waitables:
        return [], []
    if len(set(ray_waitables)) != len(ray_waitables):
        raise ValueError("wait takes a list of unique references, but one is there twice.")
    if not 0 < num_returns <= len(ray_waitables):
        raise ValueError(f"num_returns must be 1 to {len(ray_waitables)}, not {num_returns}.")
    positions = objects.wait(ray_waitables, num_returns, timeout, fetch_local)
    rest: list[W] = []
    start = 0
    for position in positions:
        rest += ray_waitables[start:position]
        start = position + 1
    rest += ray_waitables[start:]
    return [ray_waitables[position] for position in positions], rest


def cancel(
    ray_waitable: ObjectRef[Any] | ObjectRefGenerator[Any],
    *,
    force: bool = False,
    recursive: bool = True,
) -> None:
    """Stop a task. A running one gets KeyboardInterrupt, or with `force` its worker is killed."""
    if isinstance(ray_waitable, ObjectRefGenerator):
        ray_waitable = ray_waitable.completed()
    if not isinstance(ray_waitable, ObjectRef):
        raise TypeError(
            f"cancel takes an ObjectRef, not {type(ray_waitable)}. For actors, use kill."
        )
    connected().calls.cancel(ray_waitable, force, recursive)


def kill(actor: ActorHandle[Any], *, no_restart: bool = True) -> None:
    """End an actor at once. Its unfinished calls fail."""
    if not isinstance(actor, ActorHandle):
        raise ValueError(f"kill takes an actor, not {type(actor)}. For tasks, use cancel.")
    connected().calls.kill_actor(actor._actor_id.binary(), not no_restart)


# By name and namespace: see `Session.keeps_found`.
_kept: dict[tuple[str, str], ActorHandle[Any]] = {}


def get_actor(name: str, namespace: str | None = None) -> ActorHandle[Any]:
    """Look up a named actor. This handle does not keep it alive."""
    check_name("name", name)
    if namespace is not None:
        check_name("namespace", namespace)
    backend = connected()
    namespace = namespace or backend.job.namespace
    if (kept := _kept.get((name, namespace))) is not None and not is_known_dead(kept):
        return kept
    if (row := backend.ask(FindActor(name, namespace), ActorRow | None)) is None:
        raise ValueError(
            f"Failed to look up actor with name {name!r} in the namespace {namespace!r}: it was "
            "never made, or it has died, or it is in another namespace."
        )
    handle: ActorHandle[Any] = ActorHandle(row.spec.id, row.spec.interface, None)
    if session.keeps_found(name):
        _kept[name, namespace] = handle
    return handle
