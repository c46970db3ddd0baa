"""Generates the CustomResourceDefinitions from the typed specs."""

from __future__ import annotations

import copy
from typing import Any

import msgspec.inspect as types

from shoal_operator.spec.cluster import ClusterSpec
from shoal_operator.spec.fields import GROUP, VERSION, Json
from shoal_operator.spec.job import JobSpec
from shoal_operator.spec.status import ClusterStatus, JobStatus

PRESERVE = "x-kubernetes-preserve-unknown-fields"

_SIMPLE = {
    types.StrType: "string",
    types.IntType: "integer",
    types.FloatType: "number",
    types.BoolType: "boolean",
}
_LIMITS = {
    "ge": "minimum",
    "le": "maximum",
    "pattern": "pattern",
    "min_length": "minLength",
    "max_length": "maxLength",
}


def cluster_crd() -> Json:
    ready = '.status.conditions[?(@.type=="Ready")]'
    columns = [
        _column("Status", f"{ready}.reason"),
        _column("Desired", ".status.desiredWorkerReplicas", "integer"),
        _column("Ready", ".status.readyWorkerReplicas", "integer"),
        _column("CPUs", ".status.resources.CPU"),
        _column("GPUs", ".status.resources.GPU"),
        _column("Age", ".metadata.creationTimestamp", "date"),
        _column("Client", ".status.endpoints.client") | {"priority": 1},
        _column("Message", f"{ready}.message") | {"priority": 1},
    ]
    about = "A head pod and groups of worker pods that run tasks and actors."
    return _crd("ShoalCluster", about, ClusterSpec, ClusterStatus, columns)


def job_crd() -> Json:
    columns = [
        _column("Status", ".status.jobDeploymentStatus"),
        _column("Reason", ".status.reason"),
        _column("Attempt", ".status.attempt", "integer"),
        _column("Cluster", ".status.clusterName"),
        _column("Age", ".metadata.creationTimestamp", "date"),
        _column("Id", ".status.jobId") | {"priority": 1},
    ]
    about = "A command that runs to its end on a new or an existing ShoalCluster."
    return _crd("ShoalJob", about, JobSpec, JobStatus, columns)


def schema_of(kind: type) -> Json:
    return _schema(types.type_info(kind))


def _column(name: str, path: str, kind: str = "string") -> Json:
    return {"name": name, "type": kind, "jsonPath": path}


def _crd(kind: str, about: str, spec: type, status: type, columns: list[Json]) -> Json:
    singular = kind.lower()
    root = {
        "type": "object",
        "description": about,
        "required": ["spec"],
        "properties": {"spec": schema_of(spec), "status": schema_of(status)},
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": root},
    }
    names = {"kind": kind, "singular": singular, "plural": f"{singular}s", "categories": ["shoal"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{singular}s.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def _schema(info: types.Type) -> Json:
    match info:
        case types.Metadata():
            return _schema(info.type) | copy.deepcopy(info.extra_json_schema or {})
        case types.StructType():
            return _struct(info)
        case types.UnionType():
            return _union([each for each in info.types if not isinstance(each, types.NoneType)])
        case types.LiteralType():
            return {"type": "string", "enum": list(info.values)}
        case types.ListType():
            items = {"type": "array", "items": _schema(info.item_type)}
            return items | _given(maxItems=info.max_length)
        case types.DictType(value_type=types.AnyType()):
            return {"type": "object", PRESERVE: True}
        case types.DictType():
            values = {"type": "object", "additionalProperties": _schema(info.value_type)}
            return values | _given(maxProperties=info.max_length)
        case types.AnyType():
            return {PRESERVE: True}
    limits = {keyword: getattr(info, name, None) for name, keyword in _LIMITS.items()}
    return {"type": _SIMPLE[type(info)]} | _given(**limits)


def _union(members: list[types.Type]) -> Json:
    if len(members) == 1:
        return _schema(members[0])
    if {type(each) for each in members} == {types.IntType, types.StrType}:
        return {"x-kubernetes-int-or-string": True}
    return {PRESERVE: True}


def _struct(info: types.StructType) -> Json:
    properties = {}
    for field in info.fields:
        schema = properties[field.encode_name] = _schema(field.type)
        # Said, not set: a default that the API server wrote in would show as drift in GitOps tools.
        if field.default and isinstance(field.default, str | int):
            schema["description"] += f" Default: `{_yaml_word(field.default)}`."
    rules = [{"rule": rule, "message": text} for rule, text in getattr(info.cls, "rules").items()]  # noqa: B009
    required = [field.encode_name for field in info.fields if field.required]
    optional = {"required": required, "x-kubernetes-validations": rules}
    return {"type": "object", "properties": properties} | {k: v for k, v in optional.items() if v}


def _yaml_word(value: str | int) -> str:
    return "true" if value is True else str(value)


def _given(**keywords: Any) -> Json:
    return {keyword: value for keyword, value in keywords.items() if value is not None}
