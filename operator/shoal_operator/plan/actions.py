"""What a plan can ask for. The reconcilers perform these in order."""

from __future__ import annotations

from dataclasses import dataclass

from shoal_operator.plan.pods import Replica
from shoal_operator.spec.fields import Json


@dataclass(frozen=True)
class Apply:
    """Creates or updates an object other than a pod."""

    body: Json
    exists: bool


@dataclass(frozen=True)
class Delete:
    body: Json


@dataclass(frozen=True)
class SetStatus:
    """Of another controller's object. If that has changed since it was read, the plan is stale."""

    body: Json
    status: Json


@dataclass(frozen=True)
class CreateReplica:
    group: str
    pods: list[Json]


@dataclass(frozen=True)
class RemoveReplica:
    """Deletes the pods. Each node then drains on the kubelet's SIGTERM."""

    replica: Replica
    reason: str
    # Nodes that must first agree that they are still idle. If one refuses, the plan is stale.
    if_idle: tuple[str, ...] = ()


@dataclass(frozen=True)
class SubmitJob:
    submission_id: str
    on_head: bool = False


@dataclass(frozen=True)
class StopJob:
    submission_id: str


ClusterAction = Apply | Delete | SetStatus | CreateReplica | RemoveReplica
JobAction = Apply | Delete | SubmitJob | StopJob
