"""The agent's link to the head: its heartbeats, its load, and the news of other nodes."""

from __future__ import annotations

from collections.abc import Callable
from random import Random
from typing import Protocol

from shoal.model.ids import NodeId, is_node_id
from shoal.model.resources import NodeLoad
from shoal.node.events import EventReporter
from shoal.node.neighbours import Neighbours
from shoal.node.others import Events as OthersEvents
from shoal.node.others import Others
from shoal.scheduling.ledger import NodeLedger
from shoal.scheduling.view import ClusterView
from shoal.wire.head_client import HeadClient
from shoal.wire.host import Host, Link
from shoal.wire.messages import nodes as wire
from shoal.wire.messages.processes import Membership, NodeGone
from shoal.wire.peers import Peers
from shoal.wire.routing import handles, routes
from shoal.wire.sockets import format_address

_SILENT_HEARTBEATS = 5
_SHORTEST_SILENCE_S = 3.0


class Events(OthersEvents, Protocol):
    def registration(self, load: NodeLoad) -> wire.RegisterNode: ...

    def activity(self) -> wire.Activity: ...

    def on_welcome(self, welcome: wire.Welcome) -> None: ...

    def on_beat(self) -> None: ...

    def on_node_gone(self, message: NodeGone) -> None: ...

    def exit(self, status: int, reason: str) -> None: ...


class Cluster:
    def __init__(
        self,
        host: Host,
        head: HeadClient,
        membership: Membership,
        ledger: NodeLedger,
        peers: Peers,
        events: Events,
        rng: Random,
    ) -> None:
        self.node = membership.node
        self.settings = membership.settings
        self.view = ClusterView(membership.settings, rng)
        self.head = head
        self.depend_on = peers.roaming.depend_on
        self.others = Others(host, head, self.node, self.view, events, self.depend_on)
        self.neighbours = Neighbours(head, peers, self.settings, self.note_draining)
        self.event_log = EventReporter(host, self.head, self.node.id)
        self.draining = False
        self.leaves_at = 0.0
        self.joined = False
        self.before_leaving: Callable[[], object] = lambda: None
        self._host = host
        self._ledger = ledger
        self._peers = peers
        self._events = events
        self._reported: tuple[NodeLoad, wire.Activity] | None = None
        self._reported_at = 0.0
        self._report_due = False
        self._report_urgent = False
        self._unanswered_heartbeats = 0
        self._registrations = 0
        self.view.add_node(self.node, ledger.load())
        self.head.routes.update(routes(self, self.others, self.neighbours))
        self.head.on_connect.append(self._register)

    def start(self) -> None:
        self.head.start()
        self._host.call_later(self.settings.health_check_period_ms / 1000, self._beat)

    def leave(self, reason: str) -> None:
        """The head hears nothing after this."""
        self.before_leaving()
        self.head.send(wire.NodeLeaving(reason))

    def _register(self) -> None:
        self._reported, self._unanswered_heartbeats = None, 0
        registration = self._events.registration(self._load())
        registration.number = self._registrations = self._registrations + 1
        registration.watches = self.others.on_new_link()
        self.head.send(registration)
        self.neighbours.on_new_link()
        self.report_now()

    def _beat(self) -> None:
        head, now = self.head, self._host.now()
        period_s = self.settings.health_check_period_ms / 1000
        self._host.call_later(period_s, self._beat)
        head.send(wire.Heartbeat())
        self._unanswered_heartbeats += 1
        # A head whose machine vanished closes no connection.
        patience = max(_SILENT_HEARTBEATS, _SHORTEST_SILENCE_S / period_s)
        if head.link is not None and self._unanswered_heartbeats > patience:
            head.link.close("it has stopped answering")
        self._events.on_beat()
        timeout_s = self.settings.head_reconnect_timeout_ms / 1000
        if head.lost_at is not None and now - head.lost_at > timeout_s:
            where = format_address(*head.address)
            self._events.exit(1, f"the head at {where} is gone: {head.lost_reason}")

    # This node's load

    def _load(self) -> NodeLoad:
        load = self._ledger.load()
        load.draining, load.leaves_at = self.draining, self.leaves_at
        return load

    def on_load_changed(self) -> None:
        self.view.update(self.node.id, self._load())
        self.report_soon()

    def report_soon(self) -> None:
        if not self._report_due:
            self._report_due = True
            pause_s = self.others.report_pause_s()
            wait_s = max(self._reported_at + pause_s - self._host.now(), 0.0)
            self._host.call_later(wait_s, self._report_on_time)

    def _report_on_time(self) -> None:
        self._report_due = False
        self._report()

    def report_now(self) -> None:
        """In the same frame as what has just been sent, and even if nothing has changed."""
        if not self._report_urgent:
            self._report_urgent = True
            self._host.call_soon(self._report)

    def _report(self) -> None:
        state, before = (self._load(), self._events.activity()), self._reported
        if state != before or self._report_urgent:
            same_activity = before is not None and before[1] == state[1]
            self.head.send(wire.LoadReport(state[0], None if same_activity else state[1]))
            self._reported, self._reported_at = state, self._host.now()
        self._report_urgent = False

    # The other nodes

    def is_unknown(self, node_id: NodeId | None) -> bool:
        return (
            node_id is not None
            and is_node_id(node_id)
            and node_id not in self.view.nodes
            and node_id not in self._peers.dead_nodes
        )

    def note_draining(self, node_id: NodeId) -> None:
        """While the head is away only callers bring this news, and two would swap work for ever."""
        self.others.on_draining(node_id)
        self.neighbours.on_leaving(node_id)

    @handles(wire.Heartbeat)
    def on_heartbeat(self, _link: Link, message: wire.Heartbeat) -> None:
        self._unanswered_heartbeats = 0
        self._on_counted(message.node_count)

    def _on_counted(self, node_count: int) -> None:
        self.others.on_counted(node_count)
        if not self.others.is_whole:
            self.neighbours.make_up_number()

    @handles(wire.Members)
    def on_members(self, link: Link, members: wire.Members) -> None:
        for node_id, reason in members.dead:
            self.on_node_gone(link, NodeGone(node_id, reason))
        self.others.on_members(members.nodes)

    @handles(wire.Welcome)
    def on_welcome(self, _link: Link, welcome: wire.Welcome) -> None:
        self._on_counted(welcome.node_count)
        self._events.on_welcome(welcome)
        self.joined = True

    @handles(NodeGone)
    def on_node_gone(self, _link: Link, message: NodeGone) -> None:
        if message.node_id not in self._peers.dead_nodes:
            self.others.on_died(message.node_id)
            self.neighbours.on_leaving(message.node_id)
            self._peers.on_node_died(message.node_id, message.reason)
            self._events.on_node_gone(message)
            self._events.on_nodes_changed()

    @handles(wire.Fenced)
    def on_fenced(self, _link: Link, message: wire.Fenced) -> None:
        self._events.exit(1, message.reason)
