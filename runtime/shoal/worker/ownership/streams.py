"""The owner's end of a generator task."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from shoal.wire.messages.calls import Consumed
from shoal.worker.ownership.records import SENT, Entry, Task

_ALL = 2**62


class Stream:
    """Item n has index n + 1. Index 0 is `completion`, which holds the error if there is one."""

    __slots__ = ("completion", "task", "items", "received", "consumed", "abandoned", "watchers")

    def __init__(self, completion: Entry, task: Task) -> None:
        self.completion = completion
        self.task: Task | None = task  # until it has ended for the first time
        self.items: deque[Entry] = deque()  # each with a count that the taker inherits
        self.received = 0
        self.consumed = 0
        self.abandoned = False
        self.watchers: list[Callable[[], object]] = []

    def is_ready(self) -> bool:
        """Whether the next item, or the end, has come."""
        return bool(self.items) or self.task is None

    def notify(self) -> None:
        while self.watchers:
            self.watchers.pop()()

    def take(self) -> Entry:
        self.consumed += 1
        self.report()
        return self.items.popleft()

    def lift_backpressure(self) -> None:
        self.consumed = _ALL
        self.report()

    def report(self, task: Task | None = None) -> None:
        task = task or self.task
        if task is not None and task.callee.spec.backpressure and task.state == SENT:
            assert task.line is not None
            if task.line.link is not None:
                task.line.link.send(Consumed(task.id, self.consumed))
