"""What the cluster has, and why work is waiting."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from shoal.actor import ActorHandle
from shoal.calling.strategies import Group
from shoal.lifecycle import connected
from shoal.model import ids
from shoal.model.resources import IMPLICIT_PREFIX, Capacity, to_floats
from shoal.wire.messages.head import ClusterState, ExplainWait, GetCluster, NodeRow
from shoal.worker.generator import ObjectRefGenerator
from shoal.worker.object_ref import ObjectRef
from shoal.worker.reading import check_own


def _rows() -> list[NodeRow]:
    cluster: ClusterState = connected().ask(GetCluster(), ClusterState)
    return cluster.nodes


def nodes() -> list[dict[str, Any]]:
    """Every node, the head's first, and the dead ones too."""
    return [
        {
            "NodeID": row.info.id.hex(),
            "Alive": row.alive,
            "alive": row.alive,
            "Draining": row.alive and row.load.draining,
            "NodeName": row.info.name or ids.ip_of(row.info.id),
            "NodeManagerAddress": ids.ip_of(row.info.id),
            "NodeManagerHostname": row.info.hostname,
            "NodeManagerPort": ids.port_of(row.info.id),
            "ObjectManagerPort": row.info.transfer_port,
            "MetricsExportPort": row.info.metrics_port,
            "DeathReasonMessage": row.death_reason,
            "Resources": to_floats(row.info.total.amounts.items()) if row.alive else {},
            "Labels": row.info.labels,
        }
        for row in _rows()
    ]


def sum_resources(capacities: Iterable[Capacity]) -> dict[str, float]:
    total: Counter[str] = Counter()
    for capacity in capacities:
        total.update(capacity.amounts)
    return to_floats(each for each in (+total).items() if not each[0].startswith(IMPLICIT_PREFIX))


def cluster_resources() -> dict[str, float]:
    return sum_resources(row.info.total for row in _rows() if row.alive)


def available_resources() -> dict[str, float]:
    """What is free, as of a moment ago. A resource that is used up is left out."""
    free = sum_resources(row.load.free for row in _rows() if row.alive and not row.load.draining)
    access = connected().node_access
    # The head may or may not have heard that these were taken, so they cannot just be added.
    idle = to_floats(access.idle_amounts().items()) if access else {}
    return free | {name: amount for name, amount in idle.items() if amount > free.get(name, 0)}


def explain(
    waiting: ObjectRef[Any] | ObjectRefGenerator[Any] | ActorHandle[Any] | Group,
) -> str:
    """Why a task, an actor or a placement group is not running yet."""
    backend = connected()
    if isinstance(waiting, ObjectRefGenerator):
        waiting = waiting.completed()
    if isinstance(waiting, ObjectRef):
        check_own(backend.objects, [waiting])
        return backend.explain(waiting)
    if not isinstance(waiting, (ActorHandle, Group)):
        raise TypeError(
            f"explain takes an ObjectRef, an actor or a placement group, not {type(waiting)}."
        )
    its_id = waiting._actor_id if isinstance(waiting, ActorHandle) else waiting.id
    text: str | None = backend.ask(ExplainWait(its_id.binary()), str | None)
    return text or f"The head knows nothing of {its_id}: it ended long ago."
