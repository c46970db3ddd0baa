"""Which agents are told what about the other nodes.

Telling each of all would cost the square of their number. So there are three ways to hear.

    watching    Every join, load and death. All do in a small cluster (`node/others.py`).
    seeking     A shortlist of nodes for one demand, once.
    depending   The drain and the death of one node (`node/neighbours.py`).

None of this is in the journal. It ends with an agent's link, and is asked for again on the next.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial

from shoal.head.node_records import REMEMBERED_DEAD, Node
from shoal.model.ids import NodeId
from shoal.model.resources import OBJECT_STORE_MEMORY, Demand, NodeInfo, NodeLoad
from shoal.scheduling.node_view import NodeView
from shoal.scheduling.shortlist import shortlist
from shoal.scheduling.view import ClusterView
from shoal.wire.host import Host, Link
from shoal.wire.messages import nodes as wire
from shoal.wire.messages.head import NodeRow
from shoal.wire.messages.processes import DependsOn, NodeGone
from shoal.wire.routing import handles

_RELAY_PAUSE_PER_NODE_S = 0.0005
_RELAYED_LOADS = 50_000  # in one round, over all receivers
_REGISTRATION_S = 5.0  # a node that others have met has registered within this time
_A_STORE = Demand(((OBJECT_STORE_MEMORY, 1),), spread=True)


class News:
    def __init__(
        self,
        host: Host,
        view: ClusterView,
        alive: Mapping[NodeId, Node],
        dead: Mapping[NodeId, NodeRow],
    ) -> None:
        self.dependents: dict[NodeId, dict[NodeId, None]] = {}
        self._host = host
        self._view = view
        self._alive = alive
        self._dead = dead
        self._small = view.settings.small_cluster_nodes
        self._watchers: dict[NodeId, None] = {}
        self._depends_on: dict[NodeId, set[NodeId]] = {}  # `dependents`, the other way round
        self._changed: dict[NodeId, None] = {}

    def _tell(self, agents: Iterable[NodeId], message: object) -> None:
        for node_id in agents:
            self._alive[node_id].send(message)

    def _is_current(self, link: Link) -> bool:
        return (node := self._alive.get(link.peer)) is not None and node.link is link

    # What happens to nodes

    def on_linked(self, row: NodeRow, wants_to_watch: bool) -> None:
        self._tell(self._watchers, wire.NodeJoined(row.info, row.load))
        self._tell(self.dependents.get(row.info.id, ()), _standing(row))
        if len(self._alive) <= self._small:
            self._watch(row.info.id, [(key, each.death_reason) for key, each in self._dead.items()])
        elif wants_to_watch:
            self._watch(row.info.id, [])

    def on_load(self, row: NodeRow, before: NodeLoad) -> None:
        if row.load.draining and not before.draining:
            self._tell(self.dependents.get(row.info.id, ()), _standing(row))
        if len(self._alive) > 1 and before != row.load:
            self._relay_later()
            self._changed[row.info.id] = None

    def on_unlinked(self, agent: NodeId) -> None:
        self._watchers.pop(agent, None)
        for node_id in self._depends_on.pop(agent, ()):
            del self.dependents[node_id][agent]
            if not self.dependents[node_id]:
                del self.dependents[node_id]

    def on_died(self, node_id: NodeId, reason: str) -> None:
        dependents = self.dependents.pop(node_id, {})
        for agent in dependents:
            self._depends_on[agent].remove(node_id)
        self._tell(self._watchers | dependents, NodeGone(node_id, reason))

    # Watching

    @handles(wire.Watch)
    def on_watch(self, link: Link, message: wire.Watch) -> None:
        if not self._is_current(link):
            return
        if not message.wanted:
            self._watchers.pop(link.peer, None)
        elif link.peer not in self._watchers:
            self._watch(link.peer, [])

    def _watch(self, agent: NodeId, dead: list[tuple[NodeId, str]]) -> None:
        self._watchers[agent] = None
        self._alive[agent].send(wire.Members(self._describe(self._alive), dead))

    def _describe(self, node_ids: Iterable[NodeId]) -> list[tuple[NodeInfo, NodeLoad]]:
        rows = (self._alive[node_id].row for node_id in node_ids)
        return [(row.info, row.load) for row in rows]

    def _relay_later(self) -> None:
        if not self._changed:
            self._host.call_later(_RELAY_PAUSE_PER_NODE_S * len(self._alive), self._relay)

    def _relay(self) -> None:
        alive, changed, self._changed = self._alive, list(self._changed), {}
        budget = max(_RELAYED_LOADS // max(len(self._watchers), 1), 1)
        loads = [(each, alive[each].row.load) for each in changed[:budget] if each in alive]
        self._tell(self._watchers, wire.Loads(loads))
        if changed[budget:]:
            self._relay_later()
            self._changed = dict.fromkeys(changed[budget:])

    # Seeking

    @handles(wire.Seek)
    def on_seek(self, link: Link, message: wire.Seek) -> None:
        demand, found = message.demand, []
        if demand.node_id is not None and demand.node_id in self._alive:
            found.append(demand.node_id)
        if demand.node_id is None or demand.soft:
            count = max(self._small // 2, 1)
            for each in demand.alternatives():
                found += shortlist(self._view, each, link.peer, count) or self._away(each)
        link.send(wire.Shortlist(demand, self._describe(dict.fromkeys(found))))

    def _away(self, demand: Demand) -> list[NodeId]:
        """A node that suits and has no link, as after the head's restart. It goes on working."""
        if len(self._view.nodes) < len(self._alive):
            for node_id, node in self._alive.items():
                if not node.link and NodeView(node.row.info, node.row.load).can_ever_fit(demand):
                    return [node_id]
        return []

    # Depending

    @handles(DependsOn)
    def on_depends_on(self, link: Link, message: DependsOn) -> None:
        if not self._is_current(link):
            return
        for node_id in message.node_ids:
            if (row := self._dead.get(node_id)) is not None:
                link.send(NodeGone(node_id, row.death_reason))
            else:
                self._add_dependent(link.peer, node_id)

    @handles(wire.AskForNeighbours)
    def on_ask_for_neighbours(self, link: Link, message: wire.AskForNeighbours) -> None:
        if not self._is_current(link):
            return
        ranks, known = self._view.ranking(_A_STORE).ranks, self._depends_on.get(link.peer, ())
        drawn = self._view.rng.sample(ranks, min(2 * message.count + 1, len(ranks)))
        new = [rank[4].id for rank in drawn if rank[4].id != link.peer and rank[4].id not in known]
        for node_id in new[: message.count]:
            self._add_dependent(link.peer, node_id)

    def _add_dependent(self, agent: NodeId, node_id: NodeId) -> None:
        self.dependents.setdefault(node_id, {})[agent] = None
        self._depends_on.setdefault(agent, set()).add(node_id)
        if (node := self._alive.get(node_id)) is not None:
            self._alive[agent].send(_standing(node.row))
        elif len(self._dead) >= REMEMBERED_DEAD:
            self._host.call_later(_REGISTRATION_S, partial(self._take_as_forgotten, node_id))

    def _take_as_forgotten(self, node_id: NodeId) -> None:
        if node_id in self.dependents and node_id not in self._alive:
            self.on_died(node_id, "it left the cluster long ago")


def _standing(row: NodeRow) -> wire.Standing:
    has_store = bool(row.info.total.amounts.get(OBJECT_STORE_MEMORY))
    return wire.Standing(row.info.id, row.load.draining, has_store, row.info.is_head)
