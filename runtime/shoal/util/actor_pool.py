"""Sharing work among a fixed set of actors."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from shoal.api import get, wait
from shoal.worker.object_ref import ObjectRef

V = TypeVar("V")


@dataclass
class _Submission:
    actor: Any = None
    returned: Any = None  # a reference, or a list of them from a method with several returns
    error: Exception | None = None  # `fn` raised it when its turn came

    @property
    def ref(self) -> ObjectRef[Any]:
        return self.returned[0] if isinstance(self.returned, list) else self.returned  # type: ignore[no-any-return]

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return get(self.returned)


class ActorPool:
    """`fn(actor, value)` makes a call and returns its reference.

    An actor is busy from then until the result has been taken.
    """

    def __init__(self, actors: Iterable[Any]) -> None:
        self._idle_actors = list(actors)
        self._waiting: deque[tuple[Callable[[Any, Any], Any], Any]] = deque()
        self._started: OrderedDict[int, _Submission] = OrderedDict()
        self._started_count = 0
        self._overtaken: deque[_Submission] = deque()  # for the latest map, if another begins

    def map(self, fn: Callable[[Any, V], Any], values: Iterable[V]) -> Iterator[Any]:
        """The results, in the order of `values`. Those of an earlier map stay with that one."""
        self._submit_all(fn, values)
        return self._results(self.get_next, self._overtaken)

    def map_unordered(self, fn: Callable[[Any, V], Any], values: Iterable[V]) -> Iterator[Any]:
        """Like `map`, but as they finish, so that a slow call holds up no other actor."""
        self._submit_all(fn, values)
        return self._results(self.get_next_unordered, self._overtaken)

    def submit(self, fn: Callable[[Any, V], Any], value: V) -> None:
        """Make the call now if an actor is idle, and otherwise when one is."""
        if self._idle_actors:
            self._start(fn, value)
        else:
            self._waiting.append((fn, value))

    def has_next(self) -> bool:
        return bool(self._started or self._waiting)

    def get_next(self, timeout: float | None = None, ignore_if_timedout: bool = False) -> Any:
        """The oldest result not yet taken. `ignore_if_timedout` gives up on it at the timeout."""
        return self._take([self._oldest()], timeout, ignore_if_timedout)

    def get_next_unordered(
        self, timeout: float | None = None, ignore_if_timedout: bool = False
    ) -> Any:
        """Any result that is ready. `ignore_if_timedout` gives up on the oldest at the timeout."""
        self._oldest()
        return self._take(list(self._started), timeout, ignore_if_timedout)

    def has_free(self) -> bool:
        return bool(self._idle_actors)

    def pop_idle(self) -> Any:
        """Take an idle actor out of the pool. None if all are busy."""
        return self._idle_actors.pop() if self._idle_actors else None

    def push(self, actor: Any) -> None:
        if actor in self._idle_actors or any(actor == s.actor for s in self._started.values()):
            raise ValueError(f"Actor already belongs to current ActorPool: {actor}")
        self._release(actor)

    def _submit_all(self, fn: Callable[[Any, V], Any], values: Iterable[V]) -> None:
        while self._started:
            self._overtaken.append(self._remove(self._oldest()))
        self._overtaken = deque()
        for value in values:
            self.submit(fn, value)

    def _results(self, take: Callable[[], Any], overtaken: deque[_Submission]) -> Iterator[Any]:
        while overtaken is self._overtaken and self.has_next():
            yield take()
        while overtaken:
            yield overtaken.popleft().result()

    def _start(self, fn: Callable[[Any, Any], Any], value: Any) -> None:
        returned = fn(self._idle_actors[-1], value)
        self._record(_Submission(self._idle_actors.pop(), returned))

    def _record(self, submission: _Submission) -> None:
        self._started[self._started_count] = submission
        self._started_count += 1

    def _release(self, actor: Any) -> None:
        self._idle_actors.append(actor)
        while self._waiting and self._idle_actors:
            try:
                self._start(*self._waiting.popleft())
            except Exception as error:  # raised now, it would cost the result being taken
                self._record(_Submission(error=error))

    def _oldest(self) -> int:
        if self._started:
            return next(iter(self._started))
        if self._waiting:
            raise RuntimeError("The pool has work but no actors. Add one with push().")
        raise StopIteration("No more results to get")

    def _remove(self, number: int) -> _Submission:
        submission = self._started.pop(number)
        if submission.error is None:
            self._release(submission.actor)
        return submission

    def _take(self, numbers: list[int], timeout_s: float | None, give_up: bool) -> Any:
        for number in numbers:
            if self._started[number].error is not None:
                return self._remove(number).result()
        by_ref = {self._started[number].ref: number for number in numbers}
        ready, _ = wait(list(by_ref), timeout=timeout_s)
        if ready:
            return self._remove(by_ref[ready[0]]).result()
        ignored = f". {self._remove(numbers[0]).ref} has been ignored." if give_up else ""
        raise TimeoutError(f"Timed out waiting for result{ignored}")
