"""The pickle of a moving actor's state: its `__getstate__`, or else its attributes.

It is loaded into an instance that its constructor has filled. So it only names what the new process
has of its own: the instance, the classes that came with the actor's, and `live_attributes.py`.
"""

from __future__ import annotations

import copyreg
import io
import pickle
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

from shoal.worker.classes import Classes
from shoal.worker.execution import live_attributes as live
from shoal.worker.execution.live_attributes import Identity, Live, Place
from shoal.worker.execution.state_views import Views
from shoal.worker.serialization import Serialized, serialize

_ADVICE = "Leave it out with __getstate__, and the constructor will make it anew."


class Surroundings(NamedTuple):
    instance: Any
    classes: Classes
    lives: dict[Place, Live]


_surroundings: ContextVar[Surroundings] = ContextVar("surroundings")


def has_own(instance: object, name: str) -> bool:
    return getattr(type(instance), name, None) is not getattr(object, name, None)


def _split(state: Any) -> tuple[Any, Any]:
    """Into the attributes of its `__dict__` and of its slots."""
    attributes, slots = state if type(state) is tuple and len(state) == 2 else (state, None)
    return attributes or {}, slots or {}


def _attributes_in(state: Any) -> dict[str, Any]:
    return {k: v for part in _split(state) if isinstance(part, dict) for k, v in part.items()}


def live_in(instance: object) -> list[Live]:
    """None if the class sees to its state itself."""
    if has_own(instance, "__setstate__"):
        return []
    return live.find_live(_attributes_in(object.__getstate__(instance)))


class Parts(NamedTuple):
    state: Any
    items: list[Any] | None  # of a subclass of `list` or `set`
    pairs: dict[Any, Any] | None  # of one of `dict`

    @classmethod
    def of(cls, instance: Any) -> Parts:
        make, _, state, items, pairs = (*instance.__reduce_ex__(5), None, None, None)[:5]
        if isinstance(instance, set) and not has_own(instance, "__getstate__"):
            return cls(state, list(set.__iter__(instance)), None)  # they are in the arguments
        if make not in (copyreg.__newobj__, copyreg.__newobj_ex__) and state is None:  # type: ignore[attr-defined]
            raise TypeError("its __reduce__ gives no state. Give it __getstate__ and __setstate__.")
        return cls(state, items and list(items), pairs and dict(pairs))

    def attributes(self) -> dict[str, Any]:
        return _attributes_in(self.state) if type(self.state) in (dict, tuple) else {}


def serialize_state(
    instance: object, parts: Parts, classes: Classes, items_of: Callable[[Live], list[Any]]
) -> Serialized:
    attributes = parts.attributes()
    lives = [] if has_own(instance, "__setstate__") else live.find_live(attributes)
    named: dict[int, Any] = {id(cls): (own_class, (key,)) for key, cls in classes.items()}
    named[id(instance)] = own_instance, ()
    for each in lives:
        named[id(each.value)] = own_live, (each.place, each.identity, live.recipe_of(each))
    contents = [
        (each, items_of(each) if each.identity.kind == live.QUEUE else live.content_of(each))
        for each in lives
    ]

    views = Views()
    views.note([parts.state, *attributes.values()])

    def reduce(value: Any) -> Any:
        if type(value) is io.TextIOWrapper and value not in (sys.stdout, sys.stderr):
            if value.closed or value.writable():  # cloudpickle would make a `StringIO` of it
                raise TypeError("cannot pickle a file that is closed, or open for writing")
        return named.get(id(value)) or views.reduce(value)

    try:
        return serialize((parts, contents), reduce)
    except Exception as error:
        for name, value in [*attributes.items(), *((e.place[0], c) for e, c in contents)]:
            try:
                serialize(value, reduce)
            except Exception:
                why = str(error).rstrip(".")
                raise TypeError(f"its attribute {name!r}: {why}. {_ADVICE}") from None
        raise


def load_state(data: bytes, buffers: Iterable[memoryview], surroundings: Surroundings) -> None:
    token = _surroundings.set(surroundings)
    try:
        parts, contents = pickle.loads(data, buffers=buffers)
    finally:
        _surroundings.reset(token)
    _apply(surroundings.instance, *parts)
    for each, content in contents:  # last, as it wakes the constructor's threads
        live.refill(each, content)


def _apply(instance: Any, state: Any, items: Any, pairs: Any) -> None:
    if items is not None and isinstance(instance, set):
        set.clear(instance)
        set.update(instance, items)
    elif items is not None:
        instance.clear()
        instance.extend(items)
    if pairs is not None:
        instance.clear()
        instance.update(pairs)
    if has_own(instance, "__setstate__"):
        if state is not None:
            instance.__setstate__(state)
        return
    (attributes, slots), own = _split(state), getattr(instance, "__dict__", {})
    own.update(attributes)  # first, since a thread that the constructor began may be reading them
    for name, value in slots.items():
        object.__setattr__(instance, name, value)
    if not has_own(instance, "__getstate__"):
        for name in own.keys() - attributes.keys():
            del own[name]
        for name in _split(object.__getstate__(instance))[1].keys() - slots.keys():
            object.__delattr__(instance, name)


# The steps that the pickle takes as it is loaded


def own_instance() -> object:
    return _surroundings.get().instance


def own_class(key: tuple[str, str]) -> type:
    return _surroundings.get().classes[key]


def own_live(place: Place, identity: Identity, recipe: Any) -> Any:
    return live.renew(_surroundings.get().lives, place, identity, recipe)
