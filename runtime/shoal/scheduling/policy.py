"""Which node gets a task or an actor.

Among the nodes with room, each rule only breaks the ties that those above it leave:

1. not one of the nodes that the caller wants to avoid
2. the preferred node, if the request is sticky
3. a node with the labels that the demand prefers
4. for work that needs no GPU, a node that has none
5. a node under the spread threshold: the preferred one, or else the oldest
6. the least used node: the preferred one, or else one at random

SPREAD puts a round robin in the place of rules 4 to 6.

Work with fallbacks goes by the first selector for which a node has room. If none has, it waits for
the first that a node could ever suit, and takes whichever gets room first.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Container, Iterable
from enum import Enum
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from shoal.model.ids import NodeId
from shoal.model.resources import Demand
from shoal.scheduling.capacity import fits
from shoal.scheduling.node_view import NO_ROOM, ROOM_AFTER_LEASES, ROOM_NOW, NodeView
from shoal.scheduling.ranking import UNDER_THRESHOLD, Rank, Ranking, penalty
from shoal.scheduling.shortage import describe_affinity_fault
from shoal.scheduling.view import ClusterView

_MAX_PROBES = 32
_LAST_ORDER = (float("inf"), b"")


class Verdict(Enum):
    """From best to worst."""

    FREE = "free"  # the node has room now
    BUSY = "busy"  # none has room: queue at the node, if one is named
    INFEASIBLE = "infeasible"  # none can ever fit it: wait for a new node
    UNSCHEDULABLE = "unschedulable"  # fail, with the reason


class Choice(Struct, frozen=True, gc=False):
    node_id: NodeId | None
    verdict: Verdict
    reason: str = ""


_FREE = Verdict.FREE
_BUSY = Verdict.BUSY
_INFEASIBLE = Choice(None, Verdict.INFEASIBLE)


def choose_node(
    view: ClusterView,
    demand: Demand,
    preferred: NodeId | None,
    *,
    sticky: bool = False,
    committed: bool = False,
    avoid: Container[NodeId] = (),
    patient: bool = False,
) -> Choice:
    """Chooses, and books nothing. `committed` is for an actor, which only waits out task leases.

    `patient` work would rather queue at a busy node than fall back.
    """
    if demand.fallbacks:
        choices = (
            choose_node(view, each, preferred, sticky=sticky, committed=committed, avoid=avoid)
            for each in demand.alternatives()
        )
        return _first_that_will_do(choices, patient)
    if demand.node_id is not None:
        target = view.nodes.get(demand.node_id)
        if target is not None and target.can_ever_fit(demand):
            room = target.room_for(demand)
            if room != ROOM_NOW and demand.fail_if_busy:
                return Choice(None, Verdict.UNSCHEDULABLE, describe_affinity_fault(view, demand))
            if not (demand.soft and demand.spill):
                return _choice(target, room, committed)
            redirected = sticky and preferred is not None and view.fits_now(preferred, demand)
            if room == ROOM_NOW and not redirected and target.id not in avoid:
                return Choice(target.id, _FREE)
        elif not demand.soft:
            return Choice(None, Verdict.UNSCHEDULABLE, describe_affinity_fault(view, demand))
        demand = replace(demand, node_id=None)

    if len(view.nodes) == 1:
        (only,) = view.nodes.values()
        if not only.can_ever_fit(demand):
            return _INFEASIBLE
        return _choice(only, only.room_for(demand), committed)

    if committed and not demand.amounts:
        # These never raise a node's use, so they would all be packed on to one node.
        demand = replace(demand, spread=True)
    if preferred is not None and preferred not in avoid and _wins(view, demand, preferred, sticky):
        return Choice(preferred, _FREE)
    if not demand.spread and not view.has_ranking(demand):
        choice = _choose_by_shared_ranking(view, demand, preferred, committed, avoid)
        if choice is not None:
            return choice
    return _choose_ranked(view, demand, preferred, committed, avoid)


def is_settled_by(view: ClusterView, demand: Demand, preferred: NodeId, sticky: bool) -> bool:
    """Whether the choice for a task is the same, whichever other nodes there are."""
    first = demand.alternatives()[0]
    if demand.node_id == preferred:
        return not demand.soft or view.fits_now(preferred, first)
    return demand.node_id is None and _wins(view, first, preferred, sticky)


def _wins(view: ClusterView, demand: Demand, preferred: NodeId, sticky: bool) -> bool:
    if not view.fits_now(preferred, demand):
        return False
    node, settings = view.nodes[preferred], view.settings
    return sticky or (
        not demand.spread
        and node.use() < settings.scheduler_spread_threshold
        and not penalty(node, demand, settings)
    )


def smallest_of_its_kind(demand: Demand) -> Demand:
    """It ranks the nodes with room in the same order."""
    return replace(demand, amounts=tuple([(name, 1) for name, _ in demand.amounts]))


def _first_that_will_do(choices: Iterable[Choice], patient: bool) -> Choice:
    others = []
    for choice in choices:
        if choice.verdict is _FREE or (patient and choice.node_id is not None):
            return choice
        others.append(choice)
    return min(others, key=lambda each: (each.node_id is None, list(Verdict).index(each.verdict)))


def _choice(node: NodeView, room: int, committed: bool) -> Choice:
    if room == ROOM_NOW:
        return Choice(node.id, _FREE)
    return Choice(None if committed and room == NO_ROOM else node.id, _BUSY)


def _choose_by_shared_ranking(
    view: ClusterView,
    demand: Demand,
    preferred: NodeId | None,
    committed: bool,
    avoid: Container[NodeId],
) -> Choice | None:
    """Spares building a ranking for each size of demand, if one of the first few nodes will do."""
    ranking = view.ranking(smallest_of_its_kind(demand))
    own = None if preferred is None or preferred in avoid else ranking.rank_of.get(preferred)
    for rank in islice(ranking.ranks, _MAX_PROBES):
        if rank[0] != ROOM_NOW:
            if own is not None and not committed and own[4].suits(demand):
                return Choice(preferred, _BUSY)
            break
        if fits(rank[4].load.free, demand.amounts):
            if rank[4].id in avoid:
                break
            return Choice(_break_tie(view, ranking, rank, own, demand, avoid).id, _FREE)
    return None


def _choose_ranked(
    view: ClusterView,
    demand: Demand,
    preferred: NodeId | None,
    committed: bool,
    avoid: Container[NodeId],
) -> Choice:
    ranking = view.ranking(demand)
    if not ranking.ranks:
        return _INFEASIBLE
    best = _best_not_avoided(ranking.ranks, committed, avoid)
    if best is None:
        best, avoid = ranking.ranks[0], ()
    room = best[0]

    own = None if preferred is None or preferred in avoid else ranking.rank_of.get(preferred)
    if own is not None and room != ROOM_NOW and not committed:
        node = own[4]
    elif demand.spread:
        node = _next_in_turn(view, ranking, best, avoid)
    else:
        node = _break_tie(view, ranking, best, own, demand, avoid)
    return _choice(node, room, committed)


def _break_tie(
    view: ClusterView,
    ranking: Ranking,
    best: Rank,
    own: Rank | None,
    demand: Demand,
    avoid: Container[NodeId],
) -> NodeView:
    # The ranking may be a smaller demand's, so a node's room is checked again.
    if own is not None and own[:3] == best[:3] and own[4].room_for(demand) == best[0]:
        return own[4]
    if best[2] != UNDER_THRESHOLD:
        node = ranking.ranks[view.rng.randrange(*_ties(ranking.ranks, best))][4]
        if node.id not in avoid and node.room_for(demand) == best[0]:
            return node
    return best[4]


def _best_not_avoided(ranks: list[Rank], committed: bool, avoid: Container[NodeId]) -> Rank | None:
    """The best of those that give as good a verdict as any node would."""
    worst_room = ranks[0][0]
    if worst_room == ROOM_AFTER_LEASES and not committed:
        worst_room = NO_ROOM
    for rank in ranks:
        if rank[0] > worst_room:
            break
        if rank[4].id not in avoid:
            return rank
    return None


def _ties(ranks: list[Rank], best: Rank) -> tuple[int, int]:
    """Where `best` and the later ranks that are as good start and end."""
    return bisect_left(ranks, best), bisect_left(ranks, (*best[:3], _LAST_ORDER))


def _next_in_turn(
    view: ClusterView, ranking: Ranking, best: Rank, avoid: Container[NodeId]
) -> NodeView:
    # Each demand has its own turn, or two that alternate would each get half of the nodes.
    turn = ranking.turn or view.turn
    ranks = ranking.ranks
    start, end = _ties(ranks, best)
    if turn is None:
        start = view.rng.randrange(start, end)  # so that agents do not all start on one node
    else:
        start = bisect_left(ranks, (*best[:3], turn), start, end)
    chosen = best[4]
    for position in range(start, end):
        node = ranks[position][4]
        if node.order != turn and node.id not in avoid:
            chosen = node
            break
    ranking.turn = view.turn = chosen.order
    return chosen
