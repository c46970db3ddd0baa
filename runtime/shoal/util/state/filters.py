"""Reading a query's filters. One that could never match is refused, or it would mislead."""

from __future__ import annotations

import dataclasses
import re
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

from shoal.model import events
from shoal.util.state import rows
from shoal.util.state.events import AGENT_SOURCE, HEAD_SOURCE
from shoal.util.state.exception import InvalidQuery
from shoal.wire import job_records as jobs
from shoal.wire import task_reports as tasks
from shoal.wire.messages import head
from shoal.wire.reports import Filter

UserFilter = tuple[str, str, Any]


class AnyOf(frozenset[str]):
    """As a filter's value: several that are known to be well formed."""


class _Choices(NamedTuple):
    ours: tuple[str, ...]
    only_rays: str = ""  # a program that was written for Ray may ask for these


_RAYS_TASK_STATES = """
    NIL PENDING_OBJ_STORE_MEM_AVAIL PENDING_ARGS_FETCH PENDING_ACTOR_TASK_ARGS_FETCH
    PENDING_ACTOR_TASK_ORDERING_OR_CONCURRENCY RUNNING_IN_RAY_GET RUNNING_IN_RAY_WAIT
    GETTING_AND_PINNING_ARGS
"""
_RAYS_ERROR_TYPES = "ACTOR_CREATION_FAILED OBJECT_DELETED OBJECT_FREED WORKER_STARTUP_FAILED"
_PROCESS_TYPES = _Choices(("DRIVER", "WORKER"), "SPILL_WORKER RESTORE_WORKER")
_REFERENCE_TYPES = (
    "LOCAL_REFERENCE", "USED_BY_PENDING_TASK", "CAPTURED_IN_OBJECT", "LENT_TO_BORROWER",
    "KEPT_FOR_LINEAGE", "PICKLED_OUT_OF_BAND", "PINNED_IN_MEMORY", "ACTOR_HANDLE",
)  # fmt: skip
_EXIT_TYPES = (
    "INTENDED_SYSTEM_EXIT", "INTENDED_USER_EXIT", "NODE_OUT_OF_MEMORY", "SYSTEM_ERROR", "USER_ERROR"
)  # fmt: skip

_CHOICES: dict[tuple[type[rows.Row], str], _Choices] = {
    (rows.TaskState, "state"): _Choices(tasks.STATES, _RAYS_TASK_STATES),
    (rows.TaskState, "type"): _Choices(tasks.TYPES, "DRIVER_TASK"),
    (rows.TaskState, "error_type"): _Choices(tasks.ERROR_TYPES, _RAYS_ERROR_TYPES),
    (rows.TaskState, "language"): _Choices(("PYTHON",), "JAVA CPP"),
    (rows.ActorState, "state"): _Choices(
        (head.DEPENDENCIES_UNREADY, head.PENDING_CREATION, head.ALIVE, head.RESTARTING, head.DEAD)
    ),
    (rows.ObjectState, "task_status"): _Choices(("NIL", *tasks.STATES), _RAYS_TASK_STATES),
    (rows.ObjectState, "reference_type"): _Choices(_REFERENCE_TYPES, "UNKNOWN_STATUS"),
    (rows.ObjectState, "type"): _PROCESS_TYPES,
    (rows.NodeState, "state"): _Choices((head.ALIVE, head.DEAD)),
    (rows.PlacementGroupState, "state"): _Choices(
        (head.PENDING, head.CREATED, head.RESCHEDULING, head.REMOVED), "PREPARED"
    ),
    (rows.PlacementGroupState, "strategy"): _Choices(
        ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")
    ),
    (rows.WorkerState, "worker_type"): _PROCESS_TYPES,
    (rows.WorkerState, "exit_type"): _Choices(_EXIT_TYPES),
    (rows.JobState, "type"): _Choices(("SUBMISSION", "DRIVER")),
    (rows.JobState, "status"): _Choices(
        (jobs.PENDING, jobs.RUNNING, jobs.SUCCEEDED, jobs.FAILED, jobs.STOPPED)
    ),
    (rows.ClusterEventState, "severity"): _Choices(events.SEVERITIES, "TRACE DEBUG FATAL"),
    (rows.ClusterEventState, "kind"): _Choices(events.KINDS),
    (rows.ClusterEventState, "source_type"): _Choices(
        (HEAD_SOURCE, AGENT_SOURCE), "COMMON CORE_WORKER CLUSTER_LIFECYCLE AUTOSCALER JOBS SERVE"
    ),
}
_TRUTHS = {"true": "true", "1": "true", "false": "false", "0": "false"}


def parse_filters(kind: type[rows.Row], filters: Iterable[UserFilter] | None) -> list[Filter]:
    """As in Ray, a comparison ignores case."""
    parsed = []
    for each in filters or ():
        if not isinstance(each, (tuple, list)) or len(each) != 3:
            raise InvalidQuery(
                f"filters must be a list of (field, '=' or '!=', value), and holds {each!r}."
            )
        column, predicate, value = each
        if predicate not in ("=", "!="):
            raise InvalidQuery(f"A filter's predicate must be '=' or '!=', not {predicate!r}.")
        if (name := str(column).lower()) not in kind.filterable_columns():
            known = ", ".join(sorted(kind.filterable_columns()))
            raise InvalidQuery(f"Cannot filter on {column!r}. The fields that can be are: {known}.")
        if not isinstance(value, AnyOf):
            text = str(getattr(value, "value", value)).encode(errors="replace").decode()
            value = [_read(kind, name, text)]
        parsed.append(Filter(name, predicate == "=", frozenset(map(str.lower, value))))
    return parsed


def _read(kind: type[rows.Row], name: str, text: str) -> str:
    """The value, as the field's own would be written."""
    annotation = next(each.type for each in dataclasses.fields(kind) if each.name == name)
    types = str(annotation).split(" | ")
    if "None" in types and text.lower() == "none":
        return text
    if "bool" in types:
        if text.lower() not in _TRUTHS:
            raise InvalidQuery(f"{name} is either true or false, and never {text!r}.")
        return _TRUTHS[text.lower()]
    if "int" in types:
        if not re.fullmatch("-?[0-9]{1,20}", text):
            raise InvalidQuery(f"{name} is a whole number, and never {text!r}.")
        return str(int(text))
    if (choices := _CHOICES.get((kind, name))) and text.upper() not in choices.ours:
        known = f"Choose from: {', '.join(choices.ours)}."
        if text.upper() not in choices.only_rays.split():
            raise InvalidQuery(f"There is no such {name} as {text!r}. {known}")
        warnings.warn(f"In Shoal nothing has the {name} {text}. {known}", stacklevel=5)
    return text
