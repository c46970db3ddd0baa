"""What a generator task returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from shoal.model.values import Failed
from shoal.worker.lending import lend_cpu_meanwhile
from shoal.worker.object_ref import ObjectRef, load_ref
from shoal.worker.ownership.records import Entry

if TYPE_CHECKING:
    from shoal.worker.backend import Objects
    from shoal.worker.core import Core
    from shoal.worker.ownership.streams import Stream

T = TypeVar("T")
_NOT_READY = Entry(b"")


class ObjectRefGenerator(Generic[T]):
    """Yields a reference for each value as it is made. An error is the last one's value."""

    def __init__(self, stream: Stream, core: Core) -> None:
        self._stream = stream
        self._core = core
        self._lock: Any = core.poller.lock
        self._objects: Objects = core.objects
        self._completed: ObjectRef[None] = ObjectRef(stream.completion, core.objects)
        self._error_given = False

    def __del__(self) -> None:
        core = self._core
        core.loop.call_from_thread(partial(core.owner.tasks.abandon, self._stream))

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "An ObjectRefGenerator cannot be passed to another process. Pass the references "
            "that it yields."
        )

    @property
    def _entry(self) -> Entry:
        """What `wait` looks at."""
        stream = self._stream
        if stream.items:
            return stream.items[0]
        return stream.completion if stream.task is None else _NOT_READY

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
                return self._pop()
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
            self._block(None)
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
        if self._stream.is_ready() or (timeout_s and self._block(timeout_s)):
            return next(self)
        return ObjectRef.nil()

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
            with self._lock:
                if self._stream.is_ready():
                    continue
                stop_watching = self._watch(wake)
            try:
                lend_cpu_meanwhile()
                await arrived.wait()
            finally:
                stop_watching()
        return ref

    # A client's generators do these three in their own way.

    def _pop(self) -> ObjectRef[T]:
        """With the lock."""
        ref: ObjectRef[T] = ObjectRef(self._stream.take(), self._objects)
        if self._core.loop.dirty:
            self._core.poller.tend()
        return ref

    def _block(self, timeout_s: float | None) -> bool:
        return self._core.block(self._stream.is_ready, timeout_s)

    def _watch(self, wake: Callable[[], object]) -> Callable[[], object]:
        """With the lock. Returns a function that ends the watch."""
        core = self._core
        core.check_running()
        self._stream.watchers.append(wake)
        core.awaited[wake] = lambda _load: wake()
        core.poller.attend()
        return partial(core.awaited.pop, wake, None)


class DynamicObjectRefGenerator:
    """The value of a task with `num_returns="dynamic"`."""

    def __init__(self, ids: list[bytes]) -> None:
        self._refs = [load_ref(object_id, None) for object_id in ids]

    def __iter__(self) -> Iterator[ObjectRef[Any]]:
        return iter(self._refs)

    def __len__(self) -> int:
        return len(self._refs)
