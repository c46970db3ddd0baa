"""Arguments of a call that has to wait its turn, kept as they were when it was made."""

from __future__ import annotations

import operator
import pickle
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from shoal.worker.object_ref import ObjectRef
from shoal.worker.packing import serialize_for

_SHARED_FROM_BYTES = 4096


class Snapshot:
    """Whoever it is sent to receives the value itself."""

    def __init__(self, value: object) -> None:
        serialized = serialize_for(value, "the arguments of a call")
        self._refs = serialized.refs
        self._chunks = [_keep(bytes(chunk)) for chunk in serialized.chunks]
        self._buffers = [_keep(bytes(buffer.raw())) for buffer in serialized.buffers]

    def __reduce__(self) -> tuple[Any, ...]:
        buffers = [pickle.PickleBuffer(each.data) for each in self._buffers]
        return _restore, (self._refs, [each.data for each in self._chunks], buffers)


def snapshot_arguments(
    args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Stand-ins to give to `.remote()`. References stay, so that the task waits for them."""
    given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
    values = {key: each for key, each in given.items() if type(each) is not ObjectRef}
    whole = Snapshot(values)
    given.update({key: _Item(whole, key) for key in values})
    return [given[index] for index in range(len(args))], {name: given[name] for name in kwargs}


class _Item:
    def __init__(self, whole: Snapshot, key: int | str) -> None:
        self._place = whole, key

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, self._place


class _Piece:
    __slots__ = ("data", "__weakref__")

    def __init__(self, data: bytes) -> None:
        self.data = data


_pieces: weakref.WeakValueDictionary[bytes, _Piece] = weakref.WeakValueDictionary()


def _keep(data: bytes) -> _Piece:
    """A large value that many waiting calls are given is kept once."""
    piece = _Piece(data)
    return piece if len(data) < _SHARED_FROM_BYTES else _pieces.setdefault(data, piece)


def _restore(_refs: object, chunks: list[bytes], buffers: list[Any]) -> Any:
    """The references come along in the open, where they are counted."""
    return pickle.loads(b"".join(chunks), buffers=buffers)
