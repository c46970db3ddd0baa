"""The rows of the page's tables.

Tasks are too many to send, so those who keep them search and order them. The page does that for
the rest, and gets all of their rows when it needs them.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from shoal.gateway.dashboard.queries import EVERY_ROW
from shoal.model.short_ids import shorten
from shoal.util.state import StateClient, cluster, tasks
from shoal.util.state.client import Result
from shoal.util.state.filters import UserFilter, parse_filters
from shoal.util.state.rows import Row, TaskState
from shoal.wire.task_reports import origin_of
from shoal.wire.task_search import Search, headline, order_key

_MAX_ROWS = 5000
_NOT_IN_TABLES = {
    "custom_fields", "death_cause", "error_message", "events", "label_selector", "language",
    "parent_task_id", "runtime_env_info", "serialized_runtime_env", "worker_id",
}  # fmt: skip
_STATE_NAMES = {  # as in static/format.js
    "PENDING_ARGS_AVAIL": "Waits for arguments",
    "PENDING_NODE_ASSIGNMENT": "Waits for a worker",
    "SUBMITTED_TO_WORKER": "Queued on worker",
    "RUNNING": "Running",
    "FINISHED": "Finished",
    "FAILED": "Failed",
}

_Rows = Result[list[dict[str, Any]]]


def _tasks(state: StateClient, filters: list[UserFilter], text: str, order: str) -> _Rows:
    source, search = state.source(), Search()
    if text or order:
        names = _STATE_NAMES | {node.node_id: node.node_name for node in cluster.list_nodes(source)}
        column = order.removeprefix("-")
        search = Search(text.lower().split(), column, column != order, names, time.time())
        if column:
            order_key(search)  # refuses an unknown one before anyone is asked
    found = tasks.list_tasks(source, parse_filters(TaskState, filters), _MAX_ROWS, search)
    return Result([_brief(row) for row in found[:_MAX_ROWS]], source, len(found) > _MAX_ROWS)


def _actors(state: StateClient, filters: list[UserFilter], text: str, order: str) -> _Rows:
    return _list(state, "actors", filters, EVERY_ROW if text or order else _MAX_ROWS)


def _groups(state: StateClient, filters: list[UserFilter], _text: str, _order: str) -> _Rows:
    """Those that libraries make have no names, and are known by what runs in them."""
    found = _list(state, "placement_groups", filters, EVERY_ROW)
    names: dict[str | None, dict[str, None]] = {}
    for actor in cluster.list_actors(state.source()):
        name = actor.name or actor.repr_name or actor.class_name
        names.setdefault(actor.placement_group_id, {})[name] = None
    for row in found.value:
        row["actors"] = ", ".join(names.get(row["placement_group_id"], ()))
    return found


def _events(state: StateClient, filters: list[UserFilter], _text: str, _order: str) -> _Rows:
    found = _list(state, "cluster_events", filters, EVERY_ROW)
    found.value.reverse()
    for row in found.value:
        row["message"] = shorten(row["message"])
    return found


# Each takes filters, the text to search for, and a column to order by, with "-" for descending.
LISTINGS: dict[str, Callable[[StateClient, list[UserFilter], str, str], _Rows]] = {
    "tasks": _tasks,
    "actors": _actors,
    "placement_groups": _groups,
    "cluster_events": _events,
}


def origin_row(state: StateClient, error: str) -> dict[str, Any] | None:
    """The task whose error came through an argument. Only its id, if it is not remembered."""
    if (task_id := origin_of(error)) is None:
        return None
    attempts = state.get("tasks", task_id).value
    return vars(attempts[0]) if attempts else {"task_id": task_id}


def _list(state: StateClient, resource: str, filters: list[UserFilter], limit: int) -> _Rows:
    found = state.list(resource, filters, limit, detail=True)
    found.value = [_brief(row) for row in found.value]
    return found


def _brief(row: Row) -> dict[str, Any]:
    death = (row.get("death_cause") or {}).get("actor_died_error_context", {})
    brief = {
        name: value
        for name, value in vars(row).items()
        if name not in _NOT_IN_TABLES and value is not None
    }
    if error := row.get("error_message") or death.get("error_message"):
        brief["error"] = shorten(headline(error))
    return brief
