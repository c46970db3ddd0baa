"""The rows that the state API returns, with Ray's field names."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from shoal.wire.reports import Filter

_R = TypeVar("_R", bound="Row")

# A detail is None unless `detail` is asked for. Any field that is not opaque can be filtered on.
_DETAIL = {"detail": True}
_OPAQUE = {"opaque": True}
_OPAQUE_DETAIL = _DETAIL | _OPAQUE


@dataclass
class Row:
    """Its fields can be read as attributes, and as the items of a dict."""

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __contains__(self, key: object) -> bool:
        return key in vars(self)

    def get(self, key: str, default: Any = None) -> Any:
        return vars(self).get(key, default)

    def keys(self) -> Iterable[str]:
        return vars(self).keys()

    def asdict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def list_columns(cls, detail: bool = True) -> list[str]:
        fields = dataclasses.fields(cls)
        return [each.name for each in fields if detail or not each.metadata.get("detail")]

    @classmethod
    def filterable_columns(cls) -> set[str]:
        return {each.name for each in dataclasses.fields(cls) if "opaque" not in each.metadata}


@dataclass
class TaskState(Row):
    """One attempt of a task."""

    task_id: str
    attempt_number: int
    name: str
    state: str
    job_id: str
    actor_id: str | None
    type: str
    func_or_class_name: str
    parent_task_id: str | None
    node_id: str | None
    worker_id: str | None
    worker_pid: int | None
    error_type: str | None
    language: str | None = field(default=None, metadata=_DETAIL)
    required_resources: dict[str, float] | None = field(default=None, metadata=_OPAQUE_DETAIL)
    runtime_env_info: dict[str, Any] | None = field(default=None, metadata=_OPAQUE_DETAIL)
    placement_group_id: str | None = field(default=None, metadata=_DETAIL)
    events: list[dict[str, Any]] | None = field(default=None, metadata=_OPAQUE_DETAIL)
    creation_time_ms: float | None = field(default=None, metadata=_OPAQUE_DETAIL)
    start_time_ms: float | None = field(default=None, metadata=_OPAQUE_DETAIL)
    end_time_ms: float | None = field(default=None, metadata=_OPAQUE_DETAIL)
    error_message: str | None = field(default=None, metadata=_OPAQUE_DETAIL)
    label_selector: dict[str, str] | None = field(default=None, metadata=_OPAQUE_DETAIL)


@dataclass
class ActorState(Row):
    actor_id: str
    class_name: str
    state: str
    job_id: str
    name: str
    node_id: str | None
    pid: int
    ray_namespace: str
    serialized_runtime_env: str | None = field(default=None, metadata=_OPAQUE_DETAIL)
    required_resources: dict[str, float] | None = field(default=None, metadata=_OPAQUE_DETAIL)
    death_cause: dict[str, Any] | None = field(default=None, metadata=_OPAQUE_DETAIL)
    is_detached: bool | None = field(default=None, metadata=_DETAIL)
    placement_group_id: str | None = field(default=None, metadata=_DETAIL)
    num_restarts: int | None = field(default=None, metadata=_DETAIL)
    label_selector: dict[str, str] | None = field(default=None, metadata=_OPAQUE_DETAIL)
    repr_name: str | None = field(default=None, metadata=_DETAIL)
    worker_id: str | None = field(default=None, metadata=_DETAIL)
    start_time_ms: int | None = field(default=None, metadata=_OPAQUE_DETAIL)
    end_time_ms: int | None = field(default=None, metadata=_OPAQUE_DETAIL)


@dataclass
class ObjectState(Row):
    """One process's hold on one object."""

    object_id: str
    object_size: int
    task_status: str
    attempt_number: int
    reference_type: str
    call_site: str
    type: str
    pid: int
    ip: str


@dataclass
class NodeState(Row):
    node_id: str
    node_ip: str
    is_head_node: bool
    state: str
    node_name: str
    state_message: str | None = field(metadata=_OPAQUE)
    resources_total: dict[str, float] = field(metadata=_OPAQUE)
    labels: dict[str, str] = field(metadata=_OPAQUE)
    start_time_ms: int | None = field(default=None, metadata=_OPAQUE_DETAIL)
    end_time_ms: int | None = field(default=None, metadata=_OPAQUE_DETAIL)
    resources_available: dict[str, float] | None = field(default=None, metadata=_OPAQUE_DETAIL)
    is_draining: bool | None = field(default=None, metadata=_DETAIL)


@dataclass
class PlacementGroupState(Row):
    placement_group_id: str
    name: str
    creator_job_id: str
    state: str
    bundles: list[dict[str, Any]] | None = field(default=None, metadata=_OPAQUE_DETAIL)
    is_detached: bool | None = field(default=None, metadata=_DETAIL)
    stats: dict[str, Any] | None = field(default=None, metadata=_OPAQUE_DETAIL)
    strategy: str | None = field(default=None, metadata=_DETAIL)


@dataclass
class WorkerState(Row):
    worker_id: str
    is_alive: bool
    worker_type: str
    exit_type: str | None
    node_id: str
    ip: str
    pid: int
    exit_detail: str | None = field(default=None, metadata=_OPAQUE_DETAIL)
    start_time_ms: int | None = field(default=None, metadata=_OPAQUE_DETAIL)
    end_time_ms: int | None = field(default=None, metadata=_OPAQUE_DETAIL)
    job_id: str | None = field(default=None, metadata=_DETAIL)
    actor_id: str | None = field(default=None, metadata=_DETAIL)


@dataclass
class DriverInfo(Row):
    id: str
    node_ip_address: str
    pid: str


@dataclass
class JobState(Row):
    type: str
    job_id: str | None
    submission_id: str | None
    status: str
    entrypoint: str
    driver_info: DriverInfo | None = field(metadata=_OPAQUE)
    message: str | None = field(default=None, metadata=_OPAQUE_DETAIL)
    start_time: int | None = field(default=None, metadata=_OPAQUE_DETAIL)
    end_time: int | None = field(default=None, metadata=_OPAQUE_DETAIL)
    metadata: dict[str, str] | None = field(default=None, metadata=_OPAQUE_DETAIL)
    driver_node_id: str | None = field(default=None, metadata=_DETAIL)
    driver_exit_code: int | None = field(default=None, metadata=_DETAIL)
    ray_namespace: str | None = field(default=None, metadata=_DETAIL)


@dataclass
class ClusterEventState(Row):
    severity: str
    time: str = field(metadata=_OPAQUE)
    source_type: str
    message: str = field(metadata=_OPAQUE)
    event_id: str
    kind: str
    node_id: str | None
    job_id: str | None
    actor_id: str | None
    custom_fields: dict[str, Any] | None = field(default=None, metadata=_OPAQUE_DETAIL)
    time_ms: int | None = field(default=None, metadata=_OPAQUE_DETAIL)


@dataclass
class RuntimeEnvState(Row):
    """One job's runtime environment on one node."""

    runtime_env: dict[str, Any] = field(metadata=_OPAQUE)
    success: bool
    creation_time_ms: float | None = field(metadata=_OPAQUE)  # how long it took; None until it has
    node_id: str
    job_id: str
    ref_cnt: int | None = field(default=None, metadata=_DETAIL)  # the workers that have it
    error: str | None = field(default=None, metadata=_DETAIL)


def milliseconds(seconds: float) -> int:
    return int(seconds * 1000)


def matching(rows: Iterable[_R], filters: list[Filter]) -> list[_R]:
    return [row for row in rows if all(each.accepts(row[each.field]) for each in filters)]


def drop_detail(rows: list[_R]) -> None:
    if rows:
        brief = rows[0].list_columns(detail=False)
        blanks = dict.fromkeys(name for name in rows[0].list_columns() if name not in brief)
        for row in rows:
            vars(row).update(blanks)
