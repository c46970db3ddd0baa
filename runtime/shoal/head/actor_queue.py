"""The actors that wait for a node. `actors.py` adds them, and `actor_placement.py` serves them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable

from shoal.model.ids import NodeId, ObjectId
from shoal.model.resources import Demand
from shoal.wire.messages.head import DEAD, ActorRow


class ActorQueue:
    def __init__(self, save: Callable[[ActorRow], object], on_added: Callable[[], object]) -> None:
        self.pending: dict[Demand, OrderedDict[ObjectId, ActorRow]] = {}
        self.asked: dict[NodeId, dict[ObjectId, ActorRow]] = {}  # and not answered yet
        self.refusals: dict[ObjectId, int] = {}
        self._save = save
        self._on_added = on_added

    def add(self, row: ActorRow) -> None:
        if row.dormant:
            self.take_off_its_node(row)
        elif row.state != DEAD:
            self.take_off_its_node(row)
            self.pending.setdefault(row.spec.demand, OrderedDict())[row.spec.id] = row
            self._on_added()

    def take_off_its_node(self, row: ActorRow) -> None:
        self.asked.get(row.node_id or b"", {}).pop(row.spec.id, None)
        had_node, row.node_id, row.stopping = row.node_id is not None, None, False
        if had_node:
            self._save(row)  # or a restarted head would wait for that node, even a dead one

    def remove(self, row: ActorRow) -> None:
        self.refusals.pop(row.spec.id, None)
        self.asked.get(row.node_id or b"", {}).pop(row.spec.id, None)
        self.unqueue(row)

    def unqueue(self, row: ActorRow) -> None:
        if (rows := self.pending.get(row.spec.demand)) is not None:
            rows.pop(row.spec.id, None)
            if not rows:
                del self.pending[row.spec.demand]

    def waiting(self) -> list[ActorRow]:
        asked = [row for rows in self.asked.values() for row in rows.values()]
        return [*(row for rows in self.pending.values() for row in rows.values()), *asked]
