"""Converts the spec of a RayJob."""

from __future__ import annotations

from shoal_operator.convert.cluster import convert_cluster
from shoal_operator.convert.conversion import Conversion, mapping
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
    if not spec.get("entrypoint"):
        conversion.errors.append(
            f"{path}.entrypoint is missing, and Shoal has no InteractiveMode. Add one, or create "
            "a ShoalCluster and use `shoal job submit`."
        )
