"""The other nodes, as far as this agent must know them to place work.

An agent that *watches* has them all in its view, and the head keeps it up to date. In a small
cluster every agent does. In a large one the head's does, one that has a driver, and for a while one
that has found no node at all for some work.

Any other agent's view has its own node, and a *shortlist* for each demand that it could not settle
by itself. A shortlist is not kept up to date, and lapses after about as long as a load takes to be
reported. It may name a node that has died since: the caller that is sent there comes to depend on
that node, and so this agent hears of it, if it is the caller's.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Protocol

from shoal.model.ids import NodeId
from shoal.model.resources import Demand, NodeInfo, NodeLoad
from shoal.scheduling.policy import is_settled_by
from shoal.scheduling.view import ClusterView
from shoal.wire.head_client import HeadClient
from shoal.wire.host import Host, Link
from shoal.wire.messages import nodes as wire
from shoal.wire.routing import handles

_REPORT_PAUSE_S = 0.01
_REPORT_PAUSE_PER_NODE_S = 0.0005
# A node that was sent work reports within this time, unless the work never reached it.
_EXPECTATION_S = 0.3
_WATCH_S = 30.0
_SHORTEST_LIFE_S = 0.1  # of a shortlist


class Events(Protocol):
    def has_drivers(self) -> bool: ...

    def on_nodes_changed(self) -> None: ...

    def on_loads_changed(self) -> None: ...


class _Shortlist:
    def __init__(self, node_ids: list[NodeId]) -> None:
        self.node_ids = node_ids
        self.placed = 0  # requests that were sent to a node with room


class Others:
    def __init__(
        self,
        host: Host,
        head: HeadClient,
        node: NodeInfo,
        view: ClusterView,
        events: Events,
        depend_on: Callable[[NodeId], object],
    ) -> None:
        self.is_whole = False  # the view has every node
        self.node_count = 1
        self._host = host
        self._head = head
        self._node = node
        self._view = view
        self._events = events
        self._depend_on = depend_on
        self._is_watching = False  # or about to
        self._watching_until = 0.0
        self._shortlists: dict[Demand, _Shortlist] = {}
        self._listings: Counter[NodeId] = Counter()
        self._sought: dict[Demand, None] = {}
        self._expected: set[NodeId] = set()

    def report_pause_s(self) -> float:
        """It grows with the cluster, so that the head hears about 2,000 reports a second."""
        return _REPORT_PAUSE_S + _REPORT_PAUSE_PER_NODE_S * self.node_count

    # The link to the head

    def on_new_link(self) -> bool:
        """Returns whether to register as a watcher."""
        self._is_watching = self.is_whole or self._must_watch()
        for demand in self._sought:
            self._seek_soon(demand)
        return self._is_watching

    def on_counted(self, node_count: int) -> None:
        """The head has spoken. While it is away, a whole view is kept."""
        self.node_count = node_count
        if self._must_watch() or node_count <= self._view.settings.small_cluster_nodes:
            self._begin_watching()
        elif self.is_whole:
            self.is_whole = self._is_watching = False
            self._head.send(wire.Watch(False))
            for node_id in list(self._view.nodes):
                self._drop(node_id)
            self._events.on_nodes_changed()

    # Watching

    def watch(self) -> None:
        """For a while."""
        self._watching_until = self._host.now() + _WATCH_S
        self._begin_watching()

    def _must_watch(self) -> bool:
        is_asked = self._host.now() < self._watching_until
        return is_asked or self._node.is_head or self._events.has_drivers()

    def _begin_watching(self) -> None:
        if not self._is_watching:
            self._is_watching = True
            self._head.send(wire.Watch(True))

    def on_members(self, nodes: list[tuple[NodeInfo, NodeLoad]]) -> None:
        self.is_whole = self._is_watching = True
        self._shortlists, self._listings, self._sought = {}, Counter(), {}
        living = {info.id for info, _ in nodes}
        for node_id in [each for each in self._view.nodes if each not in living]:
            self._drop(node_id)
            self._depend_on(node_id)  # the head then says how it died
        for info, load in nodes:
            self._add(info, load)
        self._events.on_nodes_changed()

    @handles(wire.NodeJoined)
    def on_node_joined(self, _link: Link, message: wire.NodeJoined) -> None:
        if self.is_whole:
            self._add(message.info, message.load)
            self.on_counted(len(self._view.nodes))
            self._events.on_nodes_changed()

    @handles(wire.Loads)
    def on_loads(self, _link: Link, message: wire.Loads) -> None:
        for node_id, load in message.loads:
            if node_id != self._node.id:
                self._view.update(node_id, load)
        self._events.on_loads_changed()

    def _add(self, info: NodeInfo, load: NodeLoad) -> None:
        if (node := self._view.nodes.get(info.id)) is None:
            self._view.add_node(info, load)
        elif info.id != self._node.id and load != node.reported:  # an old report keeps its debits
            self._view.update(info.id, load)

    def _drop(self, node_id: NodeId) -> None:
        if node_id != self._node.id:
            self._view.remove_node(node_id)

    # Seeking

    def knows_enough(self, demand: Demand, sticky: bool) -> bool:
        """To choose a node for it. If not, it finds out, and `on_nodes_changed` follows."""
        if self.is_whole or demand in self._shortlists:
            return True
        if is_settled_by(self._view, demand, self._node.id, sticky):
            return True
        self._seek(demand)
        return False

    def look_beyond(self, demand: Demand) -> bool:
        """For work that would rather leave. Returns whether the view has another node by now."""
        if not self.is_whole and demand not in self._shortlists:
            self._seek(demand)
        return len(self._view.nodes) > 1

    def seek_more_room(self, demand: Demand) -> bool:
        """The view has none for it. True if that is since this agent has filled its shortlist."""
        if (listed := self._shortlists.get(demand)) is None or not listed.placed:
            return False
        self._seek(demand)
        return True

    def _seek(self, demand: Demand) -> None:
        if demand not in self._sought:
            self._sought[demand] = None
            self._seek_soon(demand)

    def _seek_soon(self, demand: Demand) -> None:
        """After any report that is due, which the head's choice should take into account."""
        self._host.call_soon(partial(self._head.send, wire.Seek(demand)))

    @handles(wire.Shortlist)
    def on_shortlist(self, _link: Link, message: wire.Shortlist) -> None:
        if (demand := message.demand) not in self._sought:
            return
        del self._sought[demand]
        listed = _Shortlist([info.id for info, _ in message.nodes])
        self._listings.update(listed.node_ids)
        self._forget(demand)
        self._shortlists[demand] = listed
        for info, load in message.nodes:
            self._add(info, load)
        life_s = max(self.report_pause_s(), _SHORTEST_LIFE_S)
        self._host.call_later(life_s, partial(self._lapse, demand, listed))
        self._events.on_nodes_changed()

    def _lapse(self, demand: Demand, listed: _Shortlist) -> None:
        if self._shortlists.get(demand) is listed:
            self._forget(demand)
            self._events.on_loads_changed()  # whatever still waits seeks again

    def _forget(self, demand: Demand) -> None:
        if (listed := self._shortlists.pop(demand, None)) is not None:
            for node_id in listed.node_ids:
                self._listings[node_id] -= 1
                if not self._listings[node_id]:
                    del self._listings[node_id]
                    self._drop(node_id)

    def _forget_lists_with(self, node_id: NodeId) -> None:
        if node_id in self._listings:
            for demand, listed in list(self._shortlists.items()):
                if node_id in listed.node_ids:
                    self._lapse(demand, listed)

    # What this agent finds out by other ways

    def on_died(self, node_id: NodeId) -> None:
        self._forget_lists_with(node_id)
        self._drop(node_id)

    def on_draining(self, node_id: NodeId) -> None:
        if (node := self._view.nodes.get(node_id)) is not None and not node.reported.draining:
            load = node.reported
            self._view.update(node_id, NodeLoad(load.free, load.uncommitted, True))
            self._forget_lists_with(node_id)

    def expect(self, node_id: NodeId, demand: Demand) -> None:
        """Work has been sent there, which its reports do not show yet."""
        had_room = self._view.fits_now(node_id, demand)
        self._view.debit(node_id, demand)
        if node_id not in self._expected:
            self._host.call_later(_EXPECTATION_S, partial(self._stop_expecting, node_id))
            self._expected.add(node_id)
        if had_room and (listed := self._shortlists.get(demand)) is not None:
            listed.placed += 1
            if demand.spread and listed.placed >= len(listed.node_ids):
                self._lapse(demand, listed)  # it is the turn of other nodes

    def _stop_expecting(self, node_id: NodeId) -> None:
        self._expected.remove(node_id)
        if node_id in self._view.nodes:
            self._view.restore(node_id)
            self._events.on_loads_changed()
