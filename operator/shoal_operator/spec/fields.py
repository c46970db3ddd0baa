"""What the resource types are made of."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Annotated, Any, ClassVar

import msgspec

GROUP = "shoal.dev"
VERSION = "v1"
API_VERSION = f"{GROUP}/{VERSION}"

Json = dict[str, Any]
# YAML makes a number of `2` and a string of `"2"`, and people write both.
Scalar = str | int | float | bool
Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]

LABEL_VALUE = r"^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$"
OBJECT_NAME = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"


class InvalidSpec(ValueError):
    """The message names the field and says what is wrong with it."""


class Section(msgspec.Struct, rename="camel", kw_only=True, frozen=True):
    # CEL rules for the API server, each with its message.
    rules: ClassVar[dict[str, str]] = {}


def doc(description: str, **limits: Any) -> msgspec.Meta:
    return msgspec.Meta(description=description, **limits)


def schema(**keywords: Any) -> msgspec.Meta:
    """Adds to, or overrides, a field's schema in the CRD."""
    return msgspec.Meta(extra_json_schema=keywords)


def keyed_by(key: str) -> msgspec.Meta:
    return schema(**{"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]})


def to_json(value: Any) -> Any:
    """As the API server would store it: without the fields that are not set."""
    if isinstance(value, msgspec.Struct):
        fields = zip(value.__struct_fields__, value.__struct_encode_fields__, strict=True)
        pairs = ((key, getattr(value, name)) for name, key in fields)
        return {key: to_json(item) for key, item in pairs if item not in (None, "", [], {})}
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    return value


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def epoch_seconds(text: str) -> float:
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
