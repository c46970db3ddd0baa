"""Makes Kueue's Workloads, and gives a pod what its Workload was admitted with."""

from __future__ import annotations

import json
from dataclasses import dataclass

from shoal_operator.render import names
from shoal_operator.render.footprint import footprint, needs
from shoal_operator.spec.fields import Json
from shoal_operator.spec.node import without_nulls
from shoal_operator.spec.objects import HEAD, Cluster, Group, Identity, WorkerGroup, digest
from shoal_operator.spec.queueing import KUEUE, QUEUE_LABEL, TIME_LIMIT_LABEL

VERSIONS = V1BETA2, V1BETA1 = f"{KUEUE}/v1beta2", f"{KUEUE}/v1beta1"  # the preferred one first
SEAT_ANNOTATION = "shoal.dev/workload"  # on a pod: the Workload whose quota it uses
# On a Workload: {"version": 1, "shapes": {GROUP: SHAPE}}, with "" for the head.
SHAPES_ANNOTATION = "shoal.dev/pod-sets"


@dataclass(frozen=True)
class Priority:
    value: int = 0
    kind: str = ""  # WorkloadPriorityClass or PriorityClass
    name: str = ""


def workload_name(cluster: Identity, extra: int = 0) -> str:
    suffix = f"-{digest(cluster.uid, 5)}" + (f"-{extra}" if extra else "")
    return names.dns_label(f"shoalcluster-{cluster.name}", suffix)


def pod_set_name(group: str) -> str:
    return "head" if group == HEAD else names.dns_label(group, "-workers")


def hosts(group: Group) -> int:
    return group.spec.num_of_hosts if isinstance(group, WorkerGroup) else 1


def shape(group: Group) -> str:
    """Replicas of one shape can use each other's quota."""
    return digest([needs(group), _topology(group), hosts(group)])


def terms(cluster: Cluster, priority: Priority, api_version: str) -> Json:
    """A Workload's spec, but for its pods."""
    spec: Json = {"queueName": cluster.labels[QUEUE_LABEL], "priority": priority.value}
    group = KUEUE if priority.kind == "WorkloadPriorityClass" else "scheduling.k8s.io"
    if priority.name and api_version == V1BETA1:
        spec["priorityClassName"] = priority.name
        spec["priorityClassSource"] = f"{group}/{priority.kind.lower()}"
    elif priority.name:
        spec["priorityClassRef"] = {"group": group, "kind": priority.kind, "name": priority.name}
    if limit := cluster.labels.get(TIME_LIMIT_LABEL):
        # The API server names one that is no number.
        spec["maximumExecutionTimeSeconds"] = int(limit) if limit.isdecimal() else limit
    return spec


def render_workload(
    cluster: Identity, name: str, api_version: str, spec: Json, replicas: list[tuple[Group, int]]
) -> Json:
    replicas = [(group, count) for group, count in replicas if count]
    shapes = {"version": 1, "shapes": {group.name: shape(group) for group, _ in replicas}}
    metadata = names.metadata(cluster, name)
    metadata["labels"][f"{KUEUE}/job-uid"] = cluster.uid
    metadata["annotations"] = {SHAPES_ANNOTATION: json.dumps(shapes, sort_keys=True)}
    pod_sets = [
        {
            "name": pod_set_name(group.name),
            "count": count * hosts(group),
            "template": {"spec": footprint(group)},
            **({"topologyRequest": topology} if (topology := _topology(group)) else {}),
        }
        for group, count in replicas
    ]
    return {
        "apiVersion": api_version,
        "kind": "Workload",
        "metadata": metadata,
        "spec": spec | {"podSets": pod_sets},
    }


def seat_pod(pod: Json, group: str, workload: Json, flavors: dict[str, Json]) -> None:
    """`flavors` has the spec of each that the Workload was given."""
    name, status, pod_set = workload["metadata"]["name"], workload["status"], pod_set_name(group)
    meta, spec = pod["metadata"], pod["spec"]
    [assignment] = [a for a in status["admission"]["podSetAssignments"] if a["name"] == pod_set]
    changes = [
        {"nodeSelector": flavor.get("nodeLabels"), "tolerations": flavor.get("tolerations")}
        for flavor in (flavors[each] for _, each in sorted(assignment.get("flavors", {}).items()))
    ]
    for check in status.get("admissionChecks", []):
        changes += [each for each in check.get("podSetUpdates", []) if each["name"] == pod_set]
    for change in changes:
        for owner, key in ((meta, "labels"), (meta, "annotations"), (spec, "nodeSelector")):
            if change.get(key):
                owner[key] = change[key] | owner.get(key, {})
        for toleration in change.get("tolerations") or []:
            if toleration not in spec.setdefault("tolerations", []):
                spec["tolerations"].append(toleration)
    meta["labels"].pop(QUEUE_LABEL, None)  # Kueue would queue the pod a second time
    meta["labels"][f"{KUEUE}/podset"] = pod_set
    meta["annotations"] |= {SEAT_ANNOTATION: name, f"{KUEUE}/workload": name}
    if "topologyAssignment" in assignment:
        # Kueue finds the pod by these, gives it its place, and lifts the gate.
        meta["labels"][f"{KUEUE}/tas"] = "true"
        if not _topology_of(meta["annotations"]):
            meta["annotations"][f"{KUEUE}/podset-unconstrained-topology"] = "true"
        spec.setdefault("schedulingGates", []).append({"name": f"{KUEUE}/topology"})


def _topology(group: Group) -> Json:
    metadata = without_nulls(group.spec.template.get("metadata") or {})
    return _topology_of(metadata.get("annotations", {}))


def _topology_of(annotations: dict[str, str]) -> Json:
    for how in ("required", "preferred", "unconstrained"):
        if level := annotations.get(f"{KUEUE}/podset-{how}-topology"):
            return {how: level == "true" if how == "unconstrained" else level}
    return {}
