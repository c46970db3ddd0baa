"""What a generator task returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from shoal.model.values import Failed
from shoal.worker.item_stream import ItemStream
from shoal.worker.object_ref import ObjectRef, load_ref

T = TypeVar("T")


class Streams(Protocol):
    """What a connection does for its generators. Each method takes one of its `ItemStream`s."""

    @property
    def lock(self) -> Any: ...

    def take(self, stream: Any) -> ObjectRef[Any]:
        """With the lock. The first of its items."""

    def peek(self, stream: Any, position: int) -> ObjectRef[Any]:
        """With the lock. One of the items that are not taken, though it may be yet to come."""

    def wait(self, stream: Any, timeout_s: float | None) -> bool:
        """Until it is ready."""

    def watch(self, stream: Any, wake: Callable[[], object]) -> Callable[[], object]:
        """Wakes when next it is ready, or all ends. Returns what ends the watch."""

    def abandon(self, stream: Any) -> None:
        """Its generator is being finalized. This must take no lock."""


class ObjectRefGenerator(Generic[T]):
    """Yields a reference for each value as it is made. An error is the last one's value."""

    def __init__(
        self, stream: ItemStream[Any, Any], completed: ObjectRef[None], streams: Streams
    ) -> None:
        self._stream = stream
        self._streams = streams
        self._lock = streams.lock
        self._objects = completed._objects
        self._completed = completed
        self._error_given = False

    def __del__(self) -> None:
        self._streams.abandon(self._stream)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "An ObjectRefGenerator cannot be passed to another process. Pass the references "
            "that it yields."
        )

    @property
    def _entry(self) -> Any:
        """What `wait` looks at."""
        return self._stream.items[0] if self._stream.items else self._stream.completion

    def completed(self) -> ObjectRef[None]:
        """Ready when the task has ended, and holds its error if it failed."""
        return self._completed

    def next_ready(self) -> bool:
        with self._lock:
            return self._stream.is_ready() and not self.is_finished()

    def is_finished(self) -> bool:
        return self._stream_exhausted() and not self._error_due()

    def _error_due(self) -> bool:
        return type(self._stream.completion.value) is Failed and not self._error_given

    def _take(self) -> ObjectRef[T] | None:
        with self._lock:
            stream = self._stream
            if stream.items:
                return self._streams.take(stream)
            if stream.task is None and self._error_due():
                self._error_given = True
                return self._completed  # type: ignore[return-value]
            return None

    def __iter__(self) -> ObjectRefGenerator[T]:
        return self

    def __next__(self) -> ObjectRef[T]:
        while (ref := self._take()) is None:
            if self.is_finished():
                raise StopIteration
            self._streams.wait(self._stream, None)
        return ref

    # Ray Data polls its tasks with these three.

    @property
    def _generator_ref(self) -> ObjectRef[None]:
        return self._completed

    def _stream_exhausted(self) -> bool:
        """The task has ended, and all that it yielded is taken. Its error may yet be due."""
        return self._stream.task is None and not self._stream.items

    def _next_sync(self, timeout_s: float | None = None) -> ObjectRef[T]:
        """As `next`, but gives the nil reference when the time is up."""
        if timeout_s is None or timeout_s < 0:
            return next(self)
        if self._stream.is_ready() or (timeout_s and self._streams.wait(self._stream, timeout_s)):
            return next(self)
        return ObjectRef.nil()

    # Ray Serve passes a response on before it is made, with these two.

    def _get_next_ref_n(self, count: int) -> list[ObjectRef[T]]:
        """References to the next items, at once. They stay in the stream."""
        with self._lock:
            return [self._streams.peek(self._stream, position) for position in range(count)]

    def _consume_next_ref_n(self, count: int) -> None:
        """Takes that many items, which must be ready, out of the stream."""
        for _ in range(count):
            self._take()

    def __aiter__(self) -> ObjectRefGenerator[T]:
        return self

    async def __anext__(self) -> ObjectRef[T]:
        import asyncio

        from shoal.worker.futures import call_on_loop

        while (ref := self._take()) is None:
            if self.is_finished():
                raise StopAsyncIteration
            arrived = asyncio.Event()
            wake = partial(call_on_loop, asyncio.get_running_loop(), arrived.set)
            stop_watching = self._streams.watch(self._stream, wake)
            try:
                if not self._stream.is_ready():  # or it came before the watch began
                    await arrived.wait()
            finally:
                stop_watching()
        return ref


def returned(
    refs: list[ObjectRef[Any]], stream: ItemStream[Any, Any] | None, streams: Streams
) -> Any:
    """What `.remote()` gives: a generator, one reference, a list of them, or None."""
    if stream is not None:
        return ObjectRefGenerator(stream, refs[0], streams)
    return refs[0] if len(refs) == 1 else refs or None


class DynamicObjectRefGenerator:
    """The value of a task with `num_returns="dynamic"`."""

    def __init__(self, ids: list[bytes]) -> None:
        self._refs = [load_ref(object_id, None) for object_id in ids]

    def __iter__(self) -> Iterator[ObjectRef[Any]]:
        return iter(self._refs)

    def __len__(self) -> int:
        return len(self._refs)
