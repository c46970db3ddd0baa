"""What an owner keeps for each object and each task.

There may be millions of them, so they are Structs that the cycle collector never visits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct

from shoal.model.delays import Delays
from shoal.model.ids import ObjectId
from shoal.model.specs import Dependency, TaskSpec
from shoal.model.values import Value
from shoal.wire.host import Link
from shoal.wire.messages.calls import Call, Consumed, Define
from shoal.worker.item_stream import ItemStream

# How this process holds an object.
OWNED = 0
BORROWED = 1
CARRIED = 2  # the reference brought its whole value along, so no owner is involved

# A task's states, under the names that Ray's state API gives them.
WAITING = "PENDING_ARGS_AVAIL"  # -> QUEUED, or FAILED with an argument's error
QUEUED = "PENDING_NODE_ASSIGNMENT"  # -> SENT, or WAITING if an argument is lost
SENT = "SUBMITTED_TO_WORKER"  # -> FINISHED, FAILED, QUEUED if taken back, WAITING for a retry
FINISHED = "FINISHED"  # -> WAITING if a result is lost
FAILED = "FAILED"

_SLOTS_PER_LINK = 1024
_ALL_ITEMS = 2**62


class Entry(Struct, gc=False, eq=False):
    id: ObjectId
    task: Task | None = None  # makes the value, or could make it again
    value: Value | None = None
    kind: int = OWNED
    count: int = 1  # references, unfinished tasks, enclosing values and borrowers
    lineage_count: int = 0  # finished tasks that would need it in order to run again
    watchers: list[Callable[[], object]] | None = None
    contained: list[Entry] | None = None
    freed: bool = False
    ref: Any = None  # a weak reference to the one ObjectRef, once that has been serialized
    stored_copy: Entry | None = None  # of a small value: see overflow.py


# The references among a call's own arguments, each with its position or keyword.
Dependencies = list[tuple[int | str, Entry]]


class Callee:
    """A function or a method with its options, and what has been learnt of its speed."""

    __slots__ = ("spec", "code", "captured", "mean_s", "__weakref__")

    def __init__(self, spec: TaskSpec, code: Value | None = None, captured: object = None) -> None:
        self.spec = spec
        self.code = code
        self.captured = captured  # keeps the references inside the code alive
        self.mean_s = 1.0


class Route(Protocol):
    """Where tasks wait for their worker: a queue for leases, or an actor's channel."""

    def add(self, task: Task) -> bool:
        """Take a task, ready or not. True if it went to a worker with nothing else to do."""

    def on_ready(self, task: Task) -> None:
        """The arguments of a task that was added as WAITING are there now."""

    def on_withdrawn(self, task: Task) -> None:
        """A task that was added, and not sent, has ended."""


class Line(Protocol):
    """What a sent task was sent on: a lease, or an actor's channel."""

    link: Link | None

    def on_answered(self, task: Task, seconds: float) -> None: ...

    def interrupt(self, task: Task, force: bool, spare: bool) -> None:
        """The task is being cancelled."""


class Task(Struct, gc=False, eq=False):
    id: ObjectId
    callee: Callee
    route: Route
    args: Value
    retries_left: int
    parent: ObjectId | None
    submitted_at: float
    outputs: int = 1  # entries that name this task
    dependencies: Dependencies | None = None
    holds: list[Entry] | None = None  # all that the arguments refer to
    state: str = QUEUED
    resolved: list[Dependency] | None = None
    attempt: int = 0
    line: Line | None = None
    stream: Stream | None = None
    cancelled: bool = False
    lineage: Kept | None = None
    unrecoverable: str = ""  # why it cannot run again
    is_rebuild: bool = False
    error_is_known: bool = False  # a `get` of its result has raised the error of a task like it
    delays: Delays | None = None  # of this attempt


class Stream(ItemStream[Entry, Task]):
    """The owner's end of a generator task."""

    __slots__ = ("consumed", "abandoned", "foreseen", "last_stored")

    def __init__(self, completion: Entry, task: Task) -> None:
        super().__init__(completion, task)
        self.consumed = 0
        self.abandoned = False
        self.foreseen = 0  # the highest index that got an entry before its item came
        self.last_stored = -1, 0  # the attempt and the index of the latest stored item

    def take(self) -> Entry:
        self.consumed += 1
        self.report()
        return self.items.popleft()

    def lift_backpressure(self) -> None:
        self.consumed = _ALL_ITEMS
        self.report()

    def report(self, task: Task | None = None) -> None:
        task = task or self.task
        if task is not None and task.callee.spec.backpressure and task.state == SENT:
            assert task.line is not None
            if task.line.link is not None:
                task.line.link.send(Consumed(task.id, self.consumed))


class Kept(Struct, gc=False):
    """What a finished task holds on to, so that it can run again."""

    needs: list[ObjectId]
    values: list[Entry]  # cannot be rebuilt, so their values are kept
    recipes: list[Entry]  # only their tasks are kept
    size_bytes: int
    is_whole: bool = True  # the tasks of its recipes could run again too, when it was kept


# One finished attempt: task id, spec, attempt, parent, actor id, worker id, the wall times of
# submission, start and end, the error's text, and its delays.
Attempt = tuple[
    ObjectId, TaskSpec, int, ObjectId | None, ObjectId | None, bytes, float, float, float, str,
    Delays | None,
]  # fmt: skip


def send_call(task: Task, line: Line, link: Link, slots: dict[TaskSpec, int]) -> None:
    """`slots` holds what has been defined on this link."""
    spec = task.callee.spec
    if (slot := slots.get(spec)) is None:
        if len(slots) >= _SLOTS_PER_LINK:
            slots.clear()
        slot = slots[spec] = len(slots)
        link.send(Define(slot, spec, task.callee.code))
    task.state = SENT
    task.line = line
    link.send(Call(slot, task.id, task.args, task.resolved, task.attempt))
