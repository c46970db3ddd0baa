"""One node as the scheduler sees it."""

from __future__ import annotations

from shoal.model.resources import CPU, MEMORY, Demand, NodeInfo, NodeLoad
from shoal.scheduling.capacity import fits
from shoal.scheduling.labels import matches

# How soon a node that suits a demand can take it.
ROOM_NOW = 0
ROOM_AFTER_LEASES = 1
NO_ROOM = 2

Order = tuple[float, bytes]


class NodeView:
    __slots__ = ("id", "info", "load", "reported", "order", "changed_at", "_gauges")

    def __init__(self, info: NodeInfo, load: NodeLoad) -> None:
        self.id = info.id
        self.info = info
        self.load = load  # the last report, less what was debited since
        self.reported = load
        # Oldest first, the same in every view, so that the newest nodes stay empty and can go.
        self.order: Order = (info.started_at, info.id)
        self.changed_at = 0
        total = info.total.amounts
        self._gauges = [(name, total[name]) for name in (CPU, MEMORY) if total.get(name)]

    def suits(self, demand: Demand) -> bool:
        """Whether the node would fit the demand when empty. This never changes."""
        info = self.info
        return (
            fits(info.total, demand.amounts)
            and (not demand.selector or matches(demand.selector, info.labels))
            and (not demand.needs_cpu_node or info.total.amounts.get(CPU, 0) > 0)
        )

    def can_ever_fit(self, demand: Demand) -> bool:
        return not self.load.draining and self.suits(demand)

    def room_for(self, demand: Demand) -> int:
        if fits(self.load.free, demand.amounts):
            return ROOM_NOW
        return ROOM_AFTER_LEASES if fits(self.load.uncommitted, demand.amounts) else NO_ROOM

    def use(self) -> float:
        """The share in use of CPU or memory, whichever is higher.

        GPUs do not count: spreading GPU work early would leave no node whole for a large job.
        """
        free = self.load.free.amounts
        highest = 0.0
        for name, total in self._gauges:
            share = (total - free.get(name, 0)) / total
            if share > highest:
                highest = share
        return highest
