"""Wires the parts of a node agent together, and hands them their events."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from random import Random
from typing import TYPE_CHECKING, Any

from shoal.model.ids import NodeId, ProcessId, node_of
from shoal.model.resources import Demand, NodeLoad
from shoal.model.specs import JobSpec
from shoal.node.cluster import Cluster
from shoal.node.directory import Directory
from shoal.node.drain import Draining
from shoal.node.driver_ends import DriverEnds
from shoal.node.evacuation import Evacuation
from shoal.node.heirs import Heirs
from shoal.node.hosting import Hosting
from shoal.node.leases import Leases
from shoal.node.losses import Losses
from shoal.node.sharing import Sharing
from shoal.node.spawning import Spawner
from shoal.node.stopping import Stopping
from shoal.node.taking import Taking
from shoal.node.task_relay import TaskRelay
from shoal.node.waiting import Waiting
from shoal.node.worker_history import WorkerHistory
from shoal.node.worker_records import Worker
from shoal.node.workers import WorkerPool
from shoal.scheduling.ledger import NodeLedger
from shoal.store.service import CLIENT_MESSAGES
from shoal.wire.head_client import HeadClient
from shoal.wire.host import Host, Link
from shoal.wire.messages import nodes as wire
from shoal.wire.messages.processes import (
    Attach,
    Attached,
    FlushOutput,
    HeadChanged,
    Membership,
    NodeGone,
    Notice,
)
from shoal.wire.peers import Peers
from shoal.wire.routing import deliver, handles, routes

if TYPE_CHECKING:
    from shoal.store.events import StoreEvents
    from shoal.store.service import StoreService

_JOB_END_PATIENCE_S = 5.0


class Agent:
    def __init__(
        self,
        host: Host,
        membership: Membership,
        spawner: Spawner,
        make_store: Callable[[StoreEvents], StoreService],
        on_exit: Callable[[int, str], object],
        rng: Random,
    ) -> None:
        self.host = host
        self.membership = membership
        self.drivers: dict[Link, JobSpec] = {}
        self._sessions: set[Link] = set()  # those drivers that can move
        self.on_joined: Callable[[], object] = lambda: None
        head = HeadClient(host, membership.head_address)
        self.peers = peers = Peers(host, self, head, membership.node.id, head.send)
        self.ledger = ledger = NodeLedger(membership.node.total)
        self.cluster = cluster = Cluster(host, head, membership, ledger, peers, self, rng)
        self.directory = Directory(peers, make_store)
        self.store = store = self.directory.store
        self.pool = pool = WorkerPool(host, membership, spawner, self, self.notify)
        self.leases = leases = Leases(host, ledger, pool, self._on_room)
        self.waiting = waiting = Waiting(host, cluster, ledger, leases, store, self.notify)
        self.sharing = sharing = Sharing(host, leases, waiting)
        self.hosting = Hosting(host, cluster, ledger, pool, leases, waiting, sharing, self._on_room)
        self._evacuation = Evacuation(host, cluster, peers, store, self.directory)
        losses = Losses(cluster, peers, pool, self._evacuation, self.drivers.values)
        self.draining = Draining(
            host, cluster, pool, leases, waiting, sharing, self.hosting, self._evacuation,
            losses, self.has_drivers, on_exit,
        )  # fmt: skip
        self.driver_ends = DriverEnds(host, cluster.head.send)
        self.stopping = Stopping(host, pool, leases, self.hosting)
        self.task_relay = TaskRelay(host, cluster.head.send)
        self.worker_history = WorkerHistory(host, pool.by_id)
        self.routes = routes(
            self,
            peers,
            pool,
            Heirs(pool),
            leases,
            waiting,
            self.directory,
            self.hosting,
            self.draining,
            self._evacuation,
            Taking(cluster, store),
            self.driver_ends,
            self.task_relay,
            cluster.event_log,
            cluster.neighbours,
        )
        self.routes.update(dict.fromkeys(CLIENT_MESSAGES, store.on_message))
        cluster.head.routes.update(routes(self, self.hosting, self.draining))
        pool.on_ready, pool.on_gone = self._on_worker_ready, self._on_worker_gone
        self._spawner = spawner
        self._on_exit = on_exit
        # A head that missed the start of these must still end what they left behind.
        self._ended_jobs: deque[JobSpec] = deque(maxlen=16)
        self._serve_due = False
        self._nodes_changed = False
        self._idle_since: float | None = None

    def add_parts(self, *parts: object) -> None:
        """They get the messages that they handle, also those that another part got until now."""
        self.routes.update(routes(*parts))
        self.cluster.head.routes.update(routes(*parts))

    def local_links(self) -> list[Link]:
        return [*self.drivers, *(worker.process.link for worker in self.pool.by_id.values())]

    def _living(self) -> list[ProcessId]:
        return [*(link.peer for link in self.local_links()), *self.driver_ends.awaited]

    def has_drivers(self) -> bool:
        return bool(self.drivers or self.driver_ends.awaited)

    def notify(self, job_id: ProcessId, text: str) -> None:
        self.peers.owner_link(job_id).send(Notice(job_id, text))

    def exit(self, status: int, reason: str) -> None:
        self._on_exit(status, reason)

    # Receiver

    def on_messages(self, link: Link, messages: list[Any]) -> None:
        if link in self.peers.known or self.peers.admit(link):
            deliver(self.routes, link, messages)

    def on_closed(self, link: Link, _reason: str) -> None:
        is_to_owner = self.peers.to_owners.get(link.peer) is link
        outgoing = self.peers.forget(link)
        self.waiting.on_closed(link)
        self.leases.on_holder_closed(link)
        self.store.on_client_closed(link)
        self.task_relay.on_closed(link)
        self.driver_ends.on_closed(link)
        if is_to_owner:
            worker = self.pool.by_link.get(link)
            self.directory.on_closed(link, not worker.bequeaths if worker else link in self.drivers)
        if outgoing:
            self._evacuation.on_closed(link)
        if link in self.pool.by_link:
            self.pool.on_closed(link)
        elif (job := self.drivers.pop(link, None)) is not None:
            self._sessions.discard(link)
            if job.id == link.peer:
                self._ended_jobs.append(job)
            self.driver_ends.on_driver_left(link.peer)
            self.cluster.report_soon()

    # Local processes

    @handles(Attach)
    def on_attach(self, link: Link, message: Attach) -> None:
        self.drivers[link] = message.job
        link.send(Attached(self.membership))
        self._introduce(link)
        self.cluster.others.watch()
        if message.job.id == link.peer:  # and not a process that a session is about to move to
            self.cluster.head.send(wire.JobStarted(message.job))
        self.cluster.report_soon()

    def on_session(self, link: Link) -> None:
        """That driver is a client's session. Its owner is reached on a link that can follow it."""
        self._sessions.add(link)
        del self.peers.to_owners[link.peer]
        self.cluster.report_soon()

    def _on_worker_ready(self, worker: Worker) -> None:
        self._introduce(worker.process.link)
        self.cluster.depend_on(worker.kind.job_id)

    def _introduce(self, link: Link) -> None:
        self.peers.to_owners[link.peer] = link
        for node_id, why in list(self.peers.dead_nodes.items())[-64:]:
            link.send(NodeGone(node_id, why.partition(" died: ")[2]))

    def _on_worker_gone(self, worker: Worker) -> None:
        self.worker_history.on_gone(worker)
        self.cluster.head.send(wire.ProcessGone(worker.id))
        self.cluster.report_soon()

    @handles(wire.CheckProcesses)
    def on_check_processes(self, link: Link, message: wire.CheckProcesses) -> None:
        living = set(self._living())
        for process_id in message.process_ids:
            if process_id not in living:
                link.send(wire.ProcessGone(process_id, self.driver_ends.outcomes.get(process_id)))

    @handles(FlushOutput)
    def on_flush_output(self, link: Link, message: FlushOutput) -> None:
        self._spawner.flush_output()
        if link in self._sessions:  # the answer must follow the output
            link = self.peers.owner_link(self.drivers[link].id)
        link.send(message)

    @handles(Notice)
    def on_notice(self, _link: Link, notice: Notice) -> None:
        self.notify(notice.job_id, notice.text)

    @handles(wire.JobEnded)
    def on_job_ended(self, _link: Link, message: wire.JobEnded) -> None:
        self.pool.end_job(message.job_id)

    # Room, here and elsewhere

    def _on_room(self) -> None:
        self.cluster.on_load_changed()
        self.on_loads_changed()

    def on_loads_changed(self) -> None:
        if not self._serve_due:
            self._serve_due = True
            self.host.call_soon(self._serve)

    def on_nodes_changed(self) -> None:
        self._nodes_changed = True
        self.on_loads_changed()

    def _serve(self) -> None:
        self._serve_due = False
        if self._nodes_changed:
            self._nodes_changed = False
            self.waiting.reconsider()
        self.sharing.serve()

    def on_beat(self) -> None:
        for node_id in self.store.pullers():  # one that vanishes would keep its object pinned
            self.cluster.depend_on(node_id)

    def on_node_gone(self, message: NodeGone) -> None:
        self.store.on_node_died(message.node_id)
        for link in self.local_links():
            link.send(message)
        self.host.call_later(_JOB_END_PATIENCE_S, lambda: self._end_jobs_of(message.node_id))

    def _end_jobs_of(self, node_id: NodeId) -> None:
        """The head ends them sooner, unless their node died before it could tell of them."""
        for job_id in dict.fromkeys(worker.kind.job_id for worker in self.pool.by_id.values()):
            if node_of(job_id) == node_id:
                self.peers.roaming.find_heir(job_id, partial(self._end_unless_moved, job_id))

    def _end_unless_moved(self, job_id: ProcessId, successor: ProcessId | None) -> None:
        if successor is None:
            self.pool.end_job(job_id)

    # The head

    def registration(self, load: NodeLoad) -> wire.RegisterNode:
        self.sharing.withdraw_all()  # the head places them anew
        return wire.RegisterNode(
            self.membership.cluster_id,
            self.membership.node,
            load,
            self._living(),
            [
                *self._ended_jobs,
                *(job for link, job in self.drivers.items() if job.id == link.peer),
            ],
            [actor.describe() for actor in self.hosting.actors.values()],
            list(self.hosting.ended),
            self.ledger.bundles(),
            outcomes=dict(self.driver_ends.outcomes),
        )

    def on_welcome(self, welcome: wire.Welcome) -> None:
        for job_id in welcome.ended_jobs:
            self.pool.end_job(job_id)
        if self.cluster.joined:
            for link in self.local_links():
                link.send(HeadChanged())
        else:
            self.on_joined()

    def activity(self) -> wire.Activity:
        if not self.ledger.is_idle() or self.waiting.asks:
            self._idle_since = None
        elif self._idle_since is None:
            self._idle_since = self.host.wall_time()
        # A session can leave any worker, but may have nowhere to go from the head's node.
        movable = 0 if self.membership.node.is_head else len(self._sessions)
        owns_references = len(self.drivers) > movable
        return wire.Activity(
            self.waiting.pending(), self._running(), self._idle_since, owns_references
        )

    def _running(self) -> list[wire.Pending]:
        kinds: dict[tuple[Demand, str], wire.Pending] = {}
        for lease in self.leases.all:
            demand, name = kind = lease.request.demand, lease.request.name
            if (running := kinds.get(kind)) is None:
                running = kinds[kind] = wire.Pending(demand, 0, name)
            running.count += 1
            if lease.job.id not in running.jobs:
                running.jobs.append(lease.job.id)
        return list(kinds.values())
