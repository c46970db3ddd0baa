"""A generator task's items, from when they arrive until the program takes them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

_Entry = TypeVar("_Entry")
_Task = TypeVar("_Task")


class ItemStream(Generic[_Entry, _Task]):
    """Item n has index n + 1. Index 0 is `completion`, which holds the error if there is one."""

    __slots__ = ("completion", "task", "items", "received", "watchers")

    def __init__(self, completion: _Entry, task: _Task) -> None:
        self.completion = completion
        self.task: _Task | None = task  # until it has ended for the first time
        self.items: deque[_Entry] = deque()  # each with a count that the taker inherits
        self.received = 0
        self.watchers: list[Callable[[], object]] = []

    def is_ready(self) -> bool:
        """Whether the next item, or the end, has come."""
        return bool(self.items) or self.task is None

    def notify(self) -> None:
        while self.watchers:
            self.watchers.pop()()

    def end(self) -> None:
        self.task = None
        self.notify()
