"""Turning a call's bytes into a function and its arguments."""

from __future__ import annotations

from collections.abc import Callable
from threading import RLock
from typing import Any, cast

from shoal.model.ids import ObjectId, object_of_key
from shoal.model.specs import ALL_ARGUMENTS, Dependency
from shoal.model.values import Stored, Value
from shoal.store.client import StoreClient
from shoal.store.outcomes import Failure, Miss
from shoal.worker.execution.inbox import Inbox, Target
from shoal.worker.interrupts import uninterrupted
from shoal.worker.objects import Objects
from shoal.worker.waiting import Waiter

_CACHED_FUNCTIONS = 1024


class ArgumentLost(Exception):
    def __init__(self, object_id: ObjectId) -> None:
        self.object_id = object_id


class Arguments:
    def __init__(
        self, lock: RLock, waiter: Waiter, objects: Objects, store: StoreClient, inbox: Inbox
    ) -> None:
        self._lock = lock
        self._wait = waiter.wait
        self._objects = objects
        self._store = store
        self._functions = inbox.functions

    def load_function(self, target: Target) -> Callable[..., Any]:
        functions, code_id, code = self._functions, target.spec.code_id, target.code
        assert code is not None
        if (function := functions.get(code_id)) is None:
            object_id = object_of_key(code.key) if type(code) is Stored else b""
            (function,) = self._load_values([(object_id, code)])
            with self._lock:
                if len(functions) >= _CACHED_FUNCTIONS:
                    del functions[next(iter(functions))]
                functions[code_id] = function
        if target.spec.traced:
            from shoal.worker.tracing.starting import traced

            function = traced(function)
        target.function = function
        return function

    def load_class(self, code: bytes) -> Any:
        return self._objects.load(code)

    def load(
        self, args: Value, dependencies: list[Dependency] | None, wait: bool = True
    ) -> tuple[Any, dict[str, Any]]:
        """Without `wait`, one that has to be rebuilt raises ArgumentLost."""
        values = (
            self._load_values([each[1:] for each in dependencies], wait) if dependencies else []
        )
        places = [each[0] for each in dependencies or ()]
        if places and places[0] == ALL_ARGUMENTS:
            packed, places, values = values[0], places[1:], values[1:]
        else:
            packed = self._objects.load(args)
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
    def _load_values(self, values: list[tuple[ObjectId, Value]], wait: bool = True) -> list[Any]:
        """The caller holds these objects, so none need be borrowed unless it has moved."""
        objects = self._objects
        stored = [value for _, value in values if type(value) is Stored]
        if not stored:
            return [objects.load(value) for _, value in values]
        with self._lock:
            objects.sweep()
            views: list[memoryview | Failure | None] = list(map(self._store.read, stored))
        if not all(views):
            self._fetch_the_rest(stored, views)
        views.reverse()
        loaded = []
        for object_id, value in values:
            view = views.pop() if type(value) is Stored else None
            if isinstance(view, Failure):
                if view.miss is Miss.LOST and not wait:
                    raise ArgumentLost(object_id)
                loaded.append(objects.get_one(objects.import_ref(object_id, None), None))
            else:
                loaded.append(objects.load(value, view))
        return loaded

    def _fetch_the_rest(
        self, stored: list[Stored], views: list[memoryview | Failure | None]
    ) -> None:
        missing = [index for index, view in enumerate(views) if view is None]

        def on_result(position: int, view: memoryview | Failure) -> None:
            views[missing[position]] = view

        with self._lock:
            fetch = self._store.fetch([stored[index] for index in missing], on_result)
        try:
            self._wait(lambda: not fetch.unanswered)
        finally:
            with self._lock:
                fetch.cancel()

    def when_rebuilt(self, object_id: ObjectId, callback: Callable[[Value], object]) -> None:
        """For one that raised ArgumentLost. The callback has the lock."""
        ref = self._objects.import_ref(object_id, None)
        self._objects.when_ready(ref, lambda _load: callback(cast("Value", ref._entry.value)))
