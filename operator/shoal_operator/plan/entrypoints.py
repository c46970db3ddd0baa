"""Which pods run a job's entrypoint. No drain can move one, so they are spared.

Only the gateway knows, and a job runs on while it is silent. So its last answer is kept in the
status, and holds until the next.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from shoal_operator.plan.pods import Pod
from shoal_operator.plan.runtime import Runtime
from shoal_operator.spec.fields import InvalidSpec, Json
from shoal_operator.spec.job import JobSpec
from shoal_operator.spec.node import without_nulls
from shoal_operator.spec.objects import HEAD, Group, read_groups
from shoal_operator.spec.status import ClusterStatus, find

JOB_IS_RUNNING = "A job is running."
ON_HEAD = {"node:__internal_head__": 0.001}


@dataclass(frozen=True)
class Entrypoints:
    pods: list[str]
    unplaced: int  # jobs that have no pod yet, and may start on any


def locate_entrypoints(
    pods: list[Pod], runtime: Runtime | None, before: ClusterStatus
) -> Entrypoints:
    living = [pod for pod in pods if pod.gone_by is None and not pod.finished]
    if runtime is not None:
        pod_of = {node.id: name for name, node in runtime.nodes.items()}
        node_ids = [job.node_id for job in runtime.active_jobs]
        found = {pod_of[each] for each in node_ids if each in pod_of}
        # A head that has just restarted hears its nodes one by one.
        if any(each and each not in pod_of for each in node_ids):
            found.update(name for name in before.entrypoint_pods if name not in runtime.nodes)
        return Entrypoints(sorted(p.name for p in living if p.name in found), node_ids.count(""))

    use = find(before.conditions, "InUse")
    unlocated = use is not None and use.message == JOB_IS_RUNNING and not before.entrypoint_pods
    anywhere = unlocated or before.unplaced_jobs > 0
    names = [
        pod.name
        for pod in living
        if pod.name in before.entrypoint_pods or (anywhere and pod.ready)
        # A broken head must stay replaceable, or the silence would never end.
        if not (pod.group == HEAD and pod.trouble)
    ]
    return Entrypoints(sorted(names), before.unplaced_jobs if living else 0)


def needs_head_pod(job: JobSpec, cluster: Json) -> bool:
    """Whether the command names a volume that only the head mounts, as in KubeRay's samples."""
    try:
        (head, workers), needs = read_groups(cluster), job.resources()
    except InvalidSpec:
        return False
    offered = {"CPU": 1.0} | head.node.resources
    if not workers or any(offered.get(name, 0) < amount for name, amount in needs.items()):
        return False
    return any(
        re.search(rf"(?<![\w./-]){re.escape(path)}(?![\w.-])", job.entrypoint)
        for path in _mount_paths(head).difference(*map(_mount_paths, workers))
    )


def _mount_paths(group: Group) -> set[str]:
    mounts = without_nulls(group.spec.template)["spec"]["containers"][0].get("volumeMounts", [])
    return {str(each.get("mountPath", "")).rstrip("/") for each in mounts} - {""}
