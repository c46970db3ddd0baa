"""Workers that drain though their pod was not deleted, as after `shoal drain`.

Such a replica is replaced at once, so that its work has somewhere to go. Its pod is deleted only
when the node has left, as a SIGTERM would cut the drain short. By then the container may have
started a new node of the same name, so the status keeps the ids of those that drained.
"""

from __future__ import annotations

from shoal_operator.plan.actions import RemoveReplica
from shoal_operator.plan.groups import GroupPlan
from shoal_operator.plan.runtime import Runtime


def set_aside_draining(
    plans: list[GroupPlan], before: dict[str, str], runtime: Runtime | None
) -> dict[str, str]:
    """Takes and returns the ids of the draining nodes, by pod name."""
    nodes = runtime.nodes if runtime else {}
    known = before | {name: node.id for name, node in nodes.items() if node.draining}
    living = {node.id for node in nodes.values()}
    after: dict[str, str] = {}
    for plan in plans:
        # A replica of which only some hosts drain stays, and those start again in their pods.
        for replica in [each for each in plan.kept if set(each.names) <= known.keys()]:
            node_ids = {name: known[name] for name in replica.names}
            if runtime is None or living.intersection(node_ids.values()):
                plan.set_aside(replica)
                after |= node_ids
            else:
                plan.remove(RemoveReplica(replica, "Drained"))
    return after
