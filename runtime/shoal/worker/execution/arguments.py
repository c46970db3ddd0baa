"""Turning a call's bytes into a function and its arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from shoal.model.ids import ObjectId, object_of_key
from shoal.model.specs import ALL_ARGUMENTS, Dependency
from shoal.model.values import Stored, Value
from shoal.store.outcomes import Failure, Miss
from shoal.worker.execution.inbox import Inbox, Target
from shoal.worker.interrupts import uninterrupted

if TYPE_CHECKING:
    from shoal.worker.core import Core

_CACHED_FUNCTIONS = 1024


class ArgumentLost(Exception):
    def __init__(self, object_id: ObjectId) -> None:
        self.object_id = object_id


def load_function(core: Core, inbox: Inbox, target: Target) -> Callable[..., Any]:
    functions, code_id, code = inbox.functions, target.spec.code_id, target.code
    assert code is not None
    if (function := functions.get(code_id)) is None:
        object_id = object_of_key(code.key) if type(code) is Stored else b""
        (function,) = _load_values(core, [(object_id, code)])
        with core.poller.lock:
            if len(functions) >= _CACHED_FUNCTIONS:
                del functions[next(iter(functions))]
            functions[code_id] = function
    target.function = function
    return function


def load_arguments(
    core: Core, args: Value, dependencies: list[Dependency] | None, wait: bool = True
) -> tuple[Any, dict[str, Any]]:
    """Without `wait`, one that has to be rebuilt raises ArgumentLost."""
    values = _load_values(core, [each[1:] for each in dependencies], wait) if dependencies else []
    places = [each[0] for each in dependencies or ()]
    if places and places[0] == ALL_ARGUMENTS:
        packed, places, values = values[0], places[1:], values[1:]
    else:
        packed = core.objects.load(args)
    positional: Any
    keywords: Any
    positional, keywords = (packed, {}) if type(packed) is tuple else packed
    if places:
        positional = list(positional)
        for place, value in zip(places, values, strict=True):
            holder: Any = positional if type(place) is int else keywords
            holder[place] = value
    return positional, keywords


@uninterrupted
def _load_values(core: Core, values: list[tuple[ObjectId, Value]], wait: bool = True) -> list[Any]:
    """The caller holds these objects, so there is no need to borrow them unless one has moved."""
    objects = core.objects
    stored = [value for _, value in values if type(value) is Stored]
    if not stored:
        return [objects.load(value) for _, value in values]
    views: dict[int, memoryview | Failure] = {}
    with core.poller.lock:
        objects.sweep()
        fetch = core.store.fetch(stored, views.__setitem__)
    try:
        core.wait(lambda: len(views) == len(stored))
    finally:
        with core.poller.lock:
            fetch.cancel()
    loaded, in_order = [], map(views.pop, range(len(stored)))
    for object_id, value in values:
        view = next(in_order) if type(value) is Stored else None
        if isinstance(view, Failure):
            if view.miss is Miss.LOST and not wait:
                raise ArgumentLost(object_id)
            loaded.append(objects.get_one(objects.import_ref(object_id, None), None))
        else:
            loaded.append(objects.load(value, view))
    return loaded
