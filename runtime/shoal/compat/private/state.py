"""`ray._private.state`."""

from math import isfinite
from typing import Any

from shoal.cluster_info import available_resources, cluster_resources, nodes, sum_resources
from shoal.lifecycle import connected
from shoal.wire.messages.head import ActorRow, ClusterState, GetCluster, ListActors

__all__ = [
    "actors",
    "available_resources",
    "available_resources_per_node",
    "cluster_resources",
    "nodes",
    "state",
    "total_resources_per_node",
]


def total_resources_per_node() -> dict[str, dict[str, float]]:
    return {node["NodeID"]: node["Resources"] for node in nodes() if node["Alive"]}


def available_resources_per_node() -> dict[str, dict[str, float]]:
    cluster: ClusterState = connected().ask(GetCluster(), ClusterState)
    return {
        row.info.id.hex(): {} if row.load.draining else sum_resources([row.load.free])
        for row in cluster.nodes
        if row.alive
    }


def actors(actor_id: str | None = None) -> dict[str, Any]:
    """All by their ids, or the one that is named, which is empty if there is none."""
    request = ListActors(id=None if actor_id is None else bytes.fromhex(actor_id))
    rows: list[ActorRow] = connected().ask(request, list[ActorRow])
    found = {
        row.spec.id.hex(): {
            "ActorID": row.spec.id.hex(),
            "ActorClassName": row.spec.class_name,
            "Name": row.spec.name or "",
            "State": row.state,
            "Pid": row.pid,
            "NumRestarts": row.restarts,
            "Address": {"NodeID": (row.node_id or b"").hex()},
        }
        for row in rows
    }
    return found if actor_id is None else found.get(actor_id, {})


def drain_deadlines(cluster: ClusterState) -> dict[str, int]:
    """Of the nodes that drain, in milliseconds since the epoch. 0 stands for none."""
    return {
        row.info.id.hex(): int(row.load.leaves_at * 1000) if isfinite(row.load.leaves_at) else 0
        for row in cluster.nodes
        if row.alive and row.load.draining
    }


class GlobalState:
    def get_draining_nodes(self) -> dict[str, int]:
        return drain_deadlines(connected().ask(GetCluster(), ClusterState))

    def get_cluster_config(self) -> None:
        """The head does not know which worker groups there are: only the operator does."""

    def get_max_resources_from_cluster_config(self) -> None:
        """Not known, as above."""


state = GlobalState()
