"""How many replicas a group has, and which go first."""

from __future__ import annotations

from shoal_operator.plan.pods import Replica
from shoal_operator.plan.runtime import Runtime
from shoal_operator.spec.cluster import WorkerGroupSpec
from shoal_operator.spec.status import GroupStatus


def starting_size(spec: WorkerGroupSpec, before: GroupStatus | None, existing: int) -> int:
    """The size that the autoscaler starts from: its own last choice, unless the user made one."""
    if before is None or before.observed_replicas != spec.replicas:
        return spec.clamp(spec.replicas)
    # More may exist than the status says, if the operator ended between creating and reporting.
    return spec.clamp(max(before.desired_replicas, existing))


def cheapest_first(replicas: list[Replica], runtime: Runtime | None) -> list[Replica]:
    """Orders replicas by what their removal would cost. Of equals, the newest goes first."""

    def cost(replica: Replica) -> tuple[float, ...]:
        nodes = [runtime.nodes[n] for n in replica.names if n in runtime.nodes] if runtime else []
        return (
            replica.runs_job,
            any(node.owns_references and not node.draining for node in nodes),
            replica.ready,
            any(node.idle_s == 0 for node in nodes),
            not any(pod.trouble for pod in replica.pods),
            -replica.serial,
        )

    return sorted(replicas, key=cost)
