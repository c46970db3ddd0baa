"""Tasks of one function that wait for a worker, and the leases on which they are sent.

A task is *plain* if any worker will do. One with stored arguments, or one that must be scheduled
anew, is *placed*: it has a lease request of its own, which names the arguments so that the agent
can fetch them first. A short one whose arguments are *near* a lease of its queue needs none.

Tasks share the leases that suit them, and queue up on those while they have been short.
"""

from __future__ import annotations

from collections import deque
from typing import Protocol

from shoal.model.ids import NodeId, node_of
from shoal.model.settings import MIB
from shoal.model.specs import TaskSpec
from shoal.model.values import Stored
from shoal.wire.host import Host, Link
from shoal.wire.messages.calls import UseLease
from shoal.wire.messages.leases import RequestLease
from shoal.worker.ownership.records import QUEUED, Task, send_call

# A worker is sent about this much work ahead, in at most this many tasks.
PIPELINE_S = 0.004
_PIPELINE_TASKS = 256
_MAX_REQUESTS = 24
# Arguments this small need no admission by the store, so any lease on their node will do.
_SMALL_ARGS_BYTES = 4 * MIB
_NEAR_TASK_S = 0.02  # a request of its own costs a longer task little
_SPREAD_S = 1.0  # no task counts as near for this long, once another node has shown room
_QUIET_S = 0.02  # between vain requests on behalf of tasks that have a worker already


def stored_args(task: Task) -> list[Stored]:
    return [value for _, _, value in task.resolved or () if type(value) is Stored]


def are_small(args: list[Stored]) -> bool:
    return sum([value.size_bytes for value in args]) <= _SMALL_ARGS_BYTES


def _window(task: Task) -> int:
    """How many tasks may be on a worker when this one is among them."""
    if not task.retries_left or task.stream is not None or task.callee.spec.max_calls:
        return 1
    return min(int(PIPELINE_S / (task.callee.mean_s + 1e-9)), _PIPELINE_TASKS) or 1


class LeaseSource(Protocol):
    """What a queue asks of `Leasing`, which speaks to the agents."""

    def can_request(self, queue: TaskQueue) -> bool: ...

    def request(self, queue: TaskQueue, task: Task | None) -> None: ...

    def cancel(self, request: Request) -> None: ...

    def report_backlog_later(self, queue: TaskQueue) -> None: ...

    def check_later(self, lease: Lease) -> None: ...

    def recall(self, lease: Lease, kill_index: int = -1, spare: bool = False) -> None: ...

    def give_back(self, lease: Lease) -> None: ...

    def give_back_unless_used(self, lease: Lease) -> None: ...

    def forget(self, lease: Lease) -> None: ...


class Request:
    __slots__ = ("queue", "task", "message", "agent", "refusals")

    def __init__(self, queue: TaskQueue, task: Task | None, message: RequestLease) -> None:
        self.queue = queue
        self.task = task
        self.message = message
        self.agent: Link | None = None
        self.refusals = 0


class Lease:
    __slots__ = (
        "id", "agent", "link", "slots", "node_id", "keys", "queue",
        "sent", "answered", "answered_at_check", "ended",
    )  # fmt: skip

    def __init__(
        self, lease_id: int, agent: Link, link: Link, slots: dict[TaskSpec, int], queue: TaskQueue
    ) -> None:
        self.id = lease_id
        self.agent = agent
        self.link: Link | None = link
        self.slots = slots
        self.node_id: NodeId = node_of(link.peer)
        self.keys: set[bytes] = set()  # arguments that the agent has pinned for it
        self.queue = queue
        self.sent: deque[Task] = deque()
        self.answered = 0
        self.answered_at_check = -1
        self.ended = False  # takes no more tasks
        link.send(UseLease(lease_id))

    def send(self, task: Task) -> None:
        self.sent.append(task)
        send_call(task, self, self.link, self.slots)  # type: ignore[arg-type]

    def suits(self, args: list[Stored]) -> bool:
        return self.is_near(args) or all(value.key in self.keys for value in args)

    def is_near(self, args: list[Stored]) -> bool:
        node_id, size_bytes = self.node_id, 0
        for value in args:
            if node_id not in value.nodes:
                return False
            size_bytes += value.size_bytes
        return size_bytes <= _SMALL_ARGS_BYTES

    def on_answered(self, task: Task, seconds: float) -> None:
        self.sent.popleft()  # a worker answers in order
        self.answered += 1
        callee = task.callee
        # Quick to believe that tasks are short, since a wrong guess is taken back in time.
        callee.mean_s = seconds if callee.mean_s >= 1.0 else (3 * callee.mean_s + seconds) / 4
        queue = self.queue
        if self.ended:
            if not self.sent:
                queue.leasing.forget(self)
        elif queue.plain or queue.placed:
            queue.pump_soon()
        elif not self.sent:
            queue.on_lease_free(self)

    def interrupt(self, task: Task, force: bool, spare: bool) -> None:
        position = self.sent.index(task)
        if force or position:
            self.queue.leasing.recall(self, self.answered + position if force else -1, spare)


class Family:
    """The queues with the same demand and scope. A lease of one serves any other."""

    __slots__ = ("idle", "hungry", "queues")

    def __init__(self) -> None:
        self.idle: list[Lease] = []
        self.hungry: dict[TaskQueue, None] = {}
        self.queues: dict[bytes, TaskQueue] = {}


class TaskQueue:
    def __init__(
        self, host: Host, leasing: LeaseSource, family: Family, spec: TaskSpec, reuse: bool
    ) -> None:
        self._host = host
        self.leasing = leasing
        self.family = family
        self.spec = spec
        self.reuse = reuse
        # Cancelled tasks stay in these, and are skipped when they reach the front.
        self.plain: deque[Task] = deque()
        self.placed: deque[Task] = deque()
        self.busy: list[Lease] = []
        self.requests: dict[int, Request] = {}
        self.unreachable_workers = 0
        self._pump_due = False
        self._spread_until = 0.0
        self._quiet_until = 0.0

    # Route

    def add(self, task: Task) -> bool:
        if task.state != QUEUED:
            return False
        if self.reuse and task.holds is None:
            args = None
        elif (args := stored_args(task)) or not self.reuse:
            return self._add_placed(task, args)
        if (idle := self.family.idle) and not self.plain:
            self._start(idle.pop(), task)
            return True
        self.plain.append(task)
        self.pump_soon()
        return not self.busy and not self.requests

    def on_ready(self, task: Task) -> None:
        self.add(task)

    def on_withdrawn(self, task: Task) -> None:
        for request in [each for each in self.requests.values() if each.task is task]:
            self.leasing.cancel(request)
        self.pump_soon()

    def _add_placed(self, task: Task, args: list[Stored]) -> bool:
        if not self.placed:
            for lease in self.family.idle:
                if lease.suits(args):
                    self.family.idle.remove(lease)
                    self._start(lease, task)
                    return True
        self.placed.append(task)
        self.pump_soon()
        return len(self.requests) < _MAX_REQUESTS and not (self.busy and _window(task) > 1)

    def put_back(self, tasks: list[Task]) -> None:
        """These were next in line."""
        for task in reversed(tasks):
            plain = self.reuse and not stored_args(task)
            (self.plain if plain else self.placed).appendleft(task)
        self.pump_soon()

    def take_all(self) -> list[Task]:
        tasks = [task for task in (*self.plain, *self.placed) if task.state == QUEUED]
        self.plain.clear()
        self.placed.clear()
        for request in list(self.requests.values()):
            self.leasing.cancel(request)
            if request.task is not None:
                tasks.append(request.task)
        return tasks

    # Leases

    def _start(self, lease: Lease, task: Task) -> None:
        lease.queue = self
        self.busy.append(lease)
        lease.send(task)

    def on_granted(self, lease: Lease, task: Task | None) -> None:
        task = task or _pop_queued(self.plain) or (self._steal_for(lease) if self.reuse else None)
        if task is not None:
            self._start(lease, task)
        else:
            if self.placed:
                self.spread_out()
            # Tasks that come in waves have all been sent by now, and the next wave can use it.
            is_wanted = not self.placed and any(len(each.sent) > 1 for each in self.busy)
            self._offer(lease, keep=is_wanted)
            if is_wanted:
                self.leasing.give_back_unless_used(lease)
        self.pump_soon()

    def spread_out(self) -> None:
        """For a while, each placed task asks for itself."""
        self._quiet_until = self._spread_until = self._host.now() + _SPREAD_S
        self.pump_soon()

    def on_lease_free(self, lease: Lease) -> None:
        """It has nothing to do, and no plain task waits."""
        if self.requests or self.placed:
            if self.reuse and (task := self._steal_for(lease)) is not None:
                lease.send(task)
                self.pump_soon()
                return
            self.pump_soon()
        self.busy.remove(lease)
        family = self.family
        if family.hungry or not self.reuse:
            self._offer(lease, keep=self.reuse)
        else:
            family.idle.append(lease)

    def _offer(self, lease: Lease, keep: bool) -> None:
        """Give a free lease to a queue that can use it, or back to the agent if one waits there."""
        for queue in self.family.hungry:
            if (task := _pop_queued(queue.plain)) is not None:
                queue._start(lease, task)  # noqa: SLF001 (another of this class)
                queue.pump_soon()
                return
            if queue.placed or any(request.task for request in queue.requests.values()):
                keep = False
        if keep:
            self.family.idle.append(lease)
        else:
            self.leasing.give_back(lease)

    def _steal_for(self, lease: Lease) -> Task | None:
        """A placed task that may go behind what the lease has been sent."""
        ahead = len(lease.sent)
        for request in self.requests.values():
            if (task := request.task) is not None and lease.suits(request.message.args):
                if _window(task) <= ahead:
                    return None
                follower = _peek_queued(self.placed)
                if follower is not None and stored_args(follower) == request.message.args:
                    request.task = self.placed.popleft()
                else:
                    self.leasing.cancel(request)
                return task
        task = _peek_queued(self.placed)
        if task is None or _window(task) <= ahead or not lease.suits(stored_args(task)):
            return None
        return self.placed.popleft()

    def pump_soon(self) -> None:
        if not self._pump_due:
            self._pump_due = True
            self._host.call_soon(self._pump)

    def _pump(self) -> None:
        """Send what can be sent, and ask for as many leases as the rest could use."""
        self._pump_due = False
        plain, busy, idle = self.plain, self.busy, self.family.idle
        for lease in [lease for lease in busy if not lease.sent]:
            if (task := _pop_queued(plain)) is not None:
                lease.send(task)
            else:
                self.on_lease_free(lease)
        while idle and (task := _pop_queued(plain)) is not None:
            self._start(idle.pop(), task)
        if plain and busy:
            self._fill_pipelines()
        elif self.placed and self.reuse:
            self._send_placed()
        self._ask()

    def _fair_share(self, waiting: int) -> int:
        return -(-(waiting + sum([len(lease.sent) for lease in self.busy])) // len(self.busy))

    def _send_placed(self) -> None:
        for lease in self.family.idle[::-1]:
            if (task := self._steal_for(lease)) is not None:
                self.family.idle.remove(lease)
                self._start(lease, task)
        if not self.busy:
            return
        fair_share = self._fair_share(len(self.placed))
        for lease in self.busy:
            sent = lease.sent
            while len(sent) < min(fair_share, _window(sent[-1])):
                if (task := self._steal_for(lease)) is None:
                    break
                lease.send(task)
            if len(sent) > 1:
                self.leasing.check_later(lease)

    def _fill_pipelines(self) -> None:
        plain, busy = self.plain, self.busy
        fair_share = self._fair_share(len(plain))
        for lease in busy:
            sent, callee = lease.sent, None
            room = min(fair_share, _window(sent[-1]))
            while plain and len(sent) < room:
                task = plain[0]
                if task.callee is not callee or not task.retries_left:
                    callee, room = task.callee, min(room, _window(task))
                    if len(sent) >= room:
                        break
                if plain.popleft().state == QUEUED:
                    lease.send(task)
            if len(sent) > 1:
                self.leasing.check_later(lease)

    def _ask(self) -> None:
        leasing, requests = self.leasing, self.requests
        _peek_queued(self.plain)
        shared = [request for request in requests.values() if request.task is None]
        could_use = len(self.plain) + (len(self.placed) if (near := self._next_is_near()) else 0)
        if could_use or shared or self._is_past(self._quiet_until):
            could_use += sum([len(lease.sent) - 1 for lease in self.busy])
        wanted = min(could_use, len(self.busy) + 2, _MAX_REQUESTS)
        for request in shared[could_use:]:
            leasing.cancel(request)
            self._quiet_until = self._host.now() + _QUIET_S
        if (wanted > len(shared) or (self.placed and not near)) and leasing.can_request(self):
            for _ in range(wanted - len(shared)):
                leasing.request(self, None)
            room = _MAX_REQUESTS + len(shared) - len(requests)
            while room > 0 and not near and (task := _pop_queued(self.placed)) is not None:
                while self.family.idle:  # they stand in the way of this request
                    leasing.give_back(self.family.idle[-1])
                leasing.request(self, task)
                room -= 1
                if near := self._next_is_near():
                    self.pump_soon()
        if requests:
            self.family.hungry[self] = None
            leasing.report_backlog_later(self)
        else:
            self.family.hungry.pop(self, None)

    def _next_is_near(self) -> bool:
        task = _peek_queued(self.placed)
        if task is None or not self.reuse or task.callee.mean_s > _NEAR_TASK_S:
            return False
        args = stored_args(task)
        is_near = any(lease.is_near(args) for lease in self.busy)
        return is_near and self._is_past(self._spread_until)

    def _is_past(self, until: float) -> bool:
        """A time further off is by the clock of a machine that the owner has left."""
        return not 0 < until - self._host.now() < 2 * _SPREAD_S

    def example(self) -> Task | None:
        """A task that stands for those on whose behalf a shared request is made."""
        behind = (lease.sent[-1] for lease in self.busy if len(lease.sent) > 1)
        near = self.placed[0] if self._next_is_near() else None
        return _peek_queued(self.plain) or near or next(behind, None)


def _peek_queued(tasks: deque[Task]) -> Task | None:
    while tasks and tasks[0].state != QUEUED:
        tasks.popleft()
    return tasks[0] if tasks else None


def _pop_queued(tasks: deque[Task]) -> Task | None:
    return tasks.popleft() if _peek_queued(tasks) else None
