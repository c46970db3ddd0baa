"""The attempts that an owner has seen end.

Failures are kept apart from successes, so that no number of those pushes one out, and the first few
are kept for good: they are most often the cause of the rest.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from heapq import merge
from operator import itemgetter

from shoal.model.specs import TaskSpec
from shoal.worker.ownership.records import Attempt

_FIRST_FAILURES = 100

ended_at = itemgetter(8)


class History:
    def __init__(self, size: int) -> None:
        self.size = size
        # The call path appends to these two itself. Whoever counts successes empties the second.
        self.successes: deque[Attempt] = deque(maxlen=size)
        self.uncounted: list[TaskSpec] = []
        # While it is set, it is called when a task is submitted or an attempt ends.
        self.on_activity: Callable[[], object] | None = None
        self.on_failure: Callable[[Attempt], object] = lambda _: None
        self._first_failures: list[Attempt] = []
        self._first_size = min(_FIRST_FAILURES, size // 2)
        self._last_failures: deque[Attempt] = deque(maxlen=size - self._first_size)

    def add_failure(self, attempt: Attempt) -> None:
        is_early = len(self._first_failures) < self._first_size
        (self._first_failures if is_early else self._last_failures).append(attempt)
        self.on_failure(attempt)

    @property
    def failures(self) -> list[Attempt]:
        return [*self._first_failures, *self._last_failures]

    def __len__(self) -> int:
        return len(self.successes) + len(self._first_failures) + len(self._last_failures)

    def newest_first(self) -> Iterator[Attempt]:
        """As they stand when this is called."""
        both = list(reversed(self.successes)), self.failures[::-1]
        return merge(*both, key=ended_at, reverse=True)
