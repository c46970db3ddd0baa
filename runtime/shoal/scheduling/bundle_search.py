"""Fits bundles on to nodes by backtracking.

The first try fills one node after another, which is exact for a group of equal bundles and nearly
always enough for the others. Bin packing is NP-hard, so going back has a budget: small cases are
searched in full, and a large one that only a rare arrangement fits may be missed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from shoal.model.ids import NodeId
from shoal.model.resources import GPU, Amounts, Capacity
from shoal.scheduling import devices
from shoal.scheduling.capacity import add_up, amount_of, copies, copy_of, covers, give, take
from shoal.scheduling.node_view import NodeView
from shoal.scheduling.ranking import Rank

Placement = dict[int, NodeId]

MAX_STEPS = 30_000


class Kind:
    """The bundles of a group that are equal."""

    __slots__ = ("amounts", "gpu", "indices", "nodes", "rank_of")

    def __init__(
        self,
        amounts: Amounts,
        indices: list[int],
        nodes: list[NodeView],
        rank_of: dict[NodeId, Rank],
    ) -> None:
        self.amounts = amounts
        self.gpu = amount_of(amounts, GPU)
        self.indices = indices
        self.nodes = nodes  # those with room for one, best first
        self.rank_of = rank_of  # those that suit one


class Tally:
    """What a placement in the making takes from each node."""

    def __init__(self, capacity_of: Callable[[NodeView], Capacity]) -> None:
        self.budget = devices.Budget(MAX_STEPS)
        self._capacity_of = capacity_of
        self._left: dict[NodeView, Capacity] = {}
        # Devices are chosen for all of a node's bundles at once, as its ledger will do.
        self._gpu_amounts: dict[NodeView, list[int]] = {}

    def add(self, node: NodeView, kind: Kind) -> bool:
        left = self._left.get(node)
        if left is None:
            left = self._left[node] = copy_of(self._capacity_of(node))
        if not covers(left, kind.amounts):
            return False
        if kind.gpu:
            gpu_amounts = [*self._gpu_amounts.get(node, ()), kind.gpu]
            if not devices.can_pack(left.gpus, gpu_amounts, self.budget):
                return False
            self._gpu_amounts[node] = gpu_amounts
        take(left, kind.amounts)
        return True

    def remove_last(self, node: NodeView, kind: Kind) -> None:
        give(self._left[node], kind.amounts)
        if kind.gpu:
            self._gpu_amounts[node].pop()


def search(
    kinds: list[Kind], homes: Collection[NodeView], capacity_of: Callable[[NodeView], Capacity]
) -> Placement | None:
    roomiest: dict[Kind, list[NodeView]] = {}
    for kind in kinds:
        count = len(kind.indices)
        holds = {node: copies(capacity_of(node), kind.amounts, count) for node in kind.nodes}
        if sum(holds.values()) < count:
            return None
        roomiest[kind] = sorted(holds, key=lambda node: (kind.rank_of[node.id][1], -holds[node]))
    if len(kinds) > 1 and not _sums_suffice(kinds, capacity_of):
        return None

    bundles = [(kind, index) for kind in kinds for index in kind.indices]
    tally = Tally(capacity_of)
    path: list[
        tuple[list[NodeView], int]
    ] = []  # for each bundle placed: options, and the one taken
    options: list[NodeView] | None = None
    position = 0
    budget = tally.budget
    while len(path) < len(bundles):
        kind, index = bundles[len(path)]
        if options is None:
            in_use = [*homes, *(nodes[taken] for nodes, taken in path)]
            suited = [node for node in in_use if node.id in kind.rank_of]
            options, position = list(dict.fromkeys(suited + roomiest[kind])), 0
            budget.steps -= (len(in_use) + len(options)) // 8
        budget.steps -= 1
        if position < len(options):
            if tally.add(options[position], kind):
                path.append((options, position))
                # An equal bundle goes on from here: swapping two of them changes nothing.
                if index == kind.indices[-1]:
                    options = None
            else:
                position += 1
            continue
        if not path or budget.steps <= 0:
            return None
        options, position = path.pop()
        tally.remove_last(options[position], bundles[len(path)][0])
        position += 1
    return {
        index: nodes[taken].id for (_, index), (nodes, taken) in zip(bundles, path, strict=True)
    }


def _sums_suffice(kinds: list[Kind], capacity_of: Callable[[NodeView], Capacity]) -> bool:
    offers = [capacity_of(node).amounts for node in {n for kind in kinds for n in kind.nodes}]
    needs = add_up(kind.amounts for kind in kinds for _ in kind.indices)
    return all(sum(offer.get(name, 0) for offer in offers) >= amount for name, amount in needs)
