"""Chooses each group's size from the work that waits and from the pods that idle."""

from __future__ import annotations

import json
import math
from collections import Counter
from dataclasses import dataclass, field

from shoal_operator.plan.actions import RemoveReplica
from shoal_operator.plan.packing import Bin, Packer, Supply, bundles_of
from shoal_operator.plan.pods import SLOW_START_S, Replica
from shoal_operator.plan.runtime import Node, Runtime, Shape
from shoal_operator.spec.cluster import AutoscalerOptions
from shoal_operator.spec.node import plain_number
from shoal_operator.spec.objects import WorkerGroup

MOST_STARTING = 1000  # replicas of one group
_CONSERVATIVE_FLOOR = 5


@dataclass(frozen=True)
class Pool:
    group: WorkerGroup
    size: int
    replicas: list[Replica]
    failing: bool = False  # the API server refuses its pods
    draining: int = 0  # replicas that are still handing over what they have


@dataclass
class Decision:
    sizes: dict[str, int]
    removals: list[RemoveReplica] = field(default_factory=list)
    infeasible: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Forecast:
    """A pool as the packer sees it."""

    pool: Pool
    supply: Supply
    joined: list[Replica]
    starting: int  # replicas that have not joined, created or not

    @property
    def counted(self) -> int:
        """Replicas taken as granted. Stuck ones must be chosen again, after every other group."""
        return self.pool.size - self.starting


def autoscale(
    pools: list[Pool], runtime: Runtime, options: AutoscalerOptions, now: float
) -> Decision:
    forecasts = [_forecast(pool, runtime, options, now) for pool in pools if _can_run(pool)]
    supplies = [each.supply for each in forecasts]
    # Busy and plain nodes first, so that idle and costly ones are left over.
    nodes = sorted(
        (node for node in runtime.nodes.values() if not node.draining),
        key=lambda node: (node.idle_s > 0, bool(node.total.get("GPU")), node.name),
    )

    free = [Bin(dict(node.free), list(node.gpu_free), node.labels, node.id) for node in nodes]
    waiting, coming = _packer(free, forecasts)
    for group in runtime.placement_groups:
        waiting.pack_group(group)
    waiting.pack(runtime.demand)

    # request_resources asks for a size, whatever runs, so it is packed onto empty nodes. They
    # include those just chosen, as the two needs overlap and do not add up.
    whole = [Bin.empty(node.total, node.labels, node.id) for node in nodes]
    requested, _ = _packer(whole, forecasts, waiting.opened)
    requested.pack(runtime.requested)
    needed = {each.id for each in [*waiting.bins, *requested.bins] if each.used}

    decision = Decision({pool.group.name: pool.size for pool in pools})
    for each in forecasts:
        name = each.pool.group.name
        wanted = requested.opened[name] + sum(key in needed for key in coming[name])
        if wanted > each.starting:
            decision.sizes[name] = each.pool.group.spec.clamp(each.counted + wanted)
        else:
            _shrink(each, each.starting - wanted, needed, runtime, options, now, decision)
    hosts = [*(Bin.empty(node.total, node.labels) for node in nodes), *(s.node for s in supplies)]
    decision.infeasible = _infeasible(runtime, hosts)
    return decision


def _can_run(pool: Pool) -> bool:
    return pool.group.spec.clamp(1) > 0


def _forecast(pool: Pool, runtime: Runtime, options: AutoscalerOptions, now: float) -> _Forecast:
    spec = pool.group.spec
    joined = [replica for replica in pool.replicas if _nodes(replica, runtime)]
    starting = max(0, pool.size - len(joined))
    stuck = pool.failing or any(
        pod.trouble and now > pod.created + SLOW_START_S
        for replica in pool.replicas
        for pod in replica.pods
    )
    conservative = options.upscaling_mode == "Conservative"
    room = max(_CONSERVATIVE_FLOOR, len(joined)) if conservative else MOST_STARTING
    if spec.max_replicas is not None:
        room = min(room, spec.max_replicas - len(joined))
    if not stuck:
        room -= starting
    node = _likely_node(pool.group, joined, runtime)
    supply = Supply(pool.group.name, node, spec.num_of_hosts, room, stuck)
    return _Forecast(pool, supply, joined, starting)


def _nodes(replica: Replica, runtime: Runtime) -> list[Node]:
    """Empty unless all of them are at work."""
    nodes = [runtime.nodes[name] for name in replica.names if name in runtime.nodes]
    return nodes if len(nodes) == len(replica.pods) and not any(n.draining for n in nodes) else []


def _likely_node(group: WorkerGroup, joined: list[Replica], runtime: Runtime) -> Bin:
    """A running node tells what a template cannot, such as the GPU's model."""
    for replica in joined:
        if replica.revision == group.revision:
            node = _nodes(replica, runtime)[0]
            total = {k: v for k, v in node.total.items() if not k.startswith("node:")}
            labels = {k: v for k, v in node.labels.items() if v not in (node.id, node.name)}
            return Bin.empty(total, labels)
    total = {"CPU": 1.0, "memory": math.inf} | group.node.resources
    if model := group.node.labels.get("ray.io/accelerator-type"):
        total.setdefault(f"accelerator_type:{model}", 1)
    return Bin.empty(total, group.node.labels)


def _packer(
    bins: list[Bin], forecasts: list[_Forecast], opened: Counter[str] | None = None
) -> tuple[Packer, dict[str, list[str]]]:
    """Adds the replicas that are on their way, and returns their ids by group."""
    packer = Packer(bins, [each.supply for each in forecasts], Counter(opened))
    coming: dict[str, list[str]] = {}
    for each in sorted(forecasts, key=lambda each: each.supply.node.accelerated):
        supply = each.supply
        count = 0 if supply.stuck else min(each.starting, MOST_STARTING)
        coming[supply.group] = [f"{supply.group}/{index}" for index in range(count)]
        for key in coming[supply.group] + [""] * packer.opened[supply.group]:
            node = supply.node
            bins += [Bin.empty(node.free, node.labels, key) for _ in range(supply.hosts)]
    return packer, coming


def _shrink(
    forecast: _Forecast,
    spare_starting: int,
    needed: set[str],
    runtime: Runtime,
    options: AutoscalerOptions,
    now: float,
    decision: Decision,
) -> None:
    pool, spec = forecast.pool, forecast.pool.group.spec
    timeout_s = spec.idle_timeout_seconds
    timeout_s = options.idle_timeout_seconds if timeout_s is None else timeout_s
    spare = pool.size - spec.min_replicas

    uncreated = max(0, pool.size - len(pool.replicas)) if pool.failing else 0
    cancelled = min(uncreated, spare_starting, spare)
    # A ready pod that the head does not list may be at work: a new head hears its nodes one by one.
    never_joined = [
        RemoveReplica(replica, "NoLongerNeeded")
        for replica in reversed(pool.replicas)
        if not any(pod.ready or pod.runs_job or pod.name in runtime.nodes for pod in replica.pods)
        and now > replica.pods[0].created + timeout_s
    ][: spare_starting - cancelled]
    idle = []
    for replica in reversed(forecast.joined):
        nodes = _nodes(replica, runtime)
        if not replica.runs_job and all(
            node.idle_s > timeout_s and not (node.owns_references or node.id in needed)
            for node in nodes
        ):
            idle.append(RemoveReplica(replica, "Idle", tuple(node.id for node in nodes)))
    # Pods that cannot start do not count toward the minimum.
    idle = idle[: max(0, len(forecast.joined) - spec.min_replicas)]
    # A draining replica needs another to take what it has, which would otherwise move twice.
    unused = max(0, len(never_joined + idle) - pool.draining)
    removals = (never_joined + idle)[: min(unused, spare - cancelled)]
    decision.removals += removals
    decision.sizes[pool.group.name] = pool.size - cancelled - len(removals)


def _infeasible(runtime: Runtime, hosts: list[Bin]) -> list[str]:
    needs = [each.shapes for each in runtime.demand + runtime.requested]
    needs += [(shape,) for group in runtime.placement_groups for shape in bundles_of(group)]
    texts = {
        _describe(shapes[0])
        for shapes in needs
        if not any(host.room(shape, 1) for shape in shapes for host in hosts)
    }
    return sorted(texts)[:5]


def _describe(shape: Shape) -> str:
    amounts = ", ".join(f"{name}: {plain_number(n)}" for name, n in sorted(shape.resources.items()))
    labels = f" with labels {json.dumps(dict(shape.selector))}" if shape.selector else ""
    return f"Work needs {{{amounts}}}{labels} on one node, and no worker group makes such a node."
