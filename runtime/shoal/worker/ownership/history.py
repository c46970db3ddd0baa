"""The attempts that an owner has seen end.

Failures are kept apart from successes, so that no number of those pushes one out, and the first few
are kept for good: they are most often the cause of the rest.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from heapq import merge
from itertools import chain
from operator import itemgetter

from shoal.worker.ownership.records import Attempt

_FIRST_FAILURES = 100

ended_at = itemgetter(8)


class History:
    def __init__(self, size: int) -> None:
        # The call path only appends. `settle` does the rest for many at once.
        self.new_successes: list[Attempt] = []
        self.new_failures: list[Attempt] = []
        # While it is set, it is called when a task is submitted or an attempt ends.
        self.on_activity: Callable[[], object] | None = None
        self.on_failure: Callable[[], object] = lambda: None
        self.size = size
        self.successes: deque[Attempt] = deque(maxlen=size)
        self._first_failures: list[Attempt] = []
        self._first_size = min(_FIRST_FAILURES, size // 2)
        self._last_failures: deque[Attempt] = deque(maxlen=size - self._first_size)

    def add_failure(self, attempt: Attempt) -> None:
        self.new_failures.append(attempt)
        self.on_failure()

    def settle(self) -> tuple[list[Attempt], list[Attempt]]:
        """Files the new successes and failures, and returns them."""
        successes, failures = self.new_successes, self.new_failures
        self.new_successes, self.new_failures = [], []
        self.successes.extend(successes)
        room = self._first_size - len(self._first_failures)
        self._first_failures += failures[:room]
        self._last_failures.extend(failures[room:])
        return successes, failures

    @property
    def failures(self) -> list[Attempt]:
        return [*self._first_failures, *self._last_failures]

    @property
    def settled_count(self) -> int:
        return len(self.successes) + len(self._first_failures) + len(self._last_failures)

    def __iter__(self) -> Iterator[Attempt]:
        """Settled or not, in no order."""
        return chain(self.failures, self.new_failures, self.successes, self.new_successes)

    def newest_first(self) -> Iterator[Attempt]:
        """Those that are settled now."""
        kinds = list(reversed(self.successes)), self.failures[::-1]
        return merge(*kinds, key=ended_at, reverse=True)
