"""What an owner keeps, and what it lets go, once the program that it served has ended.

A worker of tasks keeps all that its finished tasks have started, and so does an actor that goes on
elsewhere. An actor that ends keeps only what others can still reach: the rest ends with it.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial

from shoal.model import ids
from shoal.model.ids import ObjectId, ProcessId
from shoal.model.values import Inline, Stored
from shoal.wire.head_client import HeadClient
from shoal.wire.messages.head import ALIVE, DEAD, KillActor
from shoal.wire.messages.leases import Cause
from shoal.worker.ownership.actor_calls import ActorCalls, ActorChannel
from shoal.worker.ownership.actor_creation import ActorCreation
from shoal.worker.ownership.leasing import Leasing
from shoal.worker.ownership.lineage import Lineage
from shoal.worker.ownership.records import OWNED, Entry, Task
from shoal.worker.ownership.references import References
from shoal.worker.ownership.tasks import NONE, Tasks

_ORPHANED = "its owner, the process that created it, has ended."


class Remains:
    def __init__(
        self,
        own_id: ProcessId,
        head: HeadClient,
        references: References,
        tasks: Tasks,
        lineage: Lineage,
        leasing: Leasing,
        actors: ActorCalls,
        creation: ActorCreation,
    ) -> None:
        self.pinned: list[Entry] = []  # by pickles of the program's own
        self.saved: list[Entry] = []  # for the next incarnation of this process's actor
        self.code_ids: list[bytes] = []  # of its functions that capture references
        self.is_orphaned = False  # no one wants what others cannot reach
        self._own_id = own_id
        self._head = head
        self._references = references
        self._tasks = tasks
        self._lineage = lineage
        self._leasing = leasing
        self._actors = actors
        self._creation = creation

    @property
    def is_held_by_others(self) -> bool:
        """Or is about to be, as an argument."""
        if self._references.lent or self._creation.detached & self._creation.holds.keys():
            return True
        pending = self._tasks.pending.values()
        return any(self._tasks.parked_args()) or any(t.holds and self._outlives(t) for t in pending)

    def _outlives(self, task: Task) -> bool:
        return isinstance(task.route, ActorChannel) and not self._ends_with_owner(task.route.id)

    # As the program ends

    def pin(self, entries: Iterable[Entry]) -> None:
        self.pinned += self._references.acquire([entry.id for entry in entries])

    def unpin(self) -> None:
        pinned, self.pinned = self.pinned, []
        self._references.release(pinned)

    def keep_code(self) -> None:
        """The program has held what its functions capture. From now on their tasks do."""
        acquire = self._references.acquire
        for task in self._tasks.pending.values():
            if captured := self._captured_by(task):
                task.holds = [*(task.holds or ()), *acquire(captured)]
        for task in self._lineage.tasks.values():
            if task.lineage is not None and (captured := self._captured_by(task)):
                task.lineage.needs += captured
                task.lineage.values += acquire(captured)

    def _captured_by(self, task: Task) -> list[ObjectId]:
        code = task.callee.code
        if type(code) is Stored:
            return [ids.object_of_key(code.key)]
        return code.refs if type(code) is Inline else []

    # For an actor that moves

    def fences(self, new_id: Callable[[], ObjectId]) -> dict[ObjectId, Entry]:
        """For each actor that has calls to run in order, an object that is made when they have."""
        fences = {}
        for channel in self._actors.channels.values():
            if channel.in_order and channel.is_busy:
                fence = fences[channel.id] = Entry(new_id())
                self._references.entries[fence.id] = fence
                channel.on_idle.append(partial(self._references.resolve, fence, NONE))
        return fences

    def await_successor(self, actor_id: ObjectId, incarnation: int, state: Iterable[Entry]) -> None:
        """`state` is kept until the next incarnation has it, and the rest while any has."""
        self.saved += self._references.acquire([entry.id for entry in state])
        channel = self._actors.channel(actor_id, in_order=False)
        channel.on_change = partial(self._on_successor, channel, incarnation)
        self._on_successor(channel, incarnation)

    def _on_successor(self, channel: ActorChannel, incarnation: int) -> None:
        latest = channel.latest
        is_over = latest.state == DEAD or (latest.lost_state and latest.incarnation > incarnation)
        if is_over or (latest.state == ALIVE and latest.worker_id != self._own_id):
            saved, self.saved = self.saved, []
            self._references.release(saved)
        if is_over:
            self.is_orphaned = True
            self.unpin()

    # From then on

    def tidy(self) -> None:
        if self.is_orphaned:
            self.end_unreachable()
        if self.code_ids:  # workers borrow what a function captures for as long as they keep it
            in_use = {task.callee.spec.code_id for task in self._tasks.pending.values()}
            for code_id in self.code_ids:
                if code_id not in in_use:
                    self._leasing.forget_code(code_id)

    def end_unreachable(self, parents: Container[ObjectId | None] | None = None) -> None:
        """With `parents`, all that other tasks than these have started counts as reachable."""
        pending = self._tasks.pending
        calls: dict[ObjectId, list[Task]] = {}
        todo: list[Entry | Task] = [*self.pinned, *self.saved, *self._tasks.parked_args()]
        for task in pending.values():
            if isinstance(route := task.route, ActorChannel):
                calls.setdefault(route.id, []).append(task)
            if self._outlives(task) or (parents is not None and task.parent not in parents):
                todo.append(task)
        for lent in self._references.lent.values():
            todo += map(self._references.entries.__getitem__, lent)
        for actor_id in self._creation.detached:
            todo += self._creation.holds.get(actor_id, ())
        reachable: set[Entry | Task] = set()
        while todo:
            if (record := todo.pop()) not in reachable:
                reachable.add(record)
                todo += self._needs_of(record, calls)
        for task in [each for each in pending.values() if each.callee.spec.code_id]:
            if task not in reachable and not task.cancelled:
                self._tasks.cancel(task.id, force=True, recursive=True, spare=True)
        for actor_id in filter(self._ends_with_owner, list(self._actors.channels)):
            if self._references.entries[actor_id] not in reachable:
                self._head.request(KillActor(actor_id, Cause.KILLED, _ORPHANED, orphaned=True))

    def _ends_with_owner(self, actor_id: ObjectId) -> bool:
        handle = self._references.entries.get(actor_id)
        return handle is not None and handle.kind == OWNED and not handle.freed

    def _needs_of(
        self, record: Entry | Task, calls: dict[ObjectId, list[Task]]
    ) -> Iterator[Entry | Task]:
        if isinstance(record, Entry):
            yield from record.contained or ()
            yield from filter(None, [record.task])
            yield from self._creation.holds.get(record.id, ())
            yield from calls.get(record.id, ())
            return
        yield from record.holds or ()
        if record.lineage is not None:
            yield from (*record.lineage.values, *record.lineage.recipes)
        elif isinstance(record.route, ActorChannel) and record.id in self._tasks.pending:
            yield from filter(None, [self._references.entries.get(record.route.id)])
