"""Which nodes are alive, and what they have free. Only this declares a node dead, and for good.

    its link closes, and its port refuses a probe    dead at once: the process is gone
    it misses its heartbeats                         dead: frozen or cut off
    it is in the journal and does not come back      dead after the grace period

Missed beats are counted and not timed, so a head that was itself stalled blames no one.
"""

from __future__ import annotations

from collections import OrderedDict
from functools import partial
from random import Random
from typing import Any, Protocol

from shoal.head.answers import Refusal, answers
from shoal.head.events import EventLog
from shoal.head.journal import Journal
from shoal.head.news import News
from shoal.head.node_records import REMEMBERED_DEAD, Node
from shoal.model.events import ERROR, INFO, NODE_DIED, NODE_JOINED, NODE_LEFT, node_event
from shoal.model.ids import NodeId, ProcessId, node_of
from shoal.model.resources import NodeLoad
from shoal.scheduling.view import ClusterView
from shoal.wire.host import Host, Link
from shoal.wire.messages import nodes as wire
from shoal.wire.messages.head import DrainNode, Identity, NodeRow
from shoal.wire.messages.processes import Notice
from shoal.wire.routing import handles

# How long a node may take to get room back from its tasks, before another is tried.
PATIENCE_S = 1.0
RETRY_PAUSE_S = 0.01
_PROBE_PAUSE_S = 0.2
_PROOFS_OF_DEATH = ("refused", "reset", "hung up", "another Shoal process")


class Events(Protocol):
    def on_node_registered(self, message: wire.RegisterNode) -> None: ...

    def on_node_unlinked(self, node_id: NodeId) -> None: ...

    def on_node_died(self, node_id: NodeId, reason: str) -> None: ...

    def on_load(self, node_id: NodeId, before: NodeLoad, load: NodeLoad) -> None: ...

    def ended_jobs(self) -> list[bytes]: ...


class Nodes:
    def __init__(
        self,
        host: Host,
        journal: Journal,
        event_log: EventLog,
        identity: Identity,
        events: Events,
        rng: Random,
    ) -> None:
        self.alive: dict[NodeId, Node] = {}
        self.dead: OrderedDict[NodeId, NodeRow] = OrderedDict()
        self.view = ClusterView(identity.settings, rng)  # of those that have a link
        self.news = News(host, self.view, self.alive, self.dead)
        self._host = host
        self._journal = journal
        self._event_log = event_log
        self._identity = identity
        self._settings = settings = identity.settings
        self._events = events
        grace = settings.head_restart_grace_ms / settings.health_check_period_ms
        for node_id, row in journal.load("node", NodeRow).items():
            if row.alive:
                self.alive[node_id] = Node(row, grace)
                host.call_soon(partial(self._probe, node_id))
            else:
                self.dead[node_id] = row
        self._beat_later()

    def send(self, node_id: NodeId, message: object) -> None:
        if (node := self.alive.get(node_id)) is not None:
            node.send(message)

    def notify(self, job_id: ProcessId, text: str) -> None:
        """Warns its driver. A session may have left its first node, and any agent can find it."""
        linked, first = self.view.nodes, node_of(job_id)
        self.send(first if first in linked else next(iter(linked), first), Notice(job_id, text))

    def broadcast(self, message: object) -> None:
        for node in self.alive.values():
            node.send(message)

    def rows(self) -> list[NodeRow]:
        rows = [*(node.row for node in self.alive.values()), *self.dead.values()]
        return sorted(
            rows, key=lambda row: (not row.info.is_head or not row.alive, row.info.started_at)
        )

    def is_current(self, link: Link) -> bool:
        return (node := self.alive.get(link.peer)) is not None and node.link is link

    # Joining

    @handles(wire.RegisterNode)
    def on_register(self, link: Link, message: wire.RegisterNode) -> None:
        info, settings = message.info, self._settings
        if message.cluster_id != self._identity.cluster_id:
            link.send(wire.Fenced("the head has come back without its journal, as a new cluster"))
            return
        if info.id in self.dead:
            link.send(wire.Fenced(f"it was declared dead: {self.dead[info.id].death_reason}"))
            return
        if (node := self.alive.get(info.id)) is None:
            node = self.alive[info.id] = Node(NodeRow(info, message.load, wire.Activity()), 0)
            self._journal.put("node", info.id, node.row)
            self._event_log.add(node_event(INFO, NODE_JOINED, info, "has joined."))
            if info.is_head:
                self._bury_older_head_nodes(info.id)
        elif message.number < node.registration:  # held up in the network, on a link given up
            link.close("the node has connected again")
            return
        elif node.link is not None:
            old = node.link
            self._unlink(node)
            old.close("the node has connected again")
        if (probe := node.probe) is not None:
            node.probe = None
            probe.close()
        node.row.load, node.registration = message.load, message.number
        spare = settings.health_check_initial_delay_ms / settings.health_check_period_ms
        node.beats_left = settings.health_check_failure_threshold + spare
        node.link = link
        self.view.add_node(info, message.load)
        self.news.on_linked(node.row, message.watches)
        link.send(wire.Welcome(len(self.alive), self._events.ended_jobs()))
        self._send_drain(node.row)
        self._events.on_node_registered(message)

    def _bury_older_head_nodes(self, new_id: NodeId) -> None:
        for node_id, node in list(self.alive.items()):
            if node.row.info.is_head and node.link is None and node_id != new_id:
                self.declare_dead(node_id, "another node has taken its place as the head")

    # Loads

    @handles(wire.LoadReport)
    def on_load(self, link: Link, report: wire.LoadReport) -> None:
        if not self.is_current(link):
            return
        row = self.alive[link.peer].row
        before, row.load = row.load, report.load
        row.activity = report.activity or row.activity
        if row.load.draining and not before.draining:  # a later head must know that it left by plan
            self._journal.put("node", link.peer, row)
        self.view.update(link.peer, report.load)
        self._events.on_load(link.peer, before, report.load)
        self.news.on_load(row, before)

    # Leaving

    @answers(DrainNode)
    def on_drain(self, _link: Link, request: DrainNode) -> None:
        if (node := self.alive.get(request.node_id)) is not None:
            node.row.drain_deadline_s = request.deadline_s
            node.row.drain_reason = request.reason or "it was asked to"
            self._journal.put("node", request.node_id, node.row)
            self._send_drain(node.row)
        elif request.node_id not in self.dead:
            raise Refusal(f"There is no node {request.node_id.hex()}.")

    def _send_drain(self, row: NodeRow) -> None:
        if row.drain_reason:
            self.send(row.info.id, wire.Drain(row.drain_deadline_s, row.drain_reason))

    @handles(wire.NodeLeaving)
    def on_leaving(self, link: Link, message: wire.NodeLeaving) -> None:
        self.declare_dead(link.peer, message.reason, planned=True)

    @handles(wire.Heartbeat)
    def on_heartbeat(self, link: Link, _message: wire.Heartbeat) -> None:
        if self.is_current(link):
            node = self.alive[link.peer]
            node.beats_left = max(node.beats_left, self._settings.health_check_failure_threshold)
            link.send(wire.Heartbeat(len(self.alive)))

    def _beat_later(self) -> None:
        self._host.call_later(self._settings.health_check_period_ms / 1000, self._beat)

    def _beat(self) -> None:
        self._beat_later()
        for node_id, node in list(self.alive.items()):
            node.beats_left -= 1
            if node.beats_left < 0:
                self.declare_dead(node_id, "it has stopped answering: it is frozen or cut off")

    def on_link_closed(self, link: Link) -> None:
        if self.is_current(link):
            self._unlink(self.alive[link.peer])
            self._probe(link.peer)

    def _unlink(self, node: Node) -> None:
        node_id = node.row.info.id
        node.link = None
        self.news.on_unlinked(node_id)
        self.view.remove_node(node_id)
        self._events.on_node_unlinked(node_id)

    def _probe(self, node_id: NodeId) -> None:
        node = self.alive.get(node_id)
        if node is not None and node.link is None and node.probe is None:
            node.probe = self._host.connect(node_id, self)

    def on_messages(self, link: Link, messages: list[Any]) -> None:
        """Nothing is said on a probe."""

    def on_closed(self, probe: Link, reason: str) -> None:
        if (node := self.alive.get(probe.peer)) is None or node.probe is not probe:
            return
        node.probe = None
        if not probe.established and any(proof in reason for proof in _PROOFS_OF_DEATH):
            self.declare_dead(probe.peer, "its process has ended")
        else:
            self._host.call_later(_PROBE_PAUSE_S, partial(self._probe, probe.peer))

    def declare_dead(self, node_id: NodeId, reason: str, planned: bool = False) -> None:
        if (node := self.alive.get(node_id)) is None:
            return
        links = [link for link in (node.link, node.probe) if link is not None]
        if node.link is not None:
            self._unlink(node)
        del self.alive[node_id]
        row = self.dead[node_id] = node.row
        row.alive, row.death_reason, row.ended_at = False, reason, self._host.wall_time()
        row.activity = wire.Activity()
        self._journal.put("node", node_id, row)
        if planned:
            self._event_log.add(node_event(INFO, NODE_LEFT, row.info, f"has left: {reason}."))
        else:
            when = " before its drain was done" if row.load.draining else ""
            self._event_log.add(node_event(ERROR, NODE_DIED, row.info, f"died{when}: {reason}."))
        if len(self.dead) > REMEMBERED_DEAD:
            self._journal.put("node", self.dead.popitem(last=False)[0], None)
        for link in links:
            link.close(reason)
        self.news.on_died(node_id, reason)
        self._events.on_node_died(node_id, reason)


class HeadNodes:
    """What work that should outlive the head's pod avoids."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes

    def __contains__(self, node_id: object) -> bool:
        return self._nodes.alive[node_id].row.info.is_head  # type: ignore[index]
