"""A few nodes among which `choose_node` decides nearly as it would among all."""

from __future__ import annotations

from bisect import bisect_left

from msgspec.structs import replace

from shoal.model.ids import NodeId
from shoal.model.resources import Demand
from shoal.scheduling.node_view import ROOM_AFTER_LEASES
from shoal.scheduling.policy import Verdict, choose_node, smallest_of_its_kind
from shoal.scheduling.view import ClusterView


def shortlist(view: ClusterView, demand: Demand, asker: NodeId, count: int) -> list[NodeId]:
    """Up to `count` nodes, for a demand with no fallbacks. Its affinity is left aside.

    The best is always first, so the list is empty only if no node suits, and has a node with room
    if any has room. Half of the rest are the next best. The others are drawn from all that have
    room, or everyone who asks would fill the same few.
    """
    demand = replace(demand, node_id=None)
    best = choose_node(view, demand, None, avoid=(asker,))
    if best.node_id is None:
        return []
    found = {best.node_id: None}
    if best.verdict is Verdict.FREE:
        ranks = view.ranking(smallest_of_its_kind(demand)).ranks
        with_room = bisect_left(ranks, (ROOM_AFTER_LEASES,))
        leading = 0 if demand.spread else min(count // 2, with_room)
        drawn = view.rng.sample(range(leading, with_room), min(count, with_room) - leading)
        for position in (*range(leading), *drawn):
            node_id = ranks[position][4].id
            if node_id != asker and view.fits_now(node_id, demand):
                found[node_id] = None
    return list(found)[:count]
