"""Converts an object's name, labels and annotations."""

from __future__ import annotations

from shoal_operator.convert.conversion import Conversion, mapping
from shoal_operator.spec.fields import Json


def convert_metadata(conversion: Conversion, source: Json) -> Json:
    """Leaves behind what an API server added, as in the output of `kubectl get`."""
    written = ("name", "generateName", "namespace", "labels", "annotations")
    metadata = {key: value for key, value in source.items() if key in written}
    for key in ("finalizers", "ownerReferences"):
        if source.get(key):
            conversion.dropped(f"metadata.{key}", "they belong to the old object")
    mapping(metadata, "annotations").pop("kubectl.kubernetes.io/last-applied-configuration", 0)
    for section in ("labels", "annotations"):
        entries = mapping(metadata, section)
        for key in list(entries):
            if key.startswith("ray.io/"):
                del entries[key]
                conversion.dropped(f"metadata.{section}[{key}]", "only KubeRay reads it")
    return {key: value for key, value in metadata.items() if value != {}}
