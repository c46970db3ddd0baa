"""Whether work that waits for resources could get them, and who has them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from shoal.model.resources import IMPLICIT_PREFIX, UNIT, Demand, matching_bundles
from shoal.scheduling.labels import matches_any
from shoal.util.debugging.wait_graph import Key
from shoal.wire.messages.head import GroupRow, NodeRow


class Holder(NamedTuple):
    key: Key
    node_id: bytes
    demand: Demand
    amounts: dict[str, int]  # without a CPU that it has lent


class Room:
    """It errs towards there being room, so that no deadlock is claimed where there is none."""

    def __init__(
        self,
        demand: Demand,
        nodes: Iterable[NodeRow],
        group: GroupRow | None,
        holders: list[Holder],
    ) -> None:
        self._needs = dict(demand.amounts)
        self._places: list[tuple[dict[str, int], list[Holder]]] = []
        for node in nodes:
            info = node.info
            if demand.only_node not in (None, info.id.hex()):
                continue
            if not matches_any(demand.selectors, info.labels):
                continue
            here = [
                each
                for each in holders
                if (each.node_id, each.demand.group_id) == (info.id, demand.group_id)
                and each.amounts.keys() & self._needs.keys()
            ]
            if demand.group_id is None:
                implicit = {n: UNIT for n in self._needs if n.startswith(IMPLICIT_PREFIX)}
                self._add(implicit | info.total.amounts, here)
            elif group is not None:
                self._add_bundles(demand, group, info.id, here)

    def _add_bundles(
        self, demand: Demand, group: GroupRow, node_id: bytes, here: list[Holder]
    ) -> None:
        indices = [index for index, place in group.placed.items() if place == node_id]
        if not set(indices) & set(matching_bundles(demand, group.spec.bundles)):
            return
        if demand.bundle_index >= 0 and len(indices) > 1:
            indices = [demand.bundle_index]
            here = [each for each in here if each.demand.bundle_index == demand.bundle_index]
        total: Counter[str] = Counter()
        for index in indices:
            total.update(dict(group.spec.bundles[index].amounts))
        self._add(total, here)

    def _add(self, total: dict[str, int], holders: list[Holder]) -> None:
        if self._fits(total, []):
            short = {name for name in self._needs if self._left(name, total, holders) < 0}
            self._places.append((total, [each for each in holders if short & each.amounts.keys()]))

    def _left(self, name: str, total: dict[str, int], holders: list[Holder]) -> int:
        held = sum(each.amounts.get(name, 0) for each in holders)
        return total.get(name, 0) - held - self._needs[name]

    def _fits(self, total: dict[str, int], holders: list[Holder]) -> bool:
        return all(self._left(name, total, holders) >= 0 for name in self._needs)

    def holders(self) -> list[Key]:
        return [each.key for _, holders in self._places for each in holders]

    def fits(self, is_stuck: Callable[[Key], bool]) -> bool:
        """Also if no node is large enough, which is no one's fault that holds anything."""
        return not self._places or any(
            self._fits(total, [each for each in holders if is_stuck(each.key)])
            for total, holders in self._places
        )
