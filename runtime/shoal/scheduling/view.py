"""What an agent or the head believes of the cluster.

A node's load is its last report, less what this process has sent there since. Those debits keep a
burst of decisions from all choosing the same node. They are guesses: the node's ledger decides.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from shoal.model.ids import NodeId
from shoal.model.resources import (
    GPU,
    NODE_ID_LABEL,
    Amounts,
    Demand,
    NodeInfo,
    NodeLoad,
)
from shoal.model.settings import Settings
from shoal.scheduling import devices
from shoal.scheduling.capacity import add_up, amount_of, copy_of, fits, take_what_is_left
from shoal.scheduling.labels import parse_condition
from shoal.scheduling.node_view import NodeView, Order
from shoal.scheduling.ranking import Ranking

if TYPE_CHECKING:
    from random import Random

__all__ = ["ClusterView", "NodeView"]

_MAX_RANKINGS = 128


class ClusterView:
    def __init__(self, settings: Settings, rng: Random) -> None:
        self.settings = settings
        self.rng = rng
        self.nodes: dict[NodeId, NodeView] = {}
        self.turn: Order | None = None  # of the node that last got any work by round robin
        self._by_id_label: dict[str, list[NodeView]] = {}
        self._change_count = 0
        self._by_change: OrderedDict[NodeId, NodeView] = OrderedDict()  # latest last
        self._rankings: OrderedDict[Demand, Ranking] = OrderedDict()  # latest used last

    def add_node(self, info: NodeInfo, load: NodeLoad) -> None:
        self.remove_node(info.id)
        node = self.nodes[info.id] = self._by_change[info.id] = NodeView(info, load)
        self._by_id_label.setdefault(info.labels.get(NODE_ID_LABEL, ""), []).append(node)
        self._note_change(node)
        for ranking in self._rankings.values():
            ranking.add(node)

    def remove_node(self, node_id: NodeId) -> None:
        node = self.nodes.pop(node_id, None)
        if node is None:
            return
        del self._by_change[node_id]
        label = node.info.labels.get(NODE_ID_LABEL, "")
        self._by_id_label[label].remove(node)
        if not self._by_id_label[label]:
            del self._by_id_label[label]
        for ranking in self._rankings.values():
            ranking.remove(node)

    def update(self, node_id: NodeId, load: NodeLoad) -> None:
        """Takes a node's report, which replaces the debits. The view never alters `load`."""
        node = self.nodes.get(node_id)
        if node is not None:
            node.load = node.reported = load
            self._note_change(node)

    def debit(self, node_id: NodeId, demand: Demand, committed: bool = False) -> None:
        """Assumes that the node books this demand, until it next reports."""
        self._debit(node_id, demand.amounts, [amount_of(demand.amounts, GPU)], committed)

    def debit_bundles(self, node_id: NodeId, bundles: Iterable[Demand]) -> None:
        """Assumes that the node reserves these, on the devices that its ledger would choose."""
        requests = [bundle.amounts for bundle in bundles]
        gpu_amounts = [amount_of(amounts, GPU) for amounts in requests]
        self._debit(node_id, add_up(requests), gpu_amounts, committed=True)

    def restore(self, node_id: NodeId) -> None:
        """Forgets the debits."""
        node = self.nodes.get(node_id)
        if node is not None:
            self.update(node_id, node.reported)

    def can_ever_fit(self, node_id: NodeId, demand: Demand) -> bool:
        node = self.nodes.get(node_id)
        return node is not None and node.can_ever_fit(demand)

    def fits_now(self, node_id: NodeId, demand: Demand) -> bool:
        node = self.nodes.get(node_id)
        return (
            node is not None and fits(node.load.free, demand.amounts) and node.can_ever_fit(demand)
        )

    def has_ranking(self, demand: Demand) -> bool:
        return demand in self._rankings

    def ranking(self, demand: Demand) -> Ranking:
        """The nodes that suit a demand, best first. Good until the view next changes."""
        ranking = self._rankings.get(demand)
        if ranking is None:
            if len(self._rankings) >= _MAX_RANKINGS:
                self._rankings.popitem(last=False)
            ranking = Ranking(demand, self.settings, self._candidates(demand))
            self._rankings[demand] = ranking
        else:
            self._rankings.move_to_end(demand)
            if ranking.seen != self._change_count:
                self._catch_up(ranking)
        ranking.seen = self._change_count
        return ranking

    def _candidates(self, demand: Demand) -> Iterable[NodeView]:
        # Work pinned to each node in turn would otherwise scan all nodes for each.
        for key, condition in demand.selector:
            if key == NODE_ID_LABEL:
                negated, values = parse_condition(condition)
                if values and not negated:
                    return [node for value in values for node in self._by_id_label.get(value, ())]
        return self.nodes.values()

    def _catch_up(self, ranking: Ranking) -> None:
        seen = ranking.seen
        if len(ranking.members()) <= self._change_count - seen:
            for node in ranking.members():
                if node.changed_at > seen:
                    ranking.move(node)
            return
        for node in reversed(self._by_change.values()):
            if node.changed_at <= seen:
                return
            ranking.move(node)

    def _note_change(self, node: NodeView) -> None:
        node.changed_at = self._change_count = self._change_count + 1
        self._by_change.move_to_end(node.id)

    def _debit(
        self, node_id: NodeId, amounts: Amounts, gpu_amounts: list[int], committed: bool
    ) -> None:
        node = self.nodes.get(node_id)
        if node is None or not amounts:
            return
        load = node.load
        if load is node.reported:
            load = node.load = NodeLoad(
                copy_of(load.free), copy_of(load.uncommitted), load.draining
            )
        shares: devices.Shares = ()
        if any(gpu_amounts):
            # Work sent to a busy node gets its devices once the leases on them end.
            for capacity in (load.free, load.uncommitted, node.info.total):
                packed = devices.pack(capacity.gpus, gpu_amounts)
                if packed is not None:
                    shares = tuple(share for request in packed for share in request)
                    break
        take_what_is_left(load.free, amounts, shares)
        if committed:
            take_what_is_left(load.uncommitted, amounts, shares)
        self._note_change(node)
