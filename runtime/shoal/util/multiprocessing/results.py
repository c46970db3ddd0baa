"""What a pool's `_async` and `imap` methods return."""

from __future__ import annotations

import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing import TimeoutError
from typing import Any

from shoal.util.multiprocessing.processes import Chunk, Failure, Processes

Callback = Callable[[Any], object] | None


class AsyncResult:
    """Ready once every chunk has finished and the callback has returned."""

    def __init__(
        self,
        chunk_count: int,
        single: bool,
        callbacks: tuple[Callback, Callback],
        defer: Callable[[Callable[[], None]], object],
    ) -> None:
        self._chunks: list[list[Any]] = [[]] * chunk_count
        self._missing = chunk_count
        self._single = single
        self._callbacks = callbacks
        self._defer = defer
        self._lock = threading.Lock()
        self._ready = threading.Event()
        self._value: Any = []
        self._failed = False
        if not chunk_count:
            self._ready.set()

    def set_chunk(self, number: int, outcomes: list[Any]) -> None:
        with self._lock:
            self._chunks[number] = outcomes
            self._missing -= 1
            if self._missing:
                return
        values = [outcome for chunk in self._chunks for outcome in chunk]
        failure = next((each for each in values if type(each) is Failure), None)
        self._failed, self._chunks = failure is not None, []
        self._value = failure.exception() if failure else values[0] if self._single else values
        if self._callbacks[self._failed] is None:
            self._ready.set()
        else:
            self._defer(self._call_back)

    def _call_back(self) -> None:
        callback = self._callbacks[self._failed]
        assert callback is not None
        try:
            callback(self._value)
        except Exception:
            traceback.print_exc()
        finally:
            self._ready.set()

    def wait(self, timeout: float | None = None) -> None:
        self._ready.wait(timeout)

    def ready(self) -> bool:
        return self._ready.is_set()

    def successful(self) -> bool:
        if not self.ready():
            raise ValueError(f"{self!r} not ready")
        return not self._failed

    def get(self, timeout: float | None = None) -> Any:
        if not self._ready.wait(timeout):
            raise TimeoutError
        if self._failed:
            raise self._value
        return self._value


class IMapIterator:
    """A thread reads the input, and stays at most `lead` chunks ahead of whoever takes results."""

    def __init__(
        self,
        processes: Processes,
        function: Callable[..., Any],
        chunks: Iterator[list[tuple[Any, ...]]],
        ordered: bool,
        lead: int,
    ) -> None:
        self._ordered = ordered
        self._lead: float = lead
        self._changed = threading.Condition()
        self._finished: dict[int, list[Any]] = {}  # by the order in which they are to be taken
        self._outcomes: deque[Any] = deque()  # of the chunk being taken
        self._submitted = self._arrived = self._taken = 0
        self._exhausted = False
        self._feeder = threading.Thread(
            target=self._feed, args=(processes, function, chunks), name="shoal-imap", daemon=True
        )
        self._feeder.start()

    def __iter__(self) -> IMapIterator:
        return self

    def next(self, timeout: float | None = None) -> Any:
        """A call that failed raises here, and the iteration can go on after it."""
        with self._changed:
            if not self._changed.wait_for(self._can_answer, timeout):
                raise TimeoutError
            if not self._outcomes:
                if self._taken not in self._finished:
                    raise StopIteration
                self._outcomes.extend(self._finished.pop(self._taken))
                self._taken += 1
                self._changed.notify_all()
            outcome = self._outcomes.popleft()
        if type(outcome) is Failure:
            if isinstance(error := outcome.exception(), StopIteration):  # it would end the loop
                raise RuntimeError("A call of the pool raised StopIteration.") from error
            raise error
        return outcome

    __next__ = next

    def _can_answer(self) -> bool:
        at_end = self._exhausted and self._taken == self._submitted
        return bool(self._outcomes) or self._taken in self._finished or at_end

    def _feed(
        self,
        processes: Processes,
        function: Callable[..., Any],
        chunks: Iterator[list[tuple[Any, ...]]],
    ) -> None:
        try:
            for arguments in chunks:
                processes.check_running()
                processes.submit(Chunk(function, arguments, self._next_receiver()))
                with self._changed:
                    self._changed.wait_for(lambda: self._submitted - self._taken < self._lead)
        except Exception as error:  # from the caller's iterable, or the pool has ended
            self._next_receiver()([Failure(error)])
        finally:
            with self._changed:
                self._exhausted = True
                self._changed.notify_all()

    def _next_receiver(self) -> Callable[[list[Any]], None]:
        with self._changed:
            self._submitted += 1
            return partial(self._set_chunk, self._submitted - 1)

    def _set_chunk(self, number: int, outcomes: list[Any]) -> None:
        with self._changed:
            self._finished[number if self._ordered else self._arrived] = outcomes
            self._arrived += 1
            self._changed.notify_all()

    def run_ahead(self) -> None:
        """Submit the rest of the input without waiting for results to be taken."""
        with self._changed:
            self._lead = float("inf")
            self._changed.notify_all()

    def wait_until_submitted(self) -> None:
        self._feeder.join()
