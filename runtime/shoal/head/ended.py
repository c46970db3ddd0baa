"""Which of the things that have ended is the next to be forgotten."""

from __future__ import annotations

from collections import deque


class Ended:
    """The oldest, but up to half of the room is kept for failures, which people look for."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._failed: deque[bytes] = deque()
        self._others: deque[bytes] = deque()

    def add(self, key: bytes, failed: bool) -> None:
        (self._failed if failed else self._others).append(key)

    def take_surplus(self) -> bytes | None:
        if len(self._failed) + len(self._others) <= self._limit:
            return None
        return max(self._others, self._failed, key=len).popleft()
