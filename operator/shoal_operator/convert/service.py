"""Converts the spec of a RayService."""

from __future__ import annotations

from shoal_operator.convert.cluster import convert_cluster
from shoal_operator.convert.conversion import Conversion, mapping
from shoal_operator.convert.groups import check_ports
from shoal_operator.spec.fields import Json

_INCREMENTAL = "NewClusterWithIncrementalUpgrade"


def convert_service(conversion: Conversion, spec: Json, path: str) -> None:
    cluster = mapping(spec, "rayClusterConfig")
    convert_cluster(conversion, cluster, f"{path}.rayClusterConfig")
    if spec.pop("suspend", None):
        cluster["suspend"] = True
        conversion.notes.append(f"{path}.suspend: changed: it is now rayClusterConfig.suspend")
    for key in ("serviceUnhealthySecondThreshold", "deploymentUnhealthySecondThreshold"):
        if spec.pop(key, None) is not None:
            conversion.dropped(f"{path}.{key}", "KubeRay no longer reads it either")

    strategy = mapping(spec, "upgradeStrategy")
    if strategy.get("type") == _INCREMENTAL:
        strategy["type"] = "NewCluster"
        conversion.notes.append(
            f"{path}.upgradeStrategy.type: changed: {_INCREMENTAL} is now NewCluster, which needs "
            "room for both clusters and moves all traffic at once"
        )
    if strategy.pop("clusterUpgradeOptions", None) is not None:
        why = "traffic moves by the Service's selector, and no Gateway is made"
        conversion.dropped(f"{path}.upgradeStrategy.clusterUpgradeOptions", why)
    if strategy.get("type") != "None" and mapping(cluster, "journal").pop("claimName", None):
        where = f"{path}.rayClusterConfig.gcsFaultToleranceOptions.storage.claimName"
        conversion.dropped(where, "each cluster of a service has a claim of its own")

    service = mapping(mapping(spec, "serveService"), "spec")
    check_ports(conversion, service, "port", f"{path}.serveService.spec")
    if service.pop("selector", None):
        conversion.dropped(f"{path}.serveService.spec.selector", "the operator chooses the pods")
    if "ray.serve.llm" in str(spec.get("serveConfigV2")):
        conversion.notes.append(
            f"{path}.serveConfigV2: kept, but ray.serve.llm is not among the libraries that Shoal "
            "supports"
        )
