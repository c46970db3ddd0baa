"""Generates the CustomResourceDefinitions from the typed specs."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec.inspect as types

from shoal_operator.spec.fields import GROUP, VERSION, Json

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


@dataclass(frozen=True)
class Kind:
    name: str
    about: str
    spec: type
    status: type
    columns: list[Json]  # of `kubectl get`
    check: Callable[[Json], object]  # raises InvalidSpec for a manifest that would not run

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"


def schema_of(kind: type) -> Json:
    return _schema(types.type_info(kind))


def column(name: str, path: str, kind: str = "string") -> Json:
    return {"name": name, "type": kind, "jsonPath": path}


def crd_of(kind: Kind) -> Json:
    root = {
        "type": "object",
        "description": kind.about,
        "required": ["spec"],
        "properties": {"spec": schema_of(kind.spec), "status": schema_of(kind.status)},
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": kind.columns,
        "schema": {"openAPIV3Schema": root},
    }
    names = {
        "kind": kind.name,
        "singular": kind.name.lower(),
        "plural": kind.plural,
        "categories": ["shoal"],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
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
