"""Python values as flat bytes.

A value with no out-of-band buffer is its pickle. Otherwise it is

    b"B" | number of buffers | pickle's size | each buffer's offset and size | pickle | buffers

with every buffer on a 64-byte boundary, so that arrays can be read in place.
"""

from __future__ import annotations

import marshal
import pickle
import struct
import sys
import threading
from collections.abc import Callable
from copyreg import dispatch_table
from functools import cached_property, lru_cache
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

# By its public path: cloudpickle would copy an error's class if that module were not loaded, and
# `except` would then miss it.
from shoal.exceptions import RayTaskError
from shoal.model.errors import exception_state, rebuild_exception
from shoal.model.settings import KIB
from shoal.model.values import Inline
from shoal.worker.classes import mend_reduction
from shoal.worker.interrupts import interruptible
from shoal.worker.plain_arrays import PlainArrays
from shoal.worker.writable import Container, reduce_array

# Plain pickle is safe for exactly these. It would take a class of `__main__` by name.
PLAIN_TYPES = frozenset({type(None), bool, int, float, str, bytes})
PICKLE_MARK = 0x80

_HEADER = struct.Struct("<cxxxIQ")
_SPAN = struct.Struct("<QQ")
_ALIGNMENT = 64
_CACHED = type(lru_cache(abs))
_MARSHAL_WITHOUT_SHARING = 2  # the same code always gives the same bytes
# A reference to a value this small carries it, and is no longer counted.
CARRIED_BYTES = KIB
_HINT_BUDGET_BYTES = 128 * KIB
_ARRAY_MODULES = ("numpy", "pyarrow.lib", "torch", "torch.storage")
_CONTAINERS = ("pandas.", "scipy.sparse.")
_INSTALLED_PACKAGES = ("numpy", "pandas")
_LONGEST_FLAT = 64
_KNOWN_HEADS = 256

# For each class that has a serializer registered, what stands in for its `__reduce__`.
custom_reducers: dict[type, Callable[[Any], Any]] = {}

_arrays: PlainArrays | None = None  # once one has been met
# By layout: all that comes before a lone array's own bytes, and the pickle within that.
_heads: dict[object, tuple[bytes, list[bytes]]] = {}
_by_name: dict[int, object] = {}  # functions and classes that cloudpickle has left to pickle


class _ThreadState(threading.local):
    collector: Serialized | None = None


_state = _ThreadState()


def collector() -> Serialized | None:
    """The value that this thread is serializing, if any."""
    return _state.collector


class Serialized:
    __slots__ = ("chunks", "write", "buffers", "refs", "parts", "size_bytes", "_hint_bytes")

    def __init__(self) -> None:
        self.chunks: list[Any] = []
        self.write = self.chunks.append  # large bytes arrive here without a copy
        self.buffers: list[pickle.PickleBuffer] = []
        self.refs: list[Any] = []  # the ObjectRefs inside it
        self.parts: list[tuple[int, bytes | memoryview]] = []
        self.size_bytes = 0
        self._hint_bytes = 0

    def add(self, ref: object, hint: Any) -> Any:
        """Note a reference inside the value. Returns the hint that it is to carry."""
        if type(hint) is not bytes:
            self.refs.append(ref)
        elif len(hint) > CARRIED_BYTES:
            self.refs.append(ref)
            self._hint_bytes += len(hint)
            if self._hint_bytes > _HINT_BUDGET_BYTES:
                return None
        return hint

    def lay_out(self) -> None:
        views = [buffer.raw() for buffer in self.buffers]
        start = offset = _HEADER.size + _SPAN.size * len(views) if views else 0
        for chunk in self.chunks:
            self.parts.append((offset, chunk))
            offset += memoryview(chunk).nbytes
        if views:
            header = [_HEADER.pack(b"B", len(views), offset - start)]
            for view in views:
                offset += -offset % _ALIGNMENT
                header.append(_SPAN.pack(offset, view.nbytes))
                self.parts.append((offset, view))
                offset += view.nbytes
            self.parts.insert(0, (0, b"".join(header)))
        self.size_bytes = offset

    def to_bytes(self) -> bytes:
        if not self.buffers:
            return b"".join(self.chunks)
        pieces: list[bytes | memoryview] = []
        end = 0
        for offset, part in self.parts:
            pieces += bytes(offset - end), part
            end = offset + len(part)
        return b"".join(pieces)

    def to_inline(self) -> bytes | Inline:
        return Inline(self.to_bytes(), self.ref_ids()) if self.refs else self.to_bytes()

    def ref_ids(self) -> list[bytes]:
        return [ref.binary() for ref in self.refs]


def reduce_code(code: CodeType) -> tuple[Any, ...]:
    """cloudpickle drops the file's name, which tracebacks need."""
    try:
        return marshal.loads, (marshal.dumps(code, _MARSHAL_WITHOUT_SHARING),)
    except ValueError:  # since Python 3.14 a constant may be a slice, which it lacks
        return marshal.loads, (marshal.dumps(code),)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    _container: Container | None = None

    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)
        if custom_reducers and cls in custom_reducers:
            return custom_reducers[cls](obj)
        if id(obj) in _by_name:
            return NotImplemented
        if cls is CodeType:
            return reduce_code(obj)
        if cls is _CACHED and (
            obj.__module__ == "__main__" or "<locals>" in getattr(obj, "__qualname__", "")
        ):
            return _cache, (obj.__wrapped__, obj.cache_parameters())  # pickle takes it by name
        if cls is cached_property:  # before Python 3.12 it holds a lock
            return cls, (obj.func,), {name: v for name, v in vars(obj).items() if name != "lock"}
        if isinstance(obj, BaseException) and _needs_rebuilding(cls):
            return rebuild_exception, (cls, *exception_state(obj))
        library = _library_of(getattr(cls, "__module__", None))
        if library and cls not in dispatch_table:
            if (reduction := self._reduce_arrays(obj, library)) is not NotImplemented:
                return reduction
        if cls is not FunctionType and not issubclass(cls, type):
            return NotImplemented
        if (reduction := super().reducer_override(obj)) is not NotImplemented:
            return reduction if cls is FunctionType else mend_reduction(obj, reduction)
        if str(getattr(obj, "__module__", "")).partition(".")[0] in _INSTALLED_PACKAGES:
            _by_name[id(obj)] = obj
        return NotImplemented

    def _reduce_arrays(self, obj: Any, library: str) -> Any:
        if library == "torch":
            from shoal.worker.tensors import reduce_torch

            return reduce_torch(obj)
        if library == "pyarrow":
            from shoal.worker.arrow import reduce_arrow

            return reduce_arrow(obj)
        inside = self._container is not None and self._container.is_open
        if library == "numpy":
            if type(obj) is (arrays := _plain_arrays()).ndarray:
                return reduce_array(obj, arrays.reduce(obj)) if inside else arrays.reduce(obj)
            if type(obj) in arrays.scalar_types:
                return arrays.reducers[type(obj)](obj)
        elif not inside and hasattr(type(obj), "ndim"):
            self._container = Container()
            return self._container.reduce(obj)
        return NotImplemented


class _OverriddenPickler(_Pickler):
    reduce: Callable[[Any], Any]

    def reducer_override(self, obj: Any) -> Any:
        reduction = self.reduce(obj)
        return super().reducer_override(obj) if reduction is NotImplemented else reduction


@lru_cache(1024)
def _library_of(module: str | None) -> str | None:
    """For the modules whose classes hold memory that has to arrive writable, or be trimmed."""
    if module in _ARRAY_MODULES or f"{module}.".startswith(_CONTAINERS):
        return str(module).partition(".")[0]
    return None


def _plain_arrays() -> PlainArrays:
    global _arrays
    if _arrays is None:
        _arrays = PlainArrays(sys.modules["numpy"])
    return _arrays


def _cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _needs_rebuilding(cls: type[BaseException]) -> bool:
    """Pickle calls an exception's class with its `args`, which a constructor need not accept."""
    written_in_python = {
        name for base in cls.__mro__ if base.__module__ != "builtins" for name in vars(base)
    }
    return (
        not issubclass(cls, RayTaskError)
        and not written_in_python.isdisjoint({"__init__", "__new__"})
        and written_in_python.isdisjoint({"__reduce__", "__reduce_ex__", "__getstate__"})
    )


def serialize(value: object, reduce: Callable[[Any], Any] | None = None) -> Serialized:
    """The result may share memory with `value`, so use it before that can change.

    `reduce` is asked first, as pickle's `reducer_override` is.
    """
    serialized = Serialized()
    if _arrays is not None and reduce is None and _serialize_flat(value, _arrays, serialized):
        return serialized
    outer, _state.collector = _state.collector, serialized
    try:
        if reduce is None:
            _Pickler(serialized, 5, serialized.buffers.append).dump(value)
        else:
            pickler = _OverriddenPickler(serialized, 5, serialized.buffers.append)
            pickler.reduce = reduce
            pickler.dump(value)
    finally:
        _state.collector = outer
    serialized.lay_out()
    return serialized


def _serialize_flat(value: Any, arrays: PlainArrays, serialized: Serialized) -> bool:
    """A plain array, or a tuple of those and of numbers, needs none of `_Pickler`'s care."""
    kind, layout = type(value), None
    if kind is arrays.ndarray:
        if (layout := arrays.layout_of(value)) is None:
            return False
    elif kind is tuple and len(value) <= _LONGEST_FLAT:
        for item in value:
            if (kind := type(item)) not in PLAIN_TYPES and kind not in arrays.scalar_types:
                if kind is not arrays.ndarray or arrays.layout_of(item) is None:
                    return False
    elif kind not in arrays.scalar_types:
        return False
    for kind in arrays.reducers:
        if kind in dispatch_table or kind in custom_reducers:
            return False
    if (known := _heads.get(layout)) is not None:
        head, serialized.chunks = known
        serialized.buffers.append(buffer := pickle.PickleBuffer(value))
        serialized.parts += (0, head), (len(head), buffer.raw())
        serialized.size_bytes = len(head) + value.nbytes
        return True
    pickler = pickle.Pickler(serialized, 5, buffer_callback=serialized.buffers.append)
    pickler.dispatch_table = arrays.reducers
    pickler.dump(value)
    serialized.lay_out()
    if layout is not None:
        if len(_heads) >= _KNOWN_HEADS:
            _heads.clear()
        *before, (start, _) = serialized.parts
        head = b"".join([part for _, part in before]).ljust(start, b"\0")
        _heads[layout] = head, serialized.chunks
    return True


@interruptible
def deserialize(data: bytes | memoryview) -> Any:
    """Buffers are read-only views of `data`."""
    if data[0] == PICKLE_MARK:
        return pickle.loads(data)
    view = memoryview(data)
    _, count, pickle_bytes = _HEADER.unpack_from(view)
    start = _HEADER.size + _SPAN.size * count
    buffers = []
    for offset, size in _SPAN.iter_unpack(view[_HEADER.size : start]):
        buffers.append(view[offset : offset + size])
    return pickle.loads(view[start : start + pickle_bytes], buffers=buffers)
