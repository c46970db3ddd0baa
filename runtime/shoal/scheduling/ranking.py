"""The nodes that suit one demand, best first.

A ranking is built once for a demand, and afterwards only the nodes that changed are moved. That is
why a decision costs about the same on 2,000 nodes as on 20.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterable

from shoal.model.ids import NodeId
from shoal.model.resources import GPU, Demand
from shoal.model.settings import Settings
from shoal.scheduling.capacity import amount_of
from shoal.scheduling.labels import matches
from shoal.scheduling.node_view import NodeView, Order

# (room, penalty, score, order, node): lower is better, and `order` is unique.
Rank = tuple[int, int, float, Order, NodeView]

UNDER_THRESHOLD = -1.0  # the score of every node that is still being packed
_WASTES_GPUS = 1
_LACKS_PREFERRED_LABELS = 2


def penalty(node: NodeView, demand: Demand, settings: Settings) -> int:
    """How much other nodes with room are preferred to this one, whatever their use."""
    points = 0
    if demand.preferred and not matches(demand.preferred, node.info.labels):
        points = _LACKS_PREFERRED_LABELS
    if (
        node.info.total.gpus
        and settings.scheduler_avoid_gpu_nodes
        and not demand.spread
        and not amount_of(demand.amounts, GPU)
    ):
        points += _WASTES_GPUS
    return points


class Ranking:
    __slots__ = ("ranks", "rank_of", "turn", "seen", "_penalties", "_demand", "_settings")

    def __init__(self, demand: Demand, settings: Settings, nodes: Iterable[NodeView]) -> None:
        self._demand = demand
        self._settings = settings
        # Has the draining nodes too, which `ranks` and `rank_of` leave out.
        self._penalties = {
            node: penalty(node, demand, settings) for node in nodes if node.suits(demand)
        }
        self.rank_of: dict[NodeId, Rank] = {
            node.id: self._rank(node) for node in self._penalties if not node.load.draining
        }
        self.ranks = sorted(self.rank_of.values())
        self.turn: Order | None = None  # of the node that last got this demand by round robin
        self.seen = 0  # the view's count of changes when this was last brought up to date

    def members(self) -> dict[NodeView, int]:
        return self._penalties

    def add(self, node: NodeView) -> None:
        if node.suits(self._demand):
            self._penalties[node] = penalty(node, self._demand, self._settings)
            self.move(node)

    def remove(self, node: NodeView) -> None:
        self._penalties.pop(node, None)
        self._unlist(node)

    def move(self, node: NodeView) -> None:
        """Puts a node whose load changed where it now belongs."""
        if node not in self._penalties:
            return
        if node.load.draining:
            self._unlist(node)
            return
        rank = self._rank(node)
        if rank != self.rank_of.get(node.id):
            self._unlist(node)
            self.rank_of[node.id] = rank
            insort(self.ranks, rank)

    def _unlist(self, node: NodeView) -> None:
        rank = self.rank_of.pop(node.id, None)
        if rank is not None:
            del self.ranks[bisect_left(self.ranks, rank)]

    def _rank(self, node: NodeView) -> Rank:
        demand = self._demand
        score = 0.0 if demand.spread else node.use()
        if score < self._settings.scheduler_spread_threshold:
            score = UNDER_THRESHOLD
        return node.room_for(demand), self._penalties[node], score, node.order, node
