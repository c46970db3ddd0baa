"""The actors that need a node, counted by what they need."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from shoal.head.actors import Actors
from shoal.head.nodes import Nodes
from shoal.model.resources import Demand
from shoal.wire.messages.head import DEAD, ActorRow
from shoal.wire.messages.nodes import Pending


def as_demand(rows: list[ActorRow], narrowed: Callable[[Demand], Demand]) -> list[Pending]:
    counts = Counter((row.spec.demand, row.spec.class_name) for row in rows)
    return [Pending(narrowed(demand), count, name) for (demand, name), count in counts.items()]


def moving_actors(actors: Actors, nodes: Nodes) -> list[ActorRow]:
    """Those that are still on a draining node. A pod for them is best started now."""
    draining = {node_id for node_id, node in nodes.alive.items() if node.row.load.draining}
    return [
        row
        for row in (actors.living() if draining else ())
        if row.node_id in draining and row.state != DEAD and row.spec.leaves_in_a_drain
        if row.spec.id not in actors.queue.asked.get(row.node_id, ())  # it counts as waiting
    ]
