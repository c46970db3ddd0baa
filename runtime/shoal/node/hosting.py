"""The actors and bundles that the head has put on this node."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial

from shoal.model.ids import ObjectId
from shoal.model.settings import ACTOR_EXIT_GRACE_S, ORPHAN_EXIT_GRACE_S, SLOW_EXIT_S
from shoal.node.cluster import Cluster
from shoal.node.leases import Leases
from shoal.node.sharing import Claim, Sharing
from shoal.node.waiting import Waiting
from shoal.node.worker_records import Failure, Worker
from shoal.node.workers import WorkerPool
from shoal.scheduling.ledger import Booking, NodeLedger
from shoal.wire.host import Host, Link
from shoal.wire.messages import nodes as wire
from shoal.wire.messages.head import KillActor
from shoal.wire.messages.leases import Cause
from shoal.wire.messages.processes import ActorExiting, Construct, Constructed, EndActor
from shoal.wire.routing import handles

_REMEMBERED_ENDS = 1000
# An orphan that has not left its running call by then cannot be interrupted. Many need more time.
_INTERRUPT_S = 3.0
_INTERRUPT_PER_ACTOR_S = 0.02
_GROUP_REMOVED = "its placement group was removed."


class Actor:
    def __init__(self, hosting: Hosting, order: wire.StartActor, booking: Booking) -> None:
        self.spec = order.spec
        self.incarnation = order.incarnation
        self.booking = booking
        self.worker: Worker | None = None
        self.constructed = False
        self.label = ""
        self.orphaned = False
        self.declared_dead = False  # to the head, while its hooks still run
        self._hosting = hosting

    def describe(self) -> wire.HostedActor:
        worker = self.worker
        worker_id = worker.id if worker and self.constructed else None
        pid = worker.process.pid if worker else 0
        return wire.HostedActor(self.spec.id, self.incarnation, worker_id, pid, self.label)

    def on_worker_exiting(self, worker: Worker) -> None:
        self._hosting.on_worker_exiting(self, worker)

    def on_worker_died(self, worker: Worker) -> None:
        assert worker.end is not None
        self._hosting.end(self, worker.end)


class Hosting:
    def __init__(
        self,
        host: Host,
        cluster: Cluster,
        ledger: NodeLedger,
        pool: WorkerPool,
        leases: Leases,
        waiting: Waiting,
        sharing: Sharing,
        on_change: Callable[[], object],
    ) -> None:
        self.actors: dict[ObjectId, Actor] = {}
        # A head that was away when these ended is told again.
        self.ended: deque[wire.ActorEnded] = deque(maxlen=_REMEMBERED_ENDS)
        self._host = host
        self._cluster = cluster
        self._ledger = ledger
        self._pool = pool
        self._leases = leases
        self._waiting = waiting
        self._sharing = sharing
        self._on_change = on_change

    def _answer(self, message: object) -> None:
        self._cluster.head.send(message)
        self._cluster.on_load_changed()
        self._cluster.report_now()

    # Actors

    @handles(wire.StartActor)
    def on_start(self, _link: Link, order: wire.StartActor) -> None:
        refuse = partial(self._answer, wire.ActorBooked(order.spec.id, order.incarnation, False))
        claim = Claim([order.spec.demand], partial(self._book, order), refuse)
        self._sharing.claim(order.spec.id, claim, order.patience_s)

    def _book(self, order: wire.StartActor) -> bool:
        spec = order.spec
        if self._cluster.draining or spec.id in self.actors:
            return False
        if (booking := self._ledger.book(spec.demand, committed=True)) is None:
            return False
        actor = self.actors[spec.id] = Actor(self, order, booking)
        self._answer(wire.ActorBooked(spec.id, order.incarnation, True))
        on_worker = partial(self._construct, actor, order)
        self._pool.acquire(order.job, spec.scope, spec.demand, booking.gpus, True, on_worker)
        return True

    def _construct(self, actor: Actor, order: wire.StartActor, worker: Worker | Failure) -> None:
        if self.actors.get(actor.spec.id) is not actor:
            if isinstance(worker, Worker):
                self._pool.kill(worker, Cause.KILLED, "its actor was stopped.")
        elif isinstance(worker, Failure):
            self.end(actor, worker)
        else:
            actor.worker, worker.tenant = worker, actor
            worker.process.label = actor.spec.class_name
            worker.detached = actor.spec.scope.detached
            construct = Construct(
                order.spec, order.code, order.constructor, order.restarted, order.incarnation,
                order.state,
            )  # fmt: skip
            worker.process.link.send(construct)

    @handles(Constructed)
    def on_constructed(self, link: Link, message: Constructed) -> None:
        actor: Actor = self._pool.tenant_of(link)
        if message.error:
            self._expect_exit(actor, Cause.CONSTRUCTOR, f"its constructor raised:\n{message.error}")
        elif self._pool.by_link[link].end is None:  # else it has been stopped, as one not yet alive
            actor.constructed, actor.label = True, message.label
            if message.label and actor.worker is not None:
                actor.worker.process.label = message.label
            self._cluster.head.send(wire.ActorReady(actor.describe()))

    @handles(ActorExiting)
    def on_exiting(self, link: Link, _message: ActorExiting) -> None:
        worker = self._pool.by_link[link]
        if worker.end is not None and worker.end.cause == Cause.DRAINED:
            worker.end = None  # a move would bring it back
        self._expect_exit(self._pool.tenant_of(link), Cause.EXITED, "it called exit_actor().")

    def _expect_exit(self, actor: Actor, cause: Cause, detail: str) -> None:
        assert actor.worker is not None
        actor.worker.end = actor.worker.end or Failure(cause, detail)
        has_deadline = actor.worker.deadline is not None or actor.worker.bequeaths
        if cause != Cause.DRAINED and not has_deadline:  # a drain has its own
            self._pool.set_deadline(actor.worker, ACTOR_EXIT_GRACE_S)

    def on_worker_exiting(self, actor: Actor, worker: Worker) -> None:
        if actor.orphaned:
            self._pool.set_deadline(worker, ORPHAN_EXIT_GRACE_S)
        elif worker.end is None:
            self._pool.set_deadline(worker, ACTOR_EXIT_GRACE_S)
        self._host.call_later(SLOW_EXIT_S, partial(self._declare_dead, actor, worker))

    def _declare_dead(self, actor: Actor, worker: Worker) -> None:
        cause, detail = worker.end or (Cause.CRASH, "its worker is exiting.")
        may_return = actor.spec.may_return if cause == Cause.DRAINED else actor.spec.max_restarts
        is_final = cause in (Cause.EXITED, Cause.CONSTRUCTOR) or not may_return
        if is_final and not (worker.dead or actor.orphaned):
            actor.declared_dead = True
            detail = f"{detail}\n{worker.last_words}".rstrip()
            self._cluster.head.request(KillActor(actor.spec.id, cause, detail))

    @handles(wire.StopActor)
    def on_stop(self, _link: Link, order: wire.StopActor) -> None:
        actor = self.actors.get(order.id)
        if actor is not None and actor.incarnation == order.incarnation:
            if not actor.declared_dead:
                self.stop(actor, order.cause, order.detail, order.orphaned, order.bequeath)
        elif self._sharing.withdraw(order.id):
            self._answer(wire.ActorBooked(order.id, order.incarnation, False))

    def stop(
        self,
        actor: Actor,
        cause: Cause,
        detail: str,
        orphaned: bool = False,
        bequeath: bool = False,
    ) -> None:
        if actor.worker is None:
            self.end(actor, Failure(cause, detail))
        elif actor.constructed and orphaned:
            self._orphan(actor, actor.worker, Failure(cause, detail), bequeath)
        elif actor.constructed and cause in (Cause.UNREFERENCED, Cause.DRAINED):
            self._expect_exit(actor, cause, detail)
            time_left_s = self._cluster.leaves_at - self._host.wall_time()
            actor.worker.process.link.send(EndActor(cause == Cause.DRAINED, False, time_left_s))
        elif bequeath or cause in (Cause.UNREFERENCED, Cause.DRAINED):
            self._pool.cut_short(actor.worker, cause, detail)
        else:
            self._pool.kill(actor.worker, cause, detail)

    def _orphan(self, actor: Actor, worker: Worker, why: Failure, bequeath: bool) -> None:
        if worker.deadline is None and not worker.bequeaths:  # else it keeps the time that it has
            actor.orphaned, worker.end = True, worker.end or why
            grace_s = _INTERRUPT_S + _INTERRUPT_PER_ACTOR_S * len(self.actors)
            self._pool.set_deadline(worker, ORPHAN_EXIT_GRACE_S if worker.exiting else grace_s)
        worker.process.link.send(EndActor(why.cause == Cause.DRAINED, True, bequeath=bequeath))

    def end(self, actor: Actor, why: Failure) -> None:
        del self.actors[actor.spec.id]
        self._ledger.release(actor.booking)
        self.ended.append(wire.ActorEnded(actor.spec.id, actor.incarnation, *why))
        self._answer(self.ended[-1])
        self._on_change()

    # Bundles

    @handles(wire.ReserveBundles)
    def on_reserve(self, _link: Link, order: wire.ReserveBundles) -> None:
        def reserve() -> bool:
            if self._cluster.draining:
                return False
            if reserved := self._ledger.reserve_bundles(order.group_id, order.bundles):
                self._answer(wire.BundlesReserved(order.group_id, order.round, True))
            return reserved

        refuse = partial(self._answer, wire.BundlesReserved(order.group_id, order.round, False))
        claim = Claim(list(order.bundles.values()), reserve, refuse)
        self._sharing.claim(order.group_id, claim, order.patience_s)

    @handles(wire.ReleaseBundles)
    def on_release(self, _link: Link, order: wire.ReleaseBundles) -> None:
        group_id = order.group_id
        self._sharing.withdraw(group_id)
        self._ledger.release_bundles(group_id, order.indices)
        if order.indices is None:
            self._waiting.refuse_group(group_id, Cause.GROUP_REMOVED, _GROUP_REMOVED)
            for lease in list(self._leases.all):
                if lease.request.demand.group_id == group_id:
                    self._leases.abort(lease, Cause.GROUP_REMOVED, _GROUP_REMOVED)
        self._cluster.report_now()
        self._on_change()
