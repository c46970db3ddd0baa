"""From a task's or an actor's options to where it may run, and what it hands down."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from shoal import runtime_env
from shoal.calling.preloading import modules_for
from shoal.calling.strategies import Group, GroupStrategy
from shoal.model.resources import (
    ACCELERATOR_LABEL,
    CPU,
    GPU,
    MEMORY,
    OBJECT_STORE_MEMORY,
    Demand,
    Selector,
    matching_bundles,
    to_amounts,
    to_floats,
)
from shoal.model.specs import Scope
from shoal.scheduling.labels import check_selector
from shoal.worker.session import session

if TYPE_CHECKING:
    from shoal.worker.backend import Backend


def place(
    target: object, options: dict[str, Any], default_cpus: float, parent: Scope, backend: Backend
) -> tuple[Demand, Scope]:
    """`options` have been checked, and hold no None but that of `placement_group`."""
    resources = {
        CPU: options.get("num_cpus", default_cpus),
        GPU: options.get("num_gpus", 0),
        MEMORY: options.get("memory", 0),
        OBJECT_STORE_MEMORY: options.get("object_store_memory", 0),
        **options.get("resources", {}),
    }
    demand = Demand(to_amounts(resources), _selector(options.get("label_selector"), options))
    if fallbacks := options.get("fallback_strategy"):
        selectors = [_selector(each["label_selector"], options) for each in fallbacks]
        demand = replace(demand, fallbacks=tuple(selectors))
    strategy = options.get("scheduling_strategy")
    group = options.get("placement_group", "default")
    if group != "default" and (group is not None or strategy is None):
        if strategy is not None:
            raise ValueError("Give placement_group or scheduling_strategy, not both.")
        strategy = GroupStrategy(
            group,
            options.get("placement_group_bundle_index", -1),
            options.get("placement_group_capture_child_tasks"),
        )
    else:
        for name in "placement_group_bundle_index", "placement_group_capture_child_tasks":
            if (value := options.get(name, -1)) != -1 and value is not False:
                text = f"The option {name} has no effect without the option placement_group."
                warnings.warn(f"{text} Give it to PlacementGroupSchedulingStrategy.", stacklevel=4)
    captured_by = None
    if strategy is None:
        captured_by = parent.group_id
        demand = replace(demand, group_id=captured_by)
    elif isinstance(strategy, str):
        demand = replace(demand, spread=strategy == "SPREAD")
    else:
        demand = strategy.apply(demand)
        if demand.group_id is not None:
            _check_fits(demand, strategy.placement_group)
            capture = strategy.placement_group_capture_child_tasks
            if capture or (capture is None and parent.group_id is not None):
                captured_by = demand.group_id
    if demand.group_id is not None and session.check_grouped is not None:
        session.check_grouped(target, demand)
    env = runtime_env.merge(parent.runtime_env, options.get("runtime_env"), backend)
    detached = parent.detached or options.get("lifetime") == "detached"
    preload = modules_for(target)
    return demand, Scope(env, parent.depth + 1, captured_by, detached, parent.edition, preload)


def _selector(labels: dict[str, str] | None, options: dict[str, Any]) -> Selector:
    if "accelerator_type" in options:
        labels = {**(labels or {}), ACCELERATOR_LABEL: options["accelerator_type"]}
    return check_selector(labels) if labels else ()


def _check_fits(demand: Demand, group: Group) -> None:
    bundles = group.bundle_specs
    if not -1 <= demand.bundle_index < len(bundles):
        raise ValueError(
            f"placement_group_bundle_index is {demand.bundle_index}, but the group has "
            f"{len(bundles)} bundles. Use -1 for any of them."
        )
    if not matching_bundles(demand, [Demand(to_amounts(bundle)) for bundle in bundles]):
        offered = bundles if demand.bundle_index < 0 else [bundles[demand.bundle_index]]
        raise ValueError(
            f"The resources {to_floats(demand.amounts)} cannot fit into any of the placement "
            f"group's bundles that were named: {offered}."
        )
