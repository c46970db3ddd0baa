"""The hooks that Tune sets on `ray.actor` and `ray.remote_function`.

With them it refuses, inside a trial, work for which the trial has reserved no room. That work
would wait for ever.
"""

from __future__ import annotations

from types import SimpleNamespace

from shoal import actor, remote_function
from shoal.model.ids import PlacementGroupID
from shoal.model.resources import Demand, to_floats
from shoal.util.placement_group import PlacementGroup
from shoal.util.scheduling_strategies import PlacementGroupSchedulingStrategy


def call_launch_hook(target: object, demand: Demand) -> None:
    name = getattr(target, "__name__", type(target).__name__)
    if isinstance(target, type):
        hook = getattr(actor, "_actor_launch_hook", None)
        names = {"class_name": name, "function_name": "__init__"}
    else:
        hook = getattr(remote_function, "_task_launch_hook", None)
        names = {"class_name": "", "function_name": name}
    if hook is not None and demand.group_id is not None:
        group = PlacementGroup(PlacementGroupID(demand.group_id))
        hook(
            SimpleNamespace(module_name=target.__module__, **names),
            to_floats(demand.amounts),
            PlacementGroupSchedulingStrategy(group, demand.bundle_index),
        )
