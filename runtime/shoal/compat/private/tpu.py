"""What Ray Train reads of Ray's TPU support also where there is no TPU."""

from __future__ import annotations

from typing import Any

DEFAULT_MEGASCALE_PORT = "8081"
TPU_VISIBLE_DEVICES_ENV_VAR = "TPU_VISIBLE_DEVICES"


def get_tpu_slice_name_from_node(node: dict[str, Any]) -> str | None:
    labels: dict[str, str] = node["Labels"]
    return labels.get("ray.io/tpu-slice-name")
