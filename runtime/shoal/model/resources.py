"""Amounts of resources, what work asks for, and what a node has."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from shoal.model.ids import NodeId

# Amounts are whole multiples of 1/UNIT, so that fractions add up exactly.
UNIT = 10_000
CPU = "CPU"
GPU = "GPU"
MEMORY = "memory"
OBJECT_STORE_MEMORY = "object_store_memory"
# The options by which work asks for these. A node's also give its store a size.
WORK_OPTION_FOR = {CPU: "num_cpus", GPU: "num_gpus", MEMORY: "memory"}
OPTION_FOR = WORK_OPTION_FOR | {OBJECT_STORE_MEMORY: "object_store_memory"}
HEAD_RESOURCE = "node:__internal_head__"
# Every node has one of each resource whose name begins so, and lists it only while it is in use.
IMPLICIT_PREFIX = "node:__internal_implicit_resource_"
NODE_ID_LABEL = "ray.io/node-id"
ACCELERATOR_LABEL = "ray.io/accelerator-type"

Amounts = tuple[tuple[str, int], ...]
Selector = tuple[tuple[str, str], ...]


def to_amounts(resources: Mapping[str, float]) -> Amounts:
    """Sorted, so that equal requests compare equal, and without zeros."""
    return tuple(sorted((name, _to_units(value)) for name, value in resources.items() if value))


def _to_units(value: float) -> int:
    """Rounded down, so that six sixths fit in one. The inner rounding undoes the float's error."""
    return int(round(value * UNIT, 3))


def to_floats(amounts: Iterable[tuple[str, int]]) -> dict[str, float]:
    return {name: amount / UNIT for name, amount in amounts}


class Demand(Struct, frozen=True, array_like=True, cache_hash=True):
    """What a task, an actor or a bundle needs, and where it may run."""

    amounts: Amounts = ()
    selector: Selector = ()
    preferred: Selector = ()  # labels that break ties and exclude no node
    spread: bool = False
    node_id: NodeId | None = None
    soft: bool = False  # go elsewhere if `node_id` is dead or too small
    spill: bool = False  # and also if it is merely busy
    fail_if_busy: bool = False
    group_id: bytes | None = None
    bundle_index: int = -1  # any bundle of the group
    needs_cpu_node: bool = False  # books no CPU, yet stays off nodes that have none
    fallbacks: tuple[Selector, ...] = ()  # each in turn takes the place of `selector`
    shuns_head: bool = False  # an actor waits for another node than the head's, if one is to be had

    @property
    def selectors(self) -> tuple[Selector, ...]:
        return self.selector, *self.fallbacks

    @property
    def only_node(self) -> str | None:
        """The id, in hex, of the node to which it is tied."""
        if self.node_id is not None and not self.soft:
            return self.node_id.hex()
        named = dict(self.selector).get(NODE_ID_LABEL, "")
        return named if named.isalnum() and not self.fallbacks else None

    def alternatives(self) -> list["Demand"]:
        """A demand with no fallbacks for each selector, the most wanted first."""
        if not self.fallbacks:
            return [self]
        return [replace(self, selector=each, fallbacks=()) for each in self.selectors]


def matching_bundles(demand: Demand, bundles: list[Demand]) -> list[int]:
    """The bundles of its group that could hold this demand."""
    indices = range(len(bundles)) if demand.bundle_index < 0 else [demand.bundle_index]
    return [
        index
        for index in indices
        if index < len(bundles)
        and all(dict(bundles[index].amounts).get(name, 0) >= need for name, need in demand.amounts)
    ]


class Capacity(Struct, array_like=True):
    """Resources by name. GPUs are booked per device, so they are listed per device as well."""

    amounts: dict[str, int] = {}
    gpus: list[int] = []


class NodeInfo(Struct, frozen=True):
    """What stays the same for a node's life."""

    id: NodeId
    total: Capacity
    labels: dict[str, str] = {}
    name: str = ""
    hostname: str = ""
    is_head: bool = False
    gpu_ids: list[str] = []  # as CUDA_VISIBLE_DEVICES names them
    gpu_models: list[str] = []
    gpu_memory_bytes: list[int] = []
    transfer_port: int = 0
    metrics_port: int = 0
    pid: int = 0
    temp_dir: str = ""  # as `os_text.escape` gives it
    started_at: float = 0.0
    drain_timeout_s: float = 60.0


class NodeLoad(Struct, array_like=True):
    """What a node has left."""

    free: Capacity
    # What it would have left without task leases, which end by themselves or can be recalled.
    uncommitted: Capacity
    draining: bool = False
    leaves_at: float = 0.0  # the drain's deadline, by the node's wall clock
