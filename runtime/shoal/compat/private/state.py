"""`ray._private.state`."""

from shoal.cluster_info import available_resources, cluster_resources, nodes, sum_resources
from shoal.lifecycle import connected
from shoal.wire.messages.head import ClusterState, GetCluster

__all__ = [
    "available_resources",
    "available_resources_per_node",
    "cluster_resources",
    "nodes",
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
