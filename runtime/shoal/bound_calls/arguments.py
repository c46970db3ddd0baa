"""A node's arguments, and the other nodes inside them at any depth."""

from __future__ import annotations

import io
import pickle
from collections.abc import Mapping
from typing import Any

import cloudpickle

from shoal.worker.object_ref import ObjectRef
from shoal.worker.serialization import PLAIN_TYPES, custom_reducers


class Placeholder:
    """What a graph replaces with a value when it runs."""


class Nested:
    """An argument that holds nodes, as a pickle with a gap for each."""

    def __init__(self, data: bytes, buffers: list[bytes], gaps: list[Any]) -> None:
        self._data = data
        self._buffers = buffers
        self.gaps = gaps

    def fill(self, results: Mapping[Any, Any]) -> Any:
        gaps = [results[gap] if isinstance(gap, Placeholder) else gap for gap in self.gaps]
        return _Filler(self._data, self._buffers, gaps).load()


class _Finder(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        self.file = io.BytesIO()
        self.buffers: list[pickle.PickleBuffer] = []
        self.gaps: list[Any] = []
        super().__init__(self.file, 5, self.buffers.append)

    def persistent_id(self, obj: object) -> int | None:
        # References are set aside too: pickling one here would pin its object for good.
        if isinstance(obj, (Placeholder, ObjectRef)) or type(obj) in custom_reducers:
            self.gaps.append(obj)
            return len(self.gaps) - 1
        return None


class _Filler(pickle.Unpickler):
    def __init__(self, data: bytes, buffers: list[bytes], gaps: list[Any]) -> None:
        super().__init__(io.BytesIO(data), buffers=buffers)
        self._gaps = gaps

    def persistent_load(self, index: int) -> Any:
        return self._gaps[index]


def capture(argument: Any) -> Any:
    """The argument itself, or a `Nested` if there are nodes inside it."""
    if type(argument) in PLAIN_TYPES or isinstance(argument, Placeholder):
        return argument
    finder = _Finder()
    finder.dump(argument)
    if not any(isinstance(gap, Placeholder) for gap in finder.gaps):
        return argument
    return Nested(
        finder.file.getvalue(), [bytes(each.raw()) for each in finder.buffers], finder.gaps
    )


def nodes_in(captured: Any) -> list[Any]:
    inside = captured.gaps if isinstance(captured, Nested) else [captured]
    return [each for each in inside if isinstance(each, Placeholder)]


def resolve(captured: Any, results: Mapping[Any, Any]) -> Any:
    if isinstance(captured, Nested):
        return captured.fill(results)
    return results[captured] if isinstance(captured, Placeholder) else captured
