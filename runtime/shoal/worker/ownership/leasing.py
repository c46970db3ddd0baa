"""The caller's side of the lease protocol, which `node/leases.py` describes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from shoal.model import errors
from shoal.model.delays import NOTABLE_FETCH_S, Delays
from shoal.model.ids import NodeId, ObjectId, node_of, object_of_key
from shoal.model.resources import Demand
from shoal.model.settings import Settings
from shoal.model.specs import JobSpec, Scope, TaskSpec
from shoal.model.values import Stored
from shoal.wire.host import Host, Link
from shoal.wire.messages import leases as wire
from shoal.wire.messages.calls import Forget
from shoal.wire.messages.head import CREATED, REMOVED
from shoal.wire.messages.leases import Cause
from shoal.wire.peers import Peers
from shoal.wire.routing import handles
from shoal.worker.ownership.group_watch import Group, GroupWatch
from shoal.worker.ownership.records import QUEUED, Task
from shoal.worker.ownership.task_queue import (
    PIPELINE_S,
    Family,
    Lease,
    Request,
    TaskQueue,
    are_small,
    stored_args,
)
from shoal.worker.ownership.tasks import Tasks

_STALL_CHECK_S = 0.015
_BACKLOG_REPORT_S = 0.25
_RESEND_PAUSE_S = 0.02
_REFUSALS_BEFORE_WARNING = 100
_BUNDLE_PATIENCE_S = 0.05
_ORPHAN_WAIT_S = 2.0  # well over the time after which an agent ends the work of a lost caller
_MAX_UNREACHABLE_WORKERS = 20
_FREE_MEMORY_RETRIES = 10
_QUEUES_BEFORE_CLEANING = 1024

_ERRORS: dict[Cause, type[errors.RayError]] = {
    Cause.OUT_OF_MEMORY: errors.OutOfMemoryError,
    Cause.CROWDED_OUT: errors.OutOfMemoryError,
    Cause.NODE_DIED: errors.NodeDiedError,
    Cause.DRAINED: errors.NodeDiedError,
    Cause.GROUP_REMOVED: errors.TaskPlacementGroupRemoved,
    Cause.UNSCHEDULABLE: errors.TaskUnschedulableError,
    Cause.RUNTIME_ENV: errors.RuntimeEnvSetupError,
    Cause.CONSTRUCTOR: errors.WorkerCrashedError,
}


class OnMiss(Protocol):
    def __call__(
        self, object_id: ObjectId, value: Stored, miss: str, detail: str, /
    ) -> errors.RayError | None:
        """Note that a value could not be fetched. Returns an error if waiting will not help."""


class Leasing:
    def __init__(
        self,
        host: Host,
        settings: Settings,
        job: JobSpec,
        node_id: NodeId,
        peers: Peers,
        tasks: Tasks,
        groups: GroupWatch,
        on_miss: OnMiss,
    ) -> None:
        self._host = host
        self.requests: dict[int, Request] = {}
        self.leases: dict[tuple[Link, int], Lease] = {}
        self._settings = settings
        self._job = job
        self._node_id = node_id
        self._peers = peers
        self._tasks = tasks
        self._groups = groups
        self._on_miss = on_miss
        self._families: dict[tuple[Demand, Scope], Family] = {}
        self._queues_until_cleaning = _QUEUES_BEFORE_CLEANING
        self._group_of: dict[TaskQueue, Group] = {}
        self._joined: set[Link] = set()
        self._own_agent: Link | None = None
        self._slots: dict[Link, dict[TaskSpec, int]] = {}
        self._code_sent: dict[Link, set[bytes]] = {}  # a worker keeps it when its slot is cleared
        self._may_move = False
        self._last_request_id = 0
        self._to_check: dict[Lease, None] = {}
        self._backlogs: dict[TaskQueue, None] = {}

    def settle_on(self, node_id: NodeId) -> None:
        """From now on its leases can move, so they do not share the process's link to its agent."""
        self._node_id, self._own_agent, self._may_move = node_id, None, True

    def queue_for(self, spec: TaskSpec) -> TaskQueue:
        self._queues_until_cleaning -= 1
        if not self._queues_until_cleaning:
            self._forget_unused_queues()
        if (family := self._families.get((spec.demand, spec.scope))) is None:
            family = self._families[spec.demand, spec.scope] = Family()
        if (queue := family.queues.get(spec.code_id)) is None:
            reuse = self._settings.worker_lease_timeout_milliseconds > 0 and not spec.demand.spread
            queue = family.queues[spec.code_id] = TaskQueue(self._host, self, family, spec, reuse)
        return queue

    def idle_amounts(self) -> Counter[str]:
        """What leases with no task hold of their nodes. They are given up to whoever asks."""
        amounts: Counter[str] = Counter()
        for lease in self.leases.values():
            demand = lease.queue.spec.demand
            if not (lease.sent or lease.ended) and demand.group_id is None:
                amounts.update(dict(demand.amounts))
        return amounts

    def _forget_unused_queues(self) -> None:
        """A forgotten queue goes on working for whoever still has it; it just shares less."""
        for key, family in list(self._families.items()):
            for code_id, queue in list(family.queues.items()):
                if not (queue.plain or queue.placed or queue.busy or queue.requests):
                    del family.queues[code_id]
                    self._group_of.pop(queue, None)
            if not family.queues and not family.idle:
                del self._families[key]
        self._queues_until_cleaning = _QUEUES_BEFORE_CLEANING + len(self._families)

    def forget_code(self, code_id: bytes) -> None:
        for link, slots in self._slots.items():
            sent = self._code_sent.setdefault(link, set())
            sent.update(spec.code_id for spec in slots)
            if code_id in sent:
                sent.remove(code_id)
                slots.clear()
                link.send(Forget(code_id))

    # Requests

    def can_request(self, queue: TaskQueue) -> bool:
        """False while the queue's placement group is not there. The queue is told when it is."""
        if (group := self._group(queue)) is None or group.nodes_for(queue.spec.demand):
            return True
        if group.state == REMOVED:
            self._fail_all(queue, Cause.GROUP_REMOVED, "its placement group was removed")
        elif group.state != CREATED:
            if queue.pump_soon not in group.watchers:
                group.watchers.append(queue.pump_soon)
        else:
            self._fail_all(queue, Cause.UNSCHEDULABLE, "it fits no bundle of its placement group")
        return False

    def _group(self, queue: TaskQueue) -> Group | None:
        if (group_id := queue.spec.demand.group_id) is None:
            return None
        if queue not in self._group_of:
            self._group_of[queue] = self._groups.get(group_id)
        return self._group_of[queue]

    def request(self, queue: TaskQueue, task: Task | None) -> None:
        self._last_request_id += 1
        example = task or queue.example()
        spec = example.callee.spec if example else queue.spec
        args = stored_args(example) if example else []
        message = wire.RequestLease(
            self._last_request_id,
            spec.name,
            spec.code_id,
            spec.demand,
            spec.scope,
            args if task or not are_small(args) else [],
            retriable=bool(spec.max_retries),
        )
        request = Request(queue, task, message)
        self.requests[message.request_id] = queue.requests[message.request_id] = request
        self._route(request, args)

    def _route(self, request: Request, near: Sequence[Stored] = ()) -> None:
        message, demand = request.message, request.message.demand
        if message.request_id not in self.requests:
            return
        if (group := self._group(request.queue)) is not None:
            if not (nodes := group.nodes_for(demand)):
                self._withdraw(request)
                return
            # Which bundle has room only its node knows, so ask each in turn.
            patience_s = _BUNDLE_PATIENCE_S if request.refusals >= len(nodes) else 0.0
            node_id = nodes[(message.request_id + request.refusals) % len(nodes)]
            self._send(request, node_id, patience_s=patience_s if len(nodes) > 1 else None)
        elif near and (holder := self._holder_of_most(demand, near)) is not None:
            self._send(request, holder, sticky=True)
        else:
            self._send(request, self._node_id, sticky=False)

    def _holder_of_most(self, demand: Demand, args: Sequence[Stored]) -> NodeId | None:
        if not self._settings.locality_aware_leasing_enabled or demand.spread or demand.node_id:
            return None
        sizes: Counter[NodeId] = Counter()
        for value in args:
            for node_id in value.nodes:
                if node_id not in self._peers.dead_nodes:
                    sizes[node_id] += value.size_bytes
        return max(sizes, key=lambda each: (sizes[each], each == self._node_id), default=None)

    def _send(self, request: Request, node_id: NodeId, **changes: object) -> None:
        if node_id != self._node_id or not self._may_move:
            agent = self._peers.link(node_id)
        elif (agent := self._own_agent) is None or agent not in self._joined:  # type: ignore[assignment]
            agent = self._own_agent = self._peers.open(node_id)
        request.agent = agent
        if agent not in self._joined:
            self._joined.add(agent)
            agent.send(wire.Join(self._job))
        request.message = replace(request.message, **changes)
        agent.send(request.message)

    def cancel(self, request: Request) -> None:
        self._take(request.message.request_id)
        if request.agent is not None:
            request.agent.send(wire.CancelRequest(request.message.request_id))

    def _take(self, request_id: int) -> Request | None:
        if (request := self.requests.pop(request_id, None)) is not None:
            del request.queue.requests[request_id]
        return request

    def _withdraw(self, request: Request) -> None:
        self._take(request.message.request_id)
        request.queue.put_back([request.task] if request.task else [])

    def _fail_all(self, queue: TaskQueue, cause: Cause, detail: str) -> None:
        for task in queue.take_all():
            if task.state == QUEUED:
                error = _ERRORS.get(cause, errors.RaySystemError)
                self._tasks.fail(task, error(f"Task {task.callee.spec.name} cannot run: {detail}"))

    def report_backlog_later(self, queue: TaskQueue) -> None:
        if not self._backlogs:
            self._host.call_later(_BACKLOG_REPORT_S, self._report_backlogs)
        self._backlogs[queue] = None

    def _report_backlogs(self) -> None:
        queues, self._backlogs = self._backlogs, {}
        for queue in queues:
            requests = list(queue.requests.values())
            if requests and (agent := requests[-1].agent) is not None:
                shared = sum(request.task is None for request in requests)
                count = max(len(queue.plain) + len(queue.placed) - shared, 0)
                agent.send(wire.Backlog(requests[-1].message.request_id, count))

    @handles(wire.Granted)
    def on_granted(self, agent: Link, grant: wire.Granted) -> None:
        if (request := self._take(grant.request_id)) is None:
            agent.send(wire.ReturnLease(grant.lease_id))
            return
        link = self._peers.link(grant.worker_id)
        lease = Lease(grant.lease_id, agent, link, self._slots.setdefault(link, {}), request.queue)
        lease.keys = {value.key for value in request.message.args}
        self.leases[agent, lease.id] = lease
        if grant.pull_s > NOTABLE_FETCH_S and (task := request.task) is not None:
            task.delays = replace(task.delays or Delays(), pull_s=grant.pull_s)
        request.queue.on_granted(lease, request.task)

    @handles(wire.Redirected)
    def on_redirected(self, agent: Link, message: wire.Redirected) -> None:
        if (request := self.requests.get(message.request_id)) is not None:
            if message.draining and agent.peer not in request.message.draining:
                draining = [*request.message.draining, agent.peer]
                request.message = replace(request.message, draining=draining)
            self._send(request, message.node_id, sticky=True, hops=request.message.hops + 1)

    @handles(wire.Refused)
    def on_refused(self, _agent: Link, message: wire.Refused) -> None:
        if (request := self.requests.get(message.request_id)) is None:
            return
        request.agent = None
        if message.cause != Cause.BUSY:
            self._fail_all(request.queue, message.cause, message.detail)
            return
        request.refusals += 1
        asked = request.message
        if request.refusals == _REFUSALS_BEFORE_WARNING and asked.demand.selector:
            self._groups.report_refused(self._job.id, asked.name, asked.demand)
        self._host.call_later(
            _RESEND_PAUSE_S if message.detail else 0, partial(self._route, request)
        )

    @handles(wire.ArgsMissing)
    def on_args_missing(self, _agent: Link, message: wire.ArgsMissing) -> None:
        if (request := self._take(message.request_id)) is None:
            return
        if (task := request.task) is None:
            request.queue.spread_out()  # so that the next to ask is a task, which can be told
            return
        request.queue.pump_soon()
        values = {value.key: value for value in request.message.args}
        for key, miss, detail in message.failures:
            error = self._on_miss(object_of_key(key), values[key], miss, detail)
            if error is not None:
                self._tasks.fail(task, error)
                return
        self._tasks.start(task)

    # Leases

    def give_back(self, lease: Lease) -> None:
        lease.agent.send(wire.ReturnLease(lease.id))
        self.forget(lease)

    def give_back_unless_used(self, lease: Lease) -> None:
        """Soon. A worker that has had no call does not report that it is idle."""
        self._host.call_later(_STALL_CHECK_S, partial(self._give_back_if_unused, lease))

    def _give_back_if_unused(self, lease: Lease) -> None:
        if not (lease.ended or lease.answered or lease.sent):
            self.give_back(lease)

    def say_farewell(self) -> None:
        """Before its links close by plan, so that no worker is killed for a finished task."""
        for lease in [lease for lease in self.leases.values() if not lease.sent]:
            self.give_back(lease)
        for agent in filter(self._joined.__contains__, self._peers.known):
            agent.send(wire.Farewell([number for link, number in self.leases if link is agent]))

    def recall(self, lease: Lease, kill_index: int = -1, spare: bool = False) -> None:
        self._retire(lease)
        lease.agent.send(wire.RecallLease(lease.id, kill_index, spare))

    def forget(self, lease: Lease) -> None:
        self._retire(lease)
        self.leases.pop((lease.agent, lease.id), None)

    def _retire(self, lease: Lease) -> None:
        if not lease.ended:
            lease.ended = True
            queue = lease.queue
            if lease in queue.busy:
                queue.busy.remove(lease)
                queue.pump_soon()
            elif lease in queue.family.idle:
                queue.family.idle.remove(lease)

    def check_later(self, lease: Lease) -> None:
        if not self._to_check:
            self._host.call_later(_STALL_CHECK_S, self._check_pipelines)
        self._to_check[lease] = None

    def _check_pipelines(self) -> None:
        """Take back the tasks that are queued behind one that turned out to be slow."""
        leases, self._to_check = self._to_check, {}
        for lease in leases:
            if lease.ended or len(lease.sent) < 2:
                lease.answered_at_check = -1
                continue
            callee = lease.sent[0].callee
            if lease.answered == lease.answered_at_check:
                callee.mean_s = max(callee.mean_s, _STALL_CHECK_S)
                self.recall(lease)
            elif callee.mean_s * len(lease.sent) > 25 * PIPELINE_S:
                self.recall(lease)
            else:
                lease.answered_at_check = lease.answered
                self.check_later(lease)

    @handles(wire.LeaseEnded)
    def on_lease_ended(self, agent: Link, message: wire.LeaseEnded) -> None:
        if (lease := self.leases.get((agent, message.lease_id))) is not None:
            self._take_back(lease, message.started)

    def _take_back(self, lease: Lease, started: int) -> None:
        self._retire(lease)
        unstarted = [lease.sent.pop() for _ in range(lease.answered + len(lease.sent) - started)]
        queue, link = lease.queue, lease.link
        queue.put_back([task for task in reversed(unstarted) if self._tasks.take_back(task)])
        if not lease.sent:
            self.forget(lease)
        assert link is not None
        queue.unreachable_workers = 0 if link.established else queue.unreachable_workers + 1
        if queue.unreachable_workers >= _MAX_UNREACHABLE_WORKERS:
            queue.unreachable_workers = 0
            detail = (
                f"the workers of node {lease.node_id.hex()} cannot be reached. Nodes must be able "
                "to connect to one another on every TCP port."
            )
            self._fail_all(queue, Cause.UNSCHEDULABLE, detail)

    @handles(wire.WorkerLost)
    def on_worker_lost(self, agent: Link, message: wire.WorkerLost) -> None:
        if (lease := self.leases.get((agent, message.lease_id))) is not None:
            self._lose(lease, message.cause, message.detail)

    def _lose(self, lease: Lease, cause: Cause, detail: str) -> None:
        assert lease.link is not None
        if not lease.link.established:
            self._take_back(lease, 0)
        self.forget(lease)
        while lease.sent:
            task = lease.sent.popleft()
            error = _ERRORS.get(cause, errors.WorkerCrashedError)(
                f"Task {task.callee.spec.name} did not finish: {detail}"
            )
            if cause == Cause.GROUP_REMOVED:
                self._tasks.fail(task, error)
            elif isinstance(error, errors.OutOfMemoryError):
                blameless = cause == Cause.CROWDED_OUT and task.attempt < _FREE_MEMORY_RETRIES
                delay_s = min(0.25 * 2 ** min(task.attempt, 8), 60.0)
                self._tasks.retry_or_fail(task, error, not blameless, delay_s)
            else:
                self._tasks.retry_or_fail(task, error, charged=cause != Cause.DRAINED)

    def on_closed(self, link: Link, reason: str) -> None:
        if self._slots.pop(link, None) is not None:
            self._code_sent.pop(link, None)
            for lease in [lease for lease in self.leases.values() if lease.link is link]:
                self._on_worker_closed(lease, reason)
        if link not in self._joined:
            return
        self._joined.discard(link)
        for request in self.requests.values():
            if request.agent is link:
                request.agent = None
                self._host.call_later(_RESEND_PAUSE_S, partial(self._route, request))
        for lease in [lease for lease in self.leases.values() if lease.agent is link]:
            # Its worker is being ended too. Replies may still be on their way, and end with it.
            assert lease.link is not None
            self._retire(lease)
            if lease.link not in self._slots or not lease.sent:
                self._on_worker_closed(lease, reason)
            else:
                self._host.call_later(_ORPHAN_WAIT_S, partial(self._end_orphan, lease, reason))

    def _end_orphan(self, lease: Lease, reason: str) -> None:
        """After a mere reset the worker lives on, and has dropped the calls that it had queued."""
        if lease.sent and lease.link is not None:
            lease.link.close(reason)

    @handles(wire.Parting)
    def on_parting(self, agent: Link, message: wire.Parting) -> None:
        if any(lease.agent is agent for lease in self.leases.values()):
            self._host.call_later(_RESEND_PAUSE_S, partial(self.on_parting, agent, message))
        else:
            agent.send(message)

    def _on_worker_closed(self, lease: Lease, reason: str) -> None:
        assert lease.link is not None
        self._retire(lease)
        if lease.agent in self._joined:
            lease.agent.send(wire.AskWhyLost(lease.id, lease.link.peer))
        else:
            node = node_of(lease.link.peer).hex()
            self._lose(lease, Cause.NODE_DIED, f"its node {node} is gone ({reason}).")
