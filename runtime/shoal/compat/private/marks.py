"""The private part of `ray.util.annotations`."""

from typing import Any


def _mark_annotated(obj: Any, type: object = None, api_group: str = "Others") -> None:
    """Only the linter of Ray's own docs reads this mark, so the target is left as it is."""
