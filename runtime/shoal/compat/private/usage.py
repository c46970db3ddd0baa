"""`ray._common.usage.usage_lib`. Shoal keeps no record of usage, and reports none."""

from importlib import import_module
from typing import Any


def usage_stats_enabled() -> bool:
    return False


def record_library_usage(library_usage: str) -> None:
    pass


def record_extra_usage_tag(key: object, value: str, gcs_client: object = None) -> None:
    pass


def __getattr__(name: str) -> Any:
    if name != "TagKey":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("ray.core.generated.usage_pb2").TagKey
