"""Converts the labels by which KubeRay's objects ask for a queue or a gang.

KubeRay's operator is told its scheduler when it starts, so here the labels have to tell.
"""

from __future__ import annotations

from shoal_operator.convert.conversion import Conversion, mapping, mappings
from shoal_operator.spec.fields import Json
from shoal_operator.spec.queueing import (
    GANG_LABEL,
    GANG_QUEUE_LABELS,
    KUEUE,
    PRIORITY_LABEL,
    QUEUE_LABEL,
    TIME_LIMIT_LABEL,
)

_SCHEDULER_LABEL, _POD_PRIORITY_LABEL = "ray.io/scheduler-name", "ray.io/priority-class-name"
_APPLICATION_LABEL = "yunikorn.apache.org/app-id"
_SCHEDULERS = {
    "volcano": "Volcano",
    "yunikorn": "YuniKorn",
    "kai-scheduler": "KAI",
    "scheduler-plugins": "SchedulerPlugins",
}
_PREFIXES = (
    f"{KUEUE}/",
    f"provreq.{KUEUE}/",
    "volcano.sh/",
    "kai.scheduler/",
    "yunikorn.apache.org/",
)
_CLUSTER_PATHS = (
    ("rayClusterSpec",),
    ("rayClusterConfig",),
    ("jobTemplate", "rayClusterSpec"),
    ("jobTemplate", "spec", "rayClusterSpec"),
    (),
)


def convert_scheduling(conversion: Conversion, metadata: Json, spec: Json) -> None:
    """Changes both in place. It goes before KubeRay's own labels are dropped."""
    labels = mapping(metadata, "labels")
    owner, cluster, path = _cluster_of(spec)
    if cluster:
        _gang(conversion, labels, cluster, path)
    # Of a RayService, Kueue suspends the cluster.
    for suspended, where in ((cluster, path), (owner, path.rpartition(".")[0])):
        if QUEUE_LABEL in labels and suspended.pop("suspend", None):
            why = "Kueue would not unset it, and Shoal waits by itself"
            conversion.dropped(f"{where}.suspend", why)
    used = (QUEUE_LABEL, PRIORITY_LABEL, TIME_LIMIT_LABEL) if cluster else ()
    for section in ("labels", "annotations"):
        for key in mapping(metadata, section):
            if key.startswith(_PREFIXES) and not (section == "labels" and key in used):
                conversion.notes.append(f"metadata.{section}[{key}]: kept, but Shoal ignores it")


def _cluster_of(spec: Json) -> tuple[Json, Json, str]:
    """The spec that Kueue would suspend, the cluster's spec, and the path of that."""
    for keys in _CLUSTER_PATHS:
        owner, found = spec, spec
        for key in keys:
            owner, found = found, mapping(found, key)
        if "headGroupSpec" in found and not owner.get("clusterSelector"):
            return owner, found, ".".join(("spec", *keys))
    return {}, {}, ""


def _gang(conversion: Conversion, labels: Json, cluster: Json, path: str) -> None:
    groups = [(f"{path}.headGroupSpec", mapping(cluster, "headGroupSpec"))]
    groups += [
        (f"{path}.workerGroupSpecs[{i}]", g) for i, g in mappings(cluster, "workerGroupSpecs")
    ]
    pods = [mapping(mapping(group, "template"), "spec") for _, group in groups]
    names = [labels.get(_SCHEDULER_LABEL), *(pod.get("schedulerName") for pod in pods)]
    hints = [scheduler for key, scheduler in GANG_QUEUE_LABELS.items() if key in labels]
    hints += ["YuniKorn"] * (_APPLICATION_LABEL in labels)
    asked = hints or _SCHEDULER_LABEL in labels or GANG_LABEL in labels
    hints += [_SCHEDULERS[str(name)] for name in names if str(name) in _SCHEDULERS]
    if priority := labels.pop(_POD_PRIORITY_LABEL, None):
        for pod in pods:
            pod.setdefault("priorityClassName", priority)
        conversion.notes.append(
            f"metadata.labels[{_POD_PRIORITY_LABEL}]: changed: it is the pods' priorityClassName"
        )
    for where, group in groups:
        _shared_gpu(conversion, group, where)
    if not asked or (not hints and str(labels.get(GANG_LABEL)).lower() != "true"):
        return

    # It is the only one that needs no label of its own.
    gang = {"scheduler": hints[0] if hints else "SchedulerPlugins"}
    for key, scheduler in GANG_QUEUE_LABELS.items():
        if scheduler == gang["scheduler"] and key in labels:
            gang["queue"] = labels.pop(key)
    if gang["scheduler"] == "KAI" and "queue" not in gang:
        conversion.errors.append(f"{path}.gangScheduling.queue is missing, and KAI needs one.")
    cluster["gangScheduling"] = gang
    for key in (GANG_LABEL, _SCHEDULER_LABEL):
        labels.pop(key, None)
    guess = "" if hints else ", which is a guess: the labels name no scheduler"
    conversion.notes.append(
        f"metadata.labels: changed: {path}.gangScheduling now asks {gang['scheduler']}{guess}"
    )
    if labels.pop(_APPLICATION_LABEL, None):
        conversion.dropped(f"metadata.labels[{_APPLICATION_LABEL}]", "each cluster gets its own id")


def _shared_gpu(conversion: Conversion, group: Json, path: str) -> None:
    """KAI gives such a pod part of a GPU, with no limit to tell by."""
    annotations = mapping(mapping(mapping(group, "template"), "metadata"), "annotations")
    offered = mapping(group, "resources")
    said = "num-gpus" in mapping(group, "rayStartParams") or offered.keys() & {"GPU", "gpu"}
    if annotations.keys() & {"gpu-fraction", "gpu-memory"} and not said:
        devices = annotations.get("gpu-fraction-num-devices", "1")
        group["resources"] = offered | {"GPU": devices}
        conversion.notes.append(
            f"{path}.resources: changed: GPU is {devices}, so that tasks can use the pod's share"
        )
