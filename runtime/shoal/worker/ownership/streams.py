"""The owner's end of a generator task."""

from __future__ import annotations

from shoal.wire.messages.calls import Consumed
from shoal.worker.item_stream import ItemStream
from shoal.worker.ownership.records import SENT, Entry, Task

_ALL = 2**62


class Stream(ItemStream[Entry, Task]):
    __slots__ = ("consumed", "abandoned")

    def __init__(self, completion: Entry, task: Task) -> None:
        super().__init__(completion, task)
        self.consumed = 0
        self.abandoned = False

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
