"""What a cluster's gateway reported, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field

ACTIVE = ("PENDING", "RUNNING")


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    total: dict[str, float]
    free: dict[str, float]
    gpu_free: tuple[float, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    draining: bool = False
    idle_s: float = 0
    owns_references: bool = False  # a driver is on it, which no drain can move
    has_clients: bool = False  # their sessions


@dataclass(frozen=True)
class Shape:
    resources: dict[str, float]
    selector: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Demand:
    shape: Shape
    count: int
    fallbacks: tuple[Shape, ...] = ()  # each will do in place of `shape`

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return self.shape, *self.fallbacks


@dataclass(frozen=True)
class PendingGroup:
    strategy: str
    bundles: list[Shape]
    placed_node_ids: tuple[str, ...] = ()


@dataclass(frozen=True)
class Submission:
    id: str
    status: str
    message: str = ""
    exit_code: int | None = None
    node_id: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    pod_name: str = ""
    interrupted: bool = False  # it failed only because its node was drained


@dataclass(frozen=True)
class WorkerKind:
    resources: dict[str, float]
    labels: dict[str, str]
    more: bool  # a pod is starting, or would be for work that waits


@dataclass(frozen=True)
class ClusterEvent:
    number: int
    time: float
    kind: str
    message: str


@dataclass(frozen=True)
class Runtime:
    nodes: dict[str, Node]  # the living ones, by pod name
    demand: list[Demand] = field(default_factory=list)
    placement_groups: list[PendingGroup] = field(default_factory=list)
    requested: list[Demand] = field(default_factory=list)
    active_jobs: list[Submission] = field(default_factory=list)
    wire_version: int | None = None  # 0 if the head is too old to say
    cluster_id: str = ""
    last_error: int = 0  # the number of that event
