"""A reference to a value that may not exist yet."""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from shoal.model import ids
from shoal.worker import serialization
from shoal.worker.ownership.records import Entry
from shoal.worker.session import session

if TYPE_CHECKING:
    import asyncio
    import concurrent.futures

    from shoal.worker.backend import Objects

T_co = TypeVar("T_co", covariant=True)


class ObjectRef(Generic[T_co]):
    """A process has one of these for each object, so they compare and hash by identity."""

    __slots__ = ("_entry", "_objects", "__weakref__")

    def __init__(self, entry: Any, objects: Objects) -> None:
        self._entry = entry
        self._objects = objects

    def __del__(self) -> None:
        try:
            self._objects.drop(self._entry)
        except AttributeError:  # it is nil, or was interrupted as it was made
            pass

    def binary(self) -> bytes:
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
        if self is _NIL:
            return ObjectRef.nil, ()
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

        return as_concurrent_future(partial(self._objects.when_ready, self))

    def as_future(self) -> asyncio.Future[T_co]:
        from shoal.worker.futures import as_asyncio_future

        return as_asyncio_future(partial(self._objects.when_ready, self))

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


_NIL: ObjectRef[Any] = ObjectRef(Entry(b""), None)  # type: ignore[arg-type]


def load_ref(object_id: bytes, hint: Any) -> ObjectRef[Any]:
    if session.backend is None:
        raise RuntimeError("An ObjectRef cannot be unpickled before shoal.init().")
    return session.backend.objects.import_ref(object_id, hint)
