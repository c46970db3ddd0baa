"""Leases: a worker and its resources, lent to one caller.

A caller sends `RequestLease`. `waiting.py` decides where and when it runs, and books the
resources; this file finds the worker and answers `Granted`. From then on the caller sends calls
straight to the worker. A lease ends in one of two ways.

    by `ReturnLease`   The holder has every answer. The worker is free at once.
    by a recall        The agent stops the worker's claims (`model/claims.py`), which tells it how
                       many calls have started. The holder gets that number in `LeaseEnded`, and
                       takes the rest back. The worker gets `EndLease`, and is free at `LeaseDone`.

A recall needs no help from the holder or the worker, either of which may be stuck. It is made when

    the worker is `Idle`, `Blocked`, `Spent` or `TidyingUp`, or has died
    the holder asks, because its tasks are stuck behind a slow one or are being cancelled
    the holder has died, or has never used the lease
    others have waited too long, the lease's placement group is removed, or the node drains

If its link to the worker breaks, the holder sends `AskWhyLost`. `WorkerLost` answers it once the
lease has ended, if need be by a kill, so no task is retried while it may still run on a live node.

Once its holder is gone, a worker that is slow to say `LeaseDone` is killed, with all that it owns.
Only the holder can tell a running task from a stalled worker, which it does in its `Farewell`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Protocol

from shoal.model.ids import ProcessId
from shoal.model.resources import Amounts
from shoal.model.settings import WORKER_EXIT_GRACE_S
from shoal.model.specs import JobSpec
from shoal.node.worker_records import Failure, Worker
from shoal.node.workers import WorkerPool
from shoal.scheduling.ledger import Booking, NodeLedger
from shoal.wire.host import Host, Link
from shoal.wire.messages import leases as wire
from shoal.wire.messages.leases import Cause
from shoal.wire.messages.processes import Blocked, EndLease, Hurry, Idle, LeaseDone, Spent
from shoal.wire.routing import handles

_UNUSED_S = 1.0
_ORPHAN_GRACE_S = 0.2

# Tasks that are alike: job, function, depth of nesting and resources.
TaskClass = tuple[ProcessId, bytes, int, Amounts]


class Pins(Protocol):
    def release(self) -> None: ...


def class_of(job: JobSpec, request: wire.RequestLease, code_id: bytes = b"") -> TaskClass:
    return job.id, code_id or request.code_id, request.scope.depth, request.demand.amounts


class Lease:
    def __init__(
        self,
        table: Leases,
        holder: Link,
        job: JobSpec,
        request: wire.RequestLease,
        booking: Booking,
        pins: Pins | None,
    ) -> None:
        self.id = 0  # until it has a worker
        self.holder = holder
        self.job = job
        self.request = request
        self.booking = booking
        self.pins = pins
        self.task_class = class_of(job, request)
        self.line = holder, request.code_id
        self.worker: Worker | None = None
        self.granted_at = 0.0
        self.started: int | None = None  # known once it has been recalled
        self.hurried = False
        self.is_answered = False  # its holder has said so
        self.refusal: Failure | None = None
        self.on_finished: Callable[[], object] | None = None
        self._table = table

    def on_worker_exiting(self, _worker: Worker) -> None:
        self._table.on_worker_exiting(self)

    def on_worker_died(self, _worker: Worker) -> None:
        self._table.recall(self)
        self._table.finish(self)


class Leases:
    def __init__(
        self, host: Host, ledger: NodeLedger, pool: WorkerPool, on_change: Callable[[], object]
    ) -> None:
        self.all: dict[Lease, None] = {}  # oldest first
        self.by_class: Counter[TaskClass] = Counter()
        self.by_line: Counter[tuple[Link, bytes]] = Counter()
        self.on_worker_free: Callable[[ProcessId], object] = lambda _: None
        self._host = host
        self._ledger = ledger
        self._pool = pool
        self._on_change = on_change
        self._by_id: dict[int, Lease] = {}
        self._last_id = 0
        self._checking = False

    def open(
        self,
        holder: Link,
        job: JobSpec,
        request: wire.RequestLease,
        booking: Booking,
        pins: Pins | None,
        pull_s: float,
    ) -> None:
        lease = Lease(self, holder, job, request, booking, pins)
        self.all[lease] = None
        self.by_class[lease.task_class] += 1
        self.by_line[lease.line] += 1
        on_worker = partial(self._grant, lease, pull_s)
        self._pool.acquire(job, request.scope, request.demand, booking.gpus, False, on_worker)

    def _grant(self, lease: Lease, pull_s: float, worker: Worker | Failure) -> None:
        request_id = lease.request.request_id
        refusal = worker if isinstance(worker, Failure) else lease.refusal
        if isinstance(worker, Worker):
            lease.worker, worker.tenant = worker, lease
        if refusal is not None or lease.holder.closed:
            if refusal is not None:
                lease.holder.send(wire.Refused(request_id, *refusal))
            self.finish(lease)
            return
        assert isinstance(worker, Worker)
        lease.id = self._last_id = self._last_id + 1
        lease.granted_at = self._host.now()
        self._by_id[lease.id] = lease
        worker.detached |= lease.request.scope.detached
        worker.process.reset_claims()
        worker.process.label = lease.request.name
        lease.holder.send(wire.Granted(request_id, lease.id, worker.id, pull_s))
        if not self._checking:
            self._checking = True
            self._host.call_later(_UNUSED_S, self._check_unused)

    def _check_unused(self) -> None:
        """A worker that was never sent a call does not know of its lease, and cannot report it."""
        self._checking = False
        for lease in list(self._by_id.values()):
            assert lease.worker is not None
            if lease.started is None and not lease.worker.process.count_claims():
                if self._host.now() - lease.granted_at >= _UNUSED_S:
                    self.recall(lease)
                elif not self._checking:
                    self._checking = True
                    self._host.call_later(_UNUSED_S, self._check_unused)

    def recall(self, lease: Lease) -> None:
        if lease.id and lease.started is None:
            assert lease.worker is not None
            lease.started = lease.worker.process.recall_claims()
            lease.holder.send(wire.LeaseEnded(lease.id, lease.started))
            lease.worker.process.link.send(EndLease(lease.id))

    def hurry(self, lease: Lease) -> None:
        if lease.id and not lease.hurried:
            assert lease.worker is not None
            lease.hurried = True
            lease.worker.process.link.send(Hurry(lease.id))

    def abort(self, lease: Lease, cause: Cause, detail: str) -> None:
        """End it now, and whatever it is running."""
        if lease not in self.all:
            return
        self.recall(lease)
        if lease.worker is None:
            # Nothing has run, so a drain only sends the request elsewhere.
            lease.refusal = Failure(Cause.BUSY if cause == Cause.DRAINED else cause, detail)
        elif lease.started and lease.worker.end is None:  # else its end is in hand
            self._pool.kill(lease.worker, cause, detail)

    def finish(self, lease: Lease) -> None:
        del self.all[lease]
        self._by_id.pop(lease.id, None)
        self._count_down(self.by_class, lease.task_class)
        self._count_down(self.by_line, lease.line)
        self._ledger.release(lease.booking)
        if lease.pins is not None:
            lease.pins.release()
        if lease.worker is not None:
            self._pool.release(lease.worker)
        if lease.on_finished is not None:
            lease.on_finished()
        self._on_change()

    @staticmethod
    def _count_down(counts: Counter, key: object) -> None:  # type: ignore[type-arg]
        counts[key] -= 1
        if not counts[key]:
            del counts[key]

    # From holders

    @handles(wire.ReturnLease)
    def on_return(self, _link: Link, message: wire.ReturnLease) -> None:
        if (lease := self._by_id.get(message.lease_id)) is not None and lease.started is None:
            self.finish(lease)

    @handles(wire.RecallLease)
    def on_recall(self, _link: Link, message: wire.RecallLease) -> None:
        if (lease := self._by_id.get(message.lease_id)) is not None:
            self.recall(lease)
            if lease.started != message.kill_index + 1:
                return
            if message.bequeath and lease.started and lease.worker is not None:
                self._pool.cut_short(lease.worker, Cause.KILLED, "its caller has ended.")
            else:
                self.abort(lease, Cause.KILLED, "it was cancelled with force=True.")

    @handles(wire.AskWhyLost)
    def on_ask_why_lost(self, link: Link, message: wire.AskWhyLost) -> None:
        def answer() -> None:
            unknown = Failure(Cause.CRASH, "the link to its worker broke.")
            why = self._pool.deaths.get(message.worker_id, unknown)
            link.send(wire.WorkerLost(message.lease_id, *why))

        def kill() -> None:
            if lease in self.all and lease.worker is not None and not lease.worker.exiting:
                lease.worker.process.kill()

        if (lease := self._by_id.get(message.lease_id)) is None:
            answer()
        else:
            lease.on_finished = answer
            self.recall(lease)
            # Most likely its worker is dying already, and the exit will say why.
            self._host.call_later(_ORPHAN_GRACE_S, kill)

    @handles(wire.Farewell)
    def on_farewell(self, link: Link, message: wire.Farewell) -> None:
        for lease in self.all:
            if lease.holder is link and lease.started is not None:
                lease.is_answered = lease.id not in message.unanswered

    def on_holder_closed(self, link: Link) -> None:
        for lease in [lease for lease in self.all if lease.holder is link]:
            self.recall(lease)
            if not lease.is_answered:
                abort = partial(self.abort, lease, Cause.KILLED, "its caller is gone.")
                self._host.call_later(_ORPHAN_GRACE_S, abort)

    # From workers

    def _lease_of(self, link: Link, lease_id: int | None = None) -> Lease | None:
        lease = self._pool.tenant_of(link)
        return lease if isinstance(lease, Lease) and lease_id in (None, lease.id) else None

    def on_worker_exiting(self, lease: Lease) -> None:
        assert lease.worker is not None
        self.recall(lease)
        self._pool.set_deadline(lease.worker, WORKER_EXIT_GRACE_S)

    @handles(Idle)
    def on_idle(self, link: Link, message: Idle) -> None:
        if (lease := self._lease_of(link, message.lease_id)) is not None:
            self.recall(lease)

    @handles(LeaseDone)
    def on_done(self, link: Link, message: LeaseDone) -> None:
        if (lease := self._lease_of(link, message.lease_id)) is not None:
            self.finish(lease)
            self.on_worker_free(link.peer)

    @handles(Spent)
    def on_spent(self, link: Link, _message: Spent) -> None:
        self._pool.spend(self._pool.by_link[link])
        if (lease := self._lease_of(link)) is not None:
            self.recall(lease)

    @handles(Blocked)
    def on_blocked(self, link: Link, message: Blocked) -> None:
        if (lease := self._lease_of(link)) is None:
            return
        if message.blocked:
            self.recall(lease)  # it may be waiting for a task that is in line behind it
            self._count_down(self.by_class, lease.task_class)
            lease.task_class = class_of(lease.job, lease.request, message.code_id)
            self.by_class[lease.task_class] += 1
            self._ledger.lend_cpu(lease.booking)
        else:
            self._ledger.reclaim_cpu(lease.booking)
        self._on_change()
