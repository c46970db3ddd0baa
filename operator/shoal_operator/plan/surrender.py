"""Obeys Kueue's evictions for a cluster whose spec cannot be read.

Such a cluster is otherwise left as it is. But a mistake in it must not keep quota from its rightful
user, and all that an eviction needs is on the pods and the Workloads.
"""

from __future__ import annotations

from msgspec.structs import replace

from shoal_operator.plan.actions import ClusterAction, RemoveReplica, SetStatus
from shoal_operator.plan.admission import present
from shoal_operator.plan.conditions import Conditions
from shoal_operator.plan.pods import Pod, replicas_by_group
from shoal_operator.plan.workloads import Workload
from shoal_operator.render.workloads import workload_name
from shoal_operator.spec.objects import HEAD, Identity
from shoal_operator.spec.queueing import ADMITTED, EVICTED
from shoal_operator.spec.status import ClusterStatus


def surrender(
    cluster: Identity, status: ClusterStatus, pods: list[Pod], workloads: list[Workload], now: float
) -> tuple[list[ClusterAction], ClusterStatus]:
    pods = [pod for pod in present(pods, now) if pod.seat]
    granted, gang = {each.name for each in workloads if each.admitted}, workload_name(cluster)
    stopped = not granted >= {gang, *(pod.seat for pod in pods if pod.group == HEAD)}
    only_head = all(pod.group == HEAD for pod in pods)
    actions: list[ClusterAction] = [
        RemoveReplica(replica, EVICTED)
        for group, replicas in replicas_by_group(pods).items()
        for replica in replicas
        if (stopped or replica.pods[0].seat not in granted) and not replica.leaving
        if group != HEAD or only_head
    ]
    occupied = {pod.seat for pod in pods} | ({gang} if pods else set())
    actions += [
        SetStatus(each.body, each.released(now))
        for each in workloads
        if each.owes_quota and each.name not in occupied
    ]
    if stopped and pods:
        amend = Conditions(status.conditions, cluster.generation, now).amend
        lost = "It lost its quota, and starts once it can be read."
        status = replace(status, conditions=amend({ADMITTED: False}, EVICTED, lost))
    return actions, status
