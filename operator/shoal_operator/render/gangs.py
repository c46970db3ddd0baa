"""Tells a gang scheduler which pods must start together, each in the form that it reads."""

from __future__ import annotations

import json

from shoal_operator.render import names
from shoal_operator.render.footprint import PLACEMENT, footprint, priority_class, total_requests
from shoal_operator.render.workloads import pod_set_name
from shoal_operator.spec.cluster import GangScheduling
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import Cluster, Group, Identity, digest

GANG_ANNOTATION = "shoal.dev/gang"  # on a pod: the gang's name
# The API of each scheduler's PodGroup. YuniKorn reads only pods.
POD_GROUP_APIS = {
    "Volcano": "scheduling.volcano.sh/v1beta1",
    "SchedulerPlugins": "scheduling.x-k8s.io/v1alpha1",
    "KAI": "scheduling.run.ai/v2alpha2",
}
_SCHEDULER_NAMES = {
    "Volcano": "volcano",
    "SchedulerPlugins": "scheduler-plugins-scheduler",
    "YuniKorn": "yunikorn",
    "KAI": "kai-scheduler",
}

Members = list[tuple[Group, int]]  # how many pods of each group


def gang_name(cluster: Identity, scheduler: str) -> str:
    # With the uid, as YuniKorn's applications of all namespaces share one set of names.
    return names.dns_label(cluster.name, f"-{scheduler.lower()}-{digest(cluster.uid, 5)}")


def render_pod_group(cluster: Cluster, gang: GangScheduling, members: Members) -> Json:
    spec: Json = {"minMember": min(max(1, sum(count for _, count in members)), 2**31 - 1)}
    if gang.scheduler != "KAI":
        spec["minResources"] = total_requests(members)
    if gang.scheduler != "SchedulerPlugins":
        spec |= {"queue": gang.queue, "priorityClassName": priority_class(cluster)}
    return {
        "apiVersion": POD_GROUP_APIS[gang.scheduler],
        "kind": "PodGroup",
        "metadata": names.metadata(cluster.id, gang_name(cluster.id, gang.scheduler)),
        "spec": {key: value for key, value in spec.items() if value},
    }


def join_gang(
    pod: Json, group: str, cluster: Identity, gang: GangScheduling, starting: Members
) -> None:
    """`starting` is empty once the gang has started."""
    name = gang_name(cluster, gang.scheduler)
    labels, annotations = pod["metadata"]["labels"], pod["metadata"]["annotations"]
    pod["spec"].setdefault("schedulerName", _SCHEDULER_NAMES[gang.scheduler])
    annotations[GANG_ANNOTATION] = name
    match gang.scheduler:
        case "Volcano":
            annotations["scheduling.k8s.io/group-name"] = name
        case "SchedulerPlugins":
            labels["scheduling.x-k8s.io/pod-group"] = name
        case "KAI":
            labels["kai.scheduler/queue"] = gang.queue
            annotations |= {"pod-group-name": name, "kai.scheduler/skip-podgrouper": "true"}
        case "YuniKorn":
            # The second of each pair is the older spelling.
            labels |= dict.fromkeys(("yunikorn.apache.org/app-id", "applicationId"), name)
            if gang.queue:
                labels |= dict.fromkeys(("yunikorn.apache.org/queue", "queue"), gang.queue)
            # It refuses a task group of no members.
            if tasks := [_task_group(each, count) for each, count in starting if count]:
                annotations["yunikorn.apache.org/task-groups"] = json.dumps(tasks)
            if any(each["name"] == pod_set_name(group) for each in tasks):
                annotations["yunikorn.apache.org/task-group-name"] = pod_set_name(group)


def _task_group(group: Group, count: int) -> Json:
    placement = {key: value for key, value in footprint(group).items() if key in PLACEMENT}
    size = {"minMember": count, "minResource": total_requests([(group, 1)])}
    return {"name": pod_set_name(group.name), **size, **placement}
