"""The state API's functions, with Ray's names and parameters."""

from __future__ import annotations

import codecs
import warnings
from collections.abc import Iterator
from typing import Any, Protocol, TypeVar

from shoal.model import ids
from shoal.util.state import logs, rows
from shoal.util.state.client import Result, StateClient
from shoal.util.state.exception import DataSourceUnavailable
from shoal.util.state.filters import UserFilter
from shoal.util.state.rows import Row
from shoal.util.state.waiting import PendingWork
from shoal.worker.object_ref import ObjectRef

T = TypeVar("T")
R = TypeVar("R", bound=Row)
R_co = TypeVar("R_co", bound=Row, covariant=True)

_GAPS_SHOWN = 5


class _Lister(Protocol[R]):
    def __call__(
        self,
        address: str | None = None,
        filters: list[UserFilter] | None = None,
        limit: int = 100,
        timeout: float = 30,
        detail: bool = False,
        raise_on_missing_output: bool = True,
    ) -> list[R]: ...


class _Getter(Protocol[R_co]):
    def __call__(self, id: Any, address: str | None = None, timeout: float = 30) -> R_co | None: ...


class _Summarizer(Protocol):
    def __call__(
        self, address: str | None = None, timeout: float = 30, raise_on_missing_output: bool = True
    ) -> dict[str, Any]: ...


def _checked(result: Result[T], strict: bool) -> T:
    """A process that holds its GIL is ordinary, and gets a warning. A silent node is not."""
    if result.missing:
        more = len(result.missing) - _GAPS_SHOWN
        text = f"The answer is incomplete. {' '.join(result.missing[:_GAPS_SHOWN])}"
        text += f" {more} more are missing." * (more > 0)
        if strict and any(map(ids.is_node_id, result.gaps)):
            raise DataSourceUnavailable(f"{text} Pass raise_on_missing_output=False for the rest.")
        warnings.warn(text, stacklevel=3)
    return result.value


def _named(function: T, name: str, doc: str) -> T:
    for attribute, value in (("__name__", name), ("__qualname__", name), ("__doc__", doc)):
        setattr(function, attribute, value)
    return function


def _lister(resource: str, _kind: type[R]) -> _Lister[R]:
    def list_rows(
        address: str | None = None,
        filters: list[UserFilter] | None = None,
        limit: int = 100,
        timeout: float = 30,
        detail: bool = False,
        raise_on_missing_output: bool = True,
    ) -> list[R]:
        result = StateClient.find(address, timeout).list(resource, filters, limit, detail)
        if result.truncated:
            text = f"More than {limit} {resource} match. Raise `limit`, or add filters."
            warnings.warn(text, stacklevel=2)
        return _checked(result, raise_on_missing_output)

    doc = f"Up to `limit` {resource} that match every (field, '=' or '!=', value) in `filters`."
    return _named(list_rows, f"list_{resource}", doc)


def _id_text(some_id: Any, resource: str) -> str:
    if isinstance(some_id, ObjectRef) and resource == "tasks":
        some_id = some_id.task_id()
    if isinstance(some_id, (ObjectRef, ids.Id)):
        return some_id.hex()
    if not isinstance(some_id, str):
        raise TypeError(f"id must be a hexadecimal str, not {some_id!r}.")
    return some_id


def _getter(resource: str, _kind: type[R]) -> _Getter[R]:
    def get_row(id: Any, address: str | None = None, timeout: float = 30) -> R | None:
        result = StateClient.find(address, timeout).get(resource, _id_text(id, resource))
        found: list[R] = _checked(result, strict=False)
        return found[0] if found else None

    doc = "The one with this id, in detail, or None. For a task, its latest attempt."
    return _named(get_row, f"get_{resource[:-1]}", doc)


def _summarizer(resource: str) -> _Summarizer:
    def summarize(
        address: str | None = None, timeout: float = 30, raise_on_missing_output: bool = True
    ) -> dict[str, Any]:
        result = StateClient.find(address, timeout).summarize(resource)
        return {"cluster": _checked(result, raise_on_missing_output)}

    return _named(
        summarize, f"summarize_{resource}", f"Counts of all {resource}, by kind and state."
    )


list_actors = _lister("actors", rows.ActorState)
list_cluster_events = _lister("cluster_events", rows.ClusterEventState)
list_jobs = _lister("jobs", rows.JobState)
list_nodes = _lister("nodes", rows.NodeState)
list_objects = _lister("objects", rows.ObjectState)
list_placement_groups = _lister("placement_groups", rows.PlacementGroupState)
list_runtime_envs = _lister("runtime_envs", rows.RuntimeEnvState)
list_tasks = _lister("tasks", rows.TaskState)
list_workers = _lister("workers", rows.WorkerState)

get_actor = _getter("actors", rows.ActorState)
get_job = _getter("jobs", rows.JobState)
get_node = _getter("nodes", rows.NodeState)
get_placement_group = _getter("placement_groups", rows.PlacementGroupState)
get_task = _getter("tasks", rows.TaskState)
get_worker = _getter("workers", rows.WorkerState)

summarize_actors = _summarizer("actors")
summarize_objects = _summarizer("objects")
summarize_tasks = _summarizer("tasks")


def get_objects(id: Any, address: str | None = None, timeout: float = 30) -> list[rows.ObjectState]:
    """A row for each process that holds this object."""
    result = StateClient.find(address, timeout).get("objects", _id_text(id, "objects"))
    return _checked(result, strict=False)


def list_pending(address: str | None = None, timeout: float = 30) -> list[PendingWork]:
    """All work that is not running yet, with the reason."""
    return _checked(StateClient.find(address, timeout).pending(), strict=False)


def list_logs(
    address: str | None = None,
    node_id: str | None = None,
    node_ip: str | None = None,
    glob_filter: str | None = None,
    timeout: float = 30,
) -> dict[str, list[str]]:
    """The names of a node's log files, by category. With no node, the head's."""
    client = StateClient.find(address, timeout)
    return logs.by_category(client.log_files(node_id or node_ip, glob_filter))


def get_log(
    address: str | None = None,
    node_id: str | None = None,
    node_ip: str | None = None,
    filename: str | None = None,
    actor_id: str | None = None,
    task_id: str | None = None,
    pid: int | None = None,
    follow: bool = False,
    tail: int = -1,
    timeout: float = 30,
    suffix: str = "out",
    encoding: str | None = "utf-8",
    errors: str | None = "strict",
    attempt_number: int = 0,
    filter_ansi_code: bool = False,
    submission_id: str | None = None,
) -> Iterator[Any]:
    """Pieces of one log: text, or bytes if `encoding` is None. A task's log is its worker's."""
    chunks = StateClient.find(address, timeout).read_log(
        tail, follow, node=node_id or node_ip, filename=filename, actor_id=actor_id,
        task_id=task_id, pid=pid, suffix=suffix, attempt=attempt_number,
        submission_id=submission_id,
    )  # fmt: skip
    if filter_ansi_code:
        chunks = map(logs.without_colours, chunks)
    return chunks if encoding is None else codecs.iterdecode(chunks, encoding, errors or "strict")
