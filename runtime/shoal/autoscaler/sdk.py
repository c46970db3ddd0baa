"""`request_resources`"""

from __future__ import annotations

import math
from numbers import Integral, Real

from shoal.lifecycle import connected
from shoal.model.resources import CPU, Demand, to_amounts
from shoal.scheduling.labels import check_selector
from shoal.wire.messages.head import RequestResources

_MOST_BUNDLES = 1_000_000


def request_resources(
    num_cpus: int | None = None,
    bundles: list[dict[str, float]] | None = None,
    bundle_label_selectors: list[dict[str, str]] | None = None,
) -> None:
    """Keep the cluster large enough to hold these, busy or not, until the next such call."""
    if num_cpus is not None and not isinstance(num_cpus, Integral):
        raise TypeError(f"num_cpus must be an integer, not {num_cpus!r}.")
    if not 0 <= (num_cpus or 0) <= _MOST_BUNDLES:
        raise ValueError(f"num_cpus must be 0 to {_MOST_BUNDLES}, not {num_cpus}.")
    if bundles is not None and not isinstance(bundles, list):
        raise TypeError(f"bundles must be a list of dicts, not {type(bundles).__name__}.")
    bundles = bundles or []
    selectors = [{}] * len(bundles) if bundle_label_selectors is None else bundle_label_selectors
    if len(selectors) != len(bundles):
        raise ValueError("bundle_label_selectors must have one selector for each of the bundles.")
    demands = [Demand(to_amounts({CPU: 1}))] * (num_cpus or 0)
    for bundle, selector in zip(bundles, selectors, strict=True):
        _check_bundle(bundle)
        demands.append(Demand(to_amounts(bundle), check_selector(selector)))
    connected().ask(RequestResources(demands))


def _check_bundle(bundle: object) -> None:
    if not isinstance(bundle, dict):
        raise TypeError(f"A bundle must be a dict of resources, not {bundle!r}.")
    for name, amount in bundle.items():
        if not isinstance(name, str) or not isinstance(amount, Real):
            raise TypeError(f"A bundle maps names to numbers, not {name!r} to {amount!r}.")
        if not 0 <= float(amount) < math.inf:
            raise ValueError(f"The amount of {name} must be 0 or more, not {amount}.")
