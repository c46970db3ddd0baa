"""Converts the spec of a RayJob or a RayCronJob."""

from __future__ import annotations

import re

from shoal_operator.convert.cluster import convert_cluster
from shoal_operator.convert.conversion import Conversion, mapping
from shoal_operator.convert.submission import convert_submission
from shoal_operator.render import names
from shoal_operator.spec.fields import Json


def convert_job(conversion: Conversion, spec: Json, path: str) -> None:
    if "rayClusterSpec" in spec and spec.get("clusterSelector"):
        del spec["rayClusterSpec"]
        conversion.dropped(f"{path}.rayClusterSpec", "clusterSelector chooses the cluster")
    convert_cluster(conversion, mapping(spec, "rayClusterSpec"), f"{path}.rayClusterSpec")
    selector = mapping(spec, "clusterSelector")
    if "ray.io/cluster" in selector:
        selector[names.CLUSTER_LABEL] = selector.pop("ray.io/cluster")
    if spec.get("jobId") == "":
        del spec["jobId"]
    if spec.get("ttlSecondsAfterFinished") and not spec.get("shutdownAfterJobFinishes"):
        del spec["ttlSecondsAfterFinished"]
        conversion.dropped(f"{path}.ttlSecondsAfterFinished", "it needs shutdownAfterJobFinishes")
    if "deletionPolicy" in spec and "deletionStrategy" not in spec:  # as KubeRay 1.3 had it
        policy = {"policy": spec.pop("deletionPolicy")}
        spec["deletionStrategy"] = {"onSuccess": policy, "onFailure": dict(policy)}
        conversion.notes.append(f"{path}.deletionPolicy: changed: it is now deletionStrategy")
    convert_submission(conversion, spec, path)


def convert_cron_job(conversion: Conversion, spec: Json, path: str) -> None:
    template = mapping(spec, "jobTemplate")
    if template and "spec" not in template:  # KubeRay's has no metadata
        template = spec["jobTemplate"] = {"spec": template}
    convert_job(conversion, mapping(template, "spec"), f"{path}.jobTemplate.spec")
    if zoned := re.fullmatch(r"(?:CRON_)?TZ=(\S+)\s+(.*)", str(spec.get("schedule"))):
        spec["timeZone"], spec["schedule"] = zoned.groups()
        conversion.notes.append(f"{path}.schedule: changed: its time zone is now in timeZone")
    if not spec.keys() & {"successfulJobsHistoryLimit", "failedJobsHistoryLimit"}:
        conversion.notes.append(
            f"{path}: Shoal keeps the last 3 complete jobs and 1 failed one, and deletes older "
            "ones: see successfulJobsHistoryLimit and failedJobsHistoryLimit"
        )
