"""A reference to a value that may not exist yet."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Generator
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from shoal.model import ids
from shoal.worker import serialization
from shoal.worker.ownership.records import Entry
from shoal.worker.reading import NO_OBJECT
from shoal.worker.session import session

if TYPE_CHECKING:
    import asyncio
    import concurrent.futures

    from shoal.worker.backend import Objects

T_co = TypeVar("T_co", covariant=True)


class ObjectRef(Generic[T_co]):
    """A process has one of these for each object, so they compare and hash by identity."""

    __slots__ = ("_entry", "_objects", "__weakref__")

    _entry: Any
    _objects: Objects

    def __new__(cls, binary: bytes) -> ObjectRef[T_co]:
        """The reference whose `binary()` this is. Those bytes have not kept its object alive."""
        if not isinstance(binary, bytes):
            raise TypeError(f"ObjectRef takes bytes, not {type(binary).__name__}.")
        if ids.is_object_id(binary):
            return load_ref(binary, None)
        if binary in (b"", b"\xff" * ids.RANDOM_ID_BYTES):
            return _NIL
        if len(binary) != ids.RANDOM_ID_BYTES:
            raise ValueError(f"These {len(binary)} bytes are not the id of an ObjectRef.")
        return _made_up.setdefault(binary, _to_no_object(binary))

    @staticmethod
    def from_binary(binary: bytes) -> ObjectRef[Any]:
        return ObjectRef(binary)

    @staticmethod
    def from_hex(text: str) -> ObjectRef[Any]:
        return ObjectRef(bytes.fromhex(text))

    @staticmethod
    def from_random() -> ObjectRef[Any]:
        """A reference unlike any other, to no object."""
        return ObjectRef(os.urandom(ids.RANDOM_ID_BYTES))

    def __del__(self) -> None:
        try:
            self._objects.drop(self._entry)
        except AttributeError:  # it refers to no object, or was interrupted as it was made
            pass

    def binary(self) -> bytes:
        self._entry.ref = weakref.ref(self)  # so that these bytes lead back to this very one
        return self._entry.id  # type: ignore[no-any-return]

    def hex(self) -> str:
        return self.binary().hex()

    def task_id(self) -> ids.TaskID:
        return ids.TaskID(ids.task_of(self.binary()))

    @staticmethod
    def nil() -> ObjectRef[Any]:
        """The reference to no object."""
        return _NIL

    def is_nil(self) -> bool:
        return self is _NIL

    def __repr__(self) -> str:
        return f"ObjectRef({self.hex()})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._objects is None:
            return ObjectRef, (self.binary(),)
        collector = serialization.collector()
        hint = self._objects.export_ref(self, collector is not None)
        if collector is not None:
            hint = collector.add(self, hint)
        return load_ref, (self.binary(), hint)

    def __copy__(self) -> ObjectRef[T_co]:
        return self

    def __deepcopy__(self, _memo: object) -> ObjectRef[T_co]:
        return self

    def future(self) -> concurrent.futures.Future[T_co]:
        from shoal.worker.futures import as_concurrent_future

        self._check_is_real()
        return as_concurrent_future(partial(self._objects.when_ready, self))

    def as_future(self) -> asyncio.Future[T_co]:
        from shoal.worker.futures import as_asyncio_future

        self._check_is_real()
        return as_asyncio_future(partial(self._objects.when_ready, self))

    def _check_is_real(self) -> None:
        if self._objects is None:
            raise ValueError(NO_OBJECT)

    def __await__(self) -> Generator[Any, None, T_co]:
        return self.as_future().__await__()

    def _on_completed(self, callback: Callable[[Any], object]) -> ObjectRef[T_co]:
        """Call back with the value, or with the exception in its place. Not after `shutdown`."""

        def on_done(done: concurrent.futures.Future[T_co]) -> None:
            if (backend := session.backend) is not None and backend.objects is self._objects:
                callback(done.exception() or done.result())

        self.future().add_done_callback(on_done)
        return self

    def _on_ready(self, callback: Callable[[None], object]) -> Callable[[], None]:
        """Call back with None once it has a value, which is not fetched. Returns what cancels."""
        return self._objects.when_made(self, partial(callback, None))

    async def _ready(self) -> ObjectRef[T_co]:
        """Itself, once it has a value, which is not fetched."""
        from shoal.worker.futures import as_asyncio_future

        when_made = partial(self._objects.when_made, self)
        await as_asyncio_future(lambda settle: when_made(lambda: settle(lambda: None)))
        return self


_allocate = object.__new__


def new_ref(entry: Any, objects: Objects) -> ObjectRef[Any]:
    """It takes over one of the entry's counts."""
    ref: ObjectRef[Any] = _allocate(ObjectRef)
    ref._entry = entry
    ref._objects = objects
    return ref


def _to_no_object(binary: bytes) -> ObjectRef[Any]:
    return new_ref(Entry(binary), None)  # type: ignore[arg-type]


_NIL = _to_no_object(b"")
_made_up: weakref.WeakValueDictionary[bytes, ObjectRef[Any]] = weakref.WeakValueDictionary()


def load_ref(object_id: bytes, hint: Any) -> ObjectRef[Any]:
    if session.backend is None:
        raise RuntimeError("An ObjectRef cannot be unpickled, or made, before shoal.init().")
    return session.backend.objects.import_ref(object_id, hint)
