"""Where the bundles of a placement group go.

STRICT_PACK     the first node that holds them all
STRICT_SPREAD   a matching of bundles to nodes, which is found whenever one exists
PACK            as STRICT_PACK, or else a search that fills one node after another
SPREAD          as STRICT_SPREAD, or else evenly, or else PACK's search
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Container
from heapq import heapify, heappop, heapreplace
from operator import attrgetter

from shoal.model.ids import NodeId
from shoal.model.resources import GPU, Capacity, Demand
from shoal.scheduling import devices
from shoal.scheduling.bundle_search import MAX_STEPS, Kind, Placement, Tally, search
from shoal.scheduling.capacity import add_up, amount_of, covers
from shoal.scheduling.node_view import NO_ROOM, ROOM_AFTER_LEASES, ROOM_NOW, NodeView
from shoal.scheduling.view import ClusterView

STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")

# What a node offers, by the least room that a placement accepts.
_CAPACITY_OF: dict[int, Callable[[NodeView], Capacity]] = {
    ROOM_NOW: attrgetter("load.free"),
    ROOM_AFTER_LEASES: attrgetter("load.uncommitted"),
    NO_ROOM: attrgetter("info.total"),
}


def place_bundles(
    view: ClusterView,
    bundles: dict[int, Demand],
    strategy: str,
    placed: dict[int, NodeId],
    avoid: Container[NodeId] = (),
) -> dict[int, NodeId] | None:
    """A node for each of `bundles`, or None. `placed` has the group's other bundles.

    If there is no room now, the answer counts on the room that task leases will give back.
    Nodes to `avoid` are left out if that costs no wait, and packs or spreads the group as well.
    """
    placement = _place(view, bundles, strategy, placed, ROOM_NOW)
    if placement is None:
        return _place(view, bundles, strategy, placed, ROOM_AFTER_LEASES)
    if any(node_id in avoid for node_id in placement.values()):
        other = _place(view, bundles, strategy, placed, ROOM_NOW, avoid)
        homes = set(placed.values())
        if other and len(homes.union(other.values())) == len(homes.union(placement.values())):
            return other
    return placement


def can_ever_place(
    view: ClusterView, bundles: dict[int, Demand], strategy: str, placed: dict[int, NodeId]
) -> bool:
    """Whether today's nodes would hold the bundles if they were empty."""
    return _place(view, bundles, strategy, placed, NO_ROOM) is not None


def _place(
    view: ClusterView,
    bundles: dict[int, Demand],
    strategy: str,
    placed: dict[int, NodeId],
    room: int,
    avoid: Container[NodeId] = (),
) -> Placement | None:
    if strategy not in STRATEGIES:
        raise ValueError(f"Invalid placement group strategy {strategy!r}: use one of {STRATEGIES}.")
    if len(bundles) == 1 and not (placed or avoid):
        ((index, demand),) = bundles.items()
        ranks = view.ranking(demand).ranks
        return {index: ranks[0][4].id} if ranks and ranks[0][0] <= room else None

    kinds = _kinds_of(view, bundles, placed, room, avoid)
    if not kinds:
        return {}
    if not all(kind.nodes for kind in kinds):
        return None
    capacity_of = _CAPACITY_OF[room]
    homes = Counter(view.nodes[node_id] for node_id in placed.values() if node_id in view.nodes)
    if strategy == "STRICT_PACK":
        return _on_one_node(kinds, list(homes) if placed else kinds[0].nodes, capacity_of)
    if strategy == "STRICT_SPREAD":
        return _on_a_node_each(kinds, homes)
    if strategy == "PACK":
        placement = _on_one_node(kinds, list(homes) or kinds[0].nodes, capacity_of)
    else:
        placement = _on_a_node_each(kinds, homes) or _evenly(kinds, homes, capacity_of)
    return placement or search(kinds, homes, capacity_of)


def _kinds_of(
    view: ClusterView,
    bundles: dict[int, Demand],
    placed: dict[int, NodeId],
    room: int,
    avoid: Container[NodeId],
) -> list[Kind]:
    """Equal bundles together, and the hardest to place first."""
    indices_of: dict[Demand, list[int]] = {}
    for index, demand in bundles.items():
        if index not in placed:
            indices_of.setdefault(demand, []).append(index)
    kinds = []
    for demand, indices in indices_of.items():
        ranking = view.ranking(demand)
        ranks = ranking.ranks[: bisect_left(ranking.ranks, (room + 1,))]
        nodes = [rank[4] for rank in ranks if rank[4].id not in avoid]
        kinds.append(Kind(demand.amounts, indices, nodes, ranking.rank_of))
    if len(kinds) > 1:
        kinds.sort(key=_difficulty, reverse=True)
    return kinds


def _difficulty(kind: Kind) -> tuple[int, int, float]:
    total = kind.nodes[0].info.total.amounts if kind.nodes else {}
    share = max((amount / (total.get(name) or 1) for name, amount in kind.amounts), default=0.0)
    return -len(kind.nodes), amount_of(kind.amounts, GPU), share


def _on_one_node(
    kinds: list[Kind], nodes: list[NodeView], capacity_of: Callable[[NodeView], Capacity]
) -> Placement | None:
    total = add_up(kind.amounts for kind in kinds for _ in kind.indices)
    gpu_amounts = [kind.gpu for kind in kinds if kind.gpu for _ in kind.indices]
    budget = devices.Budget(MAX_STEPS)
    for node in nodes:
        capacity = capacity_of(node)
        if (
            covers(capacity, total)
            and all(node.id in kind.rank_of for kind in kinds)
            and devices.can_pack(capacity.gpus, gpu_amounts, budget)
        ):
            return {index: node.id for kind in kinds for index in kind.indices}
    return None


def _on_a_node_each(kinds: list[Kind], homes: Counter[NodeView]) -> Placement | None:
    holder: dict[NodeView, Kind] = {}
    # A node never becomes vacant again, so each kind passes over its nodes only once.
    vacant = {
        kind: (node for node in kind.nodes if node not in holder and node not in homes)
        for kind in kinds
    }

    def claim_a_node(claimant: Kind) -> bool:
        # Breadth first: a kind gives up its node if it can get another in the same way.
        gives_up: dict[Kind, tuple[NodeView, Kind] | None] = {claimant: None}
        queue = [claimant]
        for kind in queue:
            node = next(vacant[kind], None)
            if node is not None:
                holder[node] = kind
                while (step := gives_up[kind]) is not None:
                    node, kind = step
                    holder[node] = kind
                return True
            for node in kind.nodes:
                other = holder.get(node)
                if other is not None and other not in gives_up:
                    gives_up[other] = node, kind
                    queue.append(other)
        return False

    if not all(claim_a_node(kind) for kind in kinds for _ in kind.indices):
        return None
    indices = {kind: iter(kind.indices) for kind in kinds}
    return {next(indices[kind]): node.id for node, kind in holder.items()}


def _evenly(
    kinds: list[Kind], homes: Counter[NodeView], capacity_of: Callable[[NodeView], Capacity]
) -> Placement | None:
    tally = Tally(capacity_of)
    counts = homes.copy()
    placement = {}
    for kind in kinds:
        emptiest = [(counts[node], position, node) for position, node in enumerate(kind.nodes)]
        heapify(emptiest)
        for index in kind.indices:
            while emptiest and not tally.add(emptiest[0][2], kind):
                heappop(emptiest)
            if not emptiest:
                return None
            _, position, node = emptiest[0]
            counts[node] += 1
            heapreplace(emptiest, (counts[node], position, node))
            placement[index] = node.id
    return placement
