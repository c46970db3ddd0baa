"""Converts one of KubeRay's objects, and notes each field that does not carry over as it is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shoal_operator.convert.cluster import convert_cluster
from shoal_operator.convert.conversion import Conversion, mapping
from shoal_operator.convert.job import convert_cron_job, convert_job
from shoal_operator.convert.metadata import convert_metadata
from shoal_operator.convert.scheduling import convert_scheduling
from shoal_operator.convert.service import convert_service
from shoal_operator.spec.crd import PRESERVE, schema_of
from shoal_operator.spec.fields import API_VERSION, InvalidSpec, Json
from shoal_operator.spec.kinds import KINDS, check_manifest
from shoal_operator.spec.node import without_nulls

# Shoal's kind for each of KubeRay's, and what changes its spec in place, given the spec's path.
# Whatever that leaves and Shoal's CRD lacks is then dropped by name.
CONVERTERS: dict[str, tuple[str, Callable[[Conversion, Json, str], None]]] = {
    "RayCluster": ("ShoalCluster", convert_cluster),
    "RayJob": ("ShoalJob", convert_job),
    "RayService": ("ShoalService", convert_service),
    "RayCronJob": ("ShoalCronJob", convert_cron_job),
}
_WHY_DROPPED = {
    "enableIngress": "write an Ingress for the head's Service",
    "managedBy": "only Shoal's operator manages it",
}


def convert_object(conversion: Conversion, source: Json) -> Json:
    source = without_nulls(source)
    (kind, convert_spec), spec = CONVERTERS[source["kind"]], mapping(source, "spec")
    convert_scheduling(conversion, mapping(source, "metadata"), spec)
    metadata = convert_metadata(conversion, mapping(source, "metadata"))
    for key in sorted(source.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}):
        conversion.dropped(key, "Shoal has no such field")
    convert_spec(conversion, spec, "spec")
    _prune(conversion, spec, schema_of(KINDS[kind].spec), "spec")
    result = {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}
    if not (metadata.get("name") or metadata.get("generateName")):
        conversion.errors.insert(0, "metadata.name is missing.")
    try:
        check_manifest(result)
    except InvalidSpec as error:
        conversion.errors.append(str(error))
    return result


def _prune(conversion: Conversion, value: Any, schema: Json, path: str) -> None:
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            _prune(conversion, item, schema["items"], f"{path}[{index}]")
    elif isinstance(value, dict) and "properties" in schema and PRESERVE not in schema:
        for key in list(value):
            if key in schema["properties"]:
                _prune(conversion, value[key], schema["properties"][key], f"{path}.{key}")
            else:
                del value[key]
                conversion.dropped(
                    f"{path}.{key}", _WHY_DROPPED.get(key, "Shoal has no such field")
                )
