"""The agent's link to the head, and its picture of the other nodes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Protocol

from shoal.model.ids import NodeId, is_node_id
from shoal.model.resources import Demand, NodeLoad
from shoal.node.events import EventReporter
from shoal.scheduling.ledger import NodeLedger
from shoal.scheduling.view import ClusterView
from shoal.wire.head_client import HeadClient
from shoal.wire.host import Host, Link
from shoal.wire.messages import nodes as wire
from shoal.wire.messages.processes import Membership, NodeGone
from shoal.wire.peers import Peers
from shoal.wire.routing import handles, routes
from shoal.wire.sockets import format_address

_REPORT_PAUSE_S = 0.01
_REPORT_PAUSE_PER_NODE_S = 0.0005
# A node that was sent work reports within this time, unless the work never reached it.
_EXPECTATION_S = 0.3
_WATCH_S = 30.0
_SILENT_HEARTBEATS = 5
_SHORTEST_SILENCE_S = 3.0


def report_pause_s(node_count: int) -> float:
    """It grows with the cluster, so that the head hears about 2,000 reports a second at most."""
    return _REPORT_PAUSE_S + _REPORT_PAUSE_PER_NODE_S * node_count


class Events(Protocol):
    def registration(self, load: NodeLoad) -> wire.RegisterNode: ...

    def activity(self) -> wire.Activity: ...

    def on_welcome(self, welcome: wire.Welcome) -> None: ...

    def on_nodes_changed(self) -> None: ...

    def on_loads_changed(self) -> None: ...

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
        self._expected: set[NodeId] = set()
        self._watching_until = 0.0
        self._unanswered_heartbeats = 0
        self._registrations = 0
        self.view.add_node(self.node, ledger.load())
        self.head.routes.update(routes(self))
        self.head.on_connect.append(self._register)

    def start(self) -> None:
        self.head.start()
        self._host.call_later(self.settings.health_check_period_ms / 1000, self._beat)

    def leave(self, reason: str) -> None:
        """The head hears nothing after this."""
        self.before_leaving()
        self.head.send(wire.NodeLeaving(reason))

    def _register(self) -> None:
        self._reported, self._watching_until, self._unanswered_heartbeats = None, 0.0, 0
        registration = self._events.registration(self._load())
        registration.number = self._registrations = self._registrations + 1
        self.head.send(registration)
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
        if self._watching_until and now > self._watching_until:
            self._watching_until = 0.0
            head.send(wire.WatchLoads(False))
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
            pause_s = report_pause_s(len(self.view.nodes))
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

    def watch_loads(self) -> None:
        if not self._watching_until:
            self.head.send(wire.WatchLoads(True))
        self._watching_until = self._host.now() + _WATCH_S

    def note_draining(self, node_id: NodeId) -> None:
        """While the head is away only callers bring this news, and two would swap work for ever."""
        if (node := self.view.nodes.get(node_id)) is not None and not node.reported.draining:
            self.view.update(node_id, NodeLoad(node.reported.free, node.reported.uncommitted, True))

    def expect(self, node_id: NodeId, demand: Demand) -> None:
        """Work has been sent there, which its reports do not show yet."""
        self.view.debit(node_id, demand)
        if node_id not in self._expected:
            self._host.call_later(_EXPECTATION_S, partial(self._stop_expecting, node_id))
            self._expected.add(node_id)

    def _stop_expecting(self, node_id: NodeId) -> None:
        self._expected.remove(node_id)
        if node_id in self.view.nodes:
            self.view.restore(node_id)
            self._events.on_loads_changed()

    @handles(wire.Heartbeat)
    def on_heartbeat(self, _link: Link, _message: wire.Heartbeat) -> None:
        self._unanswered_heartbeats = 0

    @handles(wire.Welcome)
    def on_welcome(self, link: Link, welcome: wire.Welcome) -> None:
        for node_id, reason in welcome.dead:
            self.on_node_gone(link, NodeGone(node_id, reason))
        for info, load in welcome.nodes:
            self.on_node_joined(link, wire.NodeJoined(info, load))
        self._events.on_welcome(welcome)
        self.joined = True

    @handles(wire.NodeJoined)
    def on_node_joined(self, _link: Link, message: wire.NodeJoined) -> None:
        if message.info.id not in self.view.nodes:
            self.view.add_node(message.info, message.load)
        elif message.info.id != self.node.id:
            self.view.update(message.info.id, message.load)
        self._events.on_nodes_changed()

    @handles(wire.Loads)
    def on_loads(self, _link: Link, message: wire.Loads) -> None:
        for node_id, load in message.loads:
            if node_id != self.node.id and node_id in self.view.nodes:
                self.view.update(node_id, load)
        self._events.on_loads_changed()

    @handles(NodeGone)
    def on_node_gone(self, _link: Link, message: NodeGone) -> None:
        if message.node_id not in self._peers.dead_nodes:
            if message.node_id in self.view.nodes:
                self.view.remove_node(message.node_id)
            self._peers.on_node_died(message.node_id, message.reason)
            self._events.on_node_gone(message)
            self._events.on_nodes_changed()

    @handles(wire.Fenced)
    def on_fenced(self, _link: Link, message: wire.Fenced) -> None:
        self._events.exit(1, message.reason)
