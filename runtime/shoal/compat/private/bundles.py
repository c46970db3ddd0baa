"""Ray's private helpers for placement groups and scheduling strategies."""

from __future__ import annotations

from collections.abc import Mapping

from shoal.util.placement_group import check_group
from shoal.util.scheduling_strategies import Expressions

LabelMatchExpressionsT = Expressions


def validate_placement_group(
    bundles: list[dict[str, float]],
    strategy: str | None = None,
    lifetime: str | None = None,
    bundle_label_selector: list[dict[str, str]] | None = None,
) -> None:
    check_group(bundles, strategy or "PACK", lifetime, bundle_label_selector)


def _valid_resource_shape(resources: Mapping[str, float], bundles: list[dict[str, float]]) -> bool:
    """Whether one of the bundles can hold these resources."""
    return any(
        all(amount <= bundle.get(name, 0) for name, amount in resources.items())
        for bundle in bundles
    )
