"""Converts the spec of a RayCluster, wherever it stands in a resource."""

from __future__ import annotations

from shoal_operator.convert.conversion import Conversion, mapping, mappings
from shoal_operator.convert.groups import check_ports, convert_group
from shoal_operator.spec.cluster import AutoscalerOptions
from shoal_operator.spec.crd import PRESERVE, schema_of
from shoal_operator.spec.fields import Json


def convert_cluster(conversion: Conversion, spec: Json, path: str) -> None:
    options = mapping(spec, "autoscalerOptions")
    for key in list(options):
        if PRESERVE in schema_of(AutoscalerOptions)["properties"].get(key, {}):
            del options[key]
            conversion.dropped(f"{path}.autoscalerOptions.{key}", "autoscaling needs no sidecar")
    if spec.pop("rayVersion", None) is not None:
        conversion.dropped(f"{path}.rayVersion", "the image decides the version")
    auth = mapping(spec, "authOptions")
    if auth.get("mode", "token") != "token":
        del auth["mode"]
        conversion.dropped(f"{path}.authOptions.mode", "Shoal always asks for a token")
    if auth.get("secretName"):
        auth.setdefault("secretKey", "auth_token")
    _journal(conversion, spec, f"{path}.gcsFaultToleranceOptions")

    head = mapping(spec, "headGroupSpec")
    convert_group(conversion, head, f"{path}.headGroupSpec", on_head=True)
    service = mapping(mapping(head, "headService"), "metadata")
    service_spec = mapping(mapping(head, "headService"), "spec")
    check_ports(conversion, service_spec, "port", f"{path}.headGroupSpec.headService.spec")
    if service.get("name"):
        conversion.notes.append(
            f"{path}.headGroupSpec.headService.metadata.name: kept, as a second Service beside "
            "NAME-head-svc"
        )
    for index, group in mappings(spec, "workerGroupSpecs"):
        where = f"{path}.workerGroupSpecs[{index}]"
        convert_group(conversion, group, where, on_head=False)
        if mapping(group, "scaleStrategy").pop("workersToDelete", None):
            conversion.dropped(f"{where}.scaleStrategy.workersToDelete", "it names KubeRay's pods")
        if group.get("numOfHosts", 1) != 1:
            conversion.notes.append(
                f"{where}.numOfHosts: kept, but a webhook that sets up KubeRay's pods, such as "
                "the one for TPUs, will not know Shoal's"
            )


def _journal(conversion: Conversion, spec: Json, path: str) -> None:
    options = mapping(spec, "gcsFaultToleranceOptions")
    spec.pop("gcsFaultToleranceOptions", None)
    storage = mapping(options, "storage")
    options.pop("storage", None)
    carried = ("size", "storageClassName", "claimName")
    if journal := {key: storage.pop(key) for key in carried if key in storage}:
        spec["journal"] = journal
    for key in [*options, *(f"storage.{key}" for key in storage)]:
        conversion.dropped(f"{path}.{key}", "the head keeps its own journal on a claim")
