"""Which of a cluster's pods a gang scheduler must place together.

Only a cluster that starts is held back. Once a pod is placed, the gang asks for no more than it
has: a scheduler would place no replacement for a gang that is short, and some evict the rest.
"""

from __future__ import annotations

from shoal_operator.plan.actions import Apply, CreateReplica, Delete
from shoal_operator.plan.dependents import converge
from shoal_operator.plan.groups import GroupPlan
from shoal_operator.plan.pods import Pod
from shoal_operator.render.gangs import (
    POD_GROUP_APIS,
    Members,
    gang_name,
    join_gang,
    render_pod_group,
)
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import Cluster, WorkerGroup
from shoal_operator.spec.queueing import GANG_LABEL, GANG_QUEUE_LABELS


def pod_group_changes(
    cluster: Cluster, plans: list[GroupPlan], pods: list[Pod], observed: list[Json], idle: bool
) -> list[Apply | Delete]:
    """A cluster that is `idle` wants no pods, and its PodGroup would hold a share of the queue."""
    gang, wanted = cluster.spec.gang_scheduling, []
    if gang is not None and gang.scheduler in POD_GROUP_APIS and not idle:
        wanted.append(render_pod_group(cluster, gang, _members(cluster, gang.scheduler, plans)))
    in_use = {pod.gang for pod in pods}
    return [
        each
        for each in converge(wanted, observed)
        if isinstance(each, Apply) or each.body["metadata"]["name"] not in in_use
    ]


def enlist(cluster: Cluster, plans: list[GroupPlan], creations: list[CreateReplica]) -> None:
    if (gang := cluster.spec.gang_scheduling) is not None and creations:
        starting = [] if _has_started(plans) else _members(cluster, gang.scheduler, plans)
        for creation in creations:
            for pod in creation.pods:
                join_gang(pod, creation.group, cluster.id, gang, starting)


def gang_warnings(cluster: Cluster) -> list[str]:
    by_hand = any("schedulerName" in group.spec.template["spec"] for group in cluster.groups)
    if by_hand or cluster.spec.gang_scheduling is not None:
        return []
    labels = [key for key in (GANG_LABEL, *GANG_QUEUE_LABELS) if key in cluster.labels]
    return [f"The label {key} has no effect in Shoal. Use gangScheduling." for key in labels]


def _has_started(plans: list[GroupPlan]) -> bool:
    return any(pod.placed for plan in plans for replica in plan.kept for pod in replica.pods)


def _members(cluster: Cluster, scheduler: str, plans: list[GroupPlan]) -> Members:
    name, started, members = gang_name(cluster.id, scheduler), _has_started(plans), []
    for plan in plans:
        size, pods = plan.size, [pod for replica in plan.kept for pod in replica.pods]
        if cluster.spec.enable_in_tree_autoscaling and isinstance(plan.group, WorkerGroup):
            size = min(size, plan.group.spec.min_replicas)
        if started:
            count = min(size * plan.hosts, sum(pod.placed and pod.gang == name for pod in pods))
        else:  # pods from before the gang will never join it
            count = max(0, size * plan.hosts - sum(pod.gang != name for pod in pods))
        members.append((plan.group, count))
    return members
