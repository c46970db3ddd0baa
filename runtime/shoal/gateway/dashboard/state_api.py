"""Ray's /api/v0 routes, in the shapes that its state client and its command read."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from shoal.gateway.dashboard.queries import EVERY_ROW, timeout_of
from shoal.model import ids
from shoal.util.state import StateClient, logs
from shoal.util.state.client import RESOURCES, SUMMARIES, Result
from shoal.util.state.filters import UserFilter, parse_filters
from shoal.util.state.rows import TaskState
from shoal.util.tracing import trace_of
from shoal.wire.credentials import Credentials
from shoal.wire.host import Address

T = TypeVar("T")

_AT_ONCE = 4
_MOST_ROWS = 10_000  # as in Ray
_TOTALS = (
    "total_tasks",
    "total_actor_tasks",
    "total_actor_scheduled",
    "total_actors",
    "total_objects",
)
# Without pydantic, Ray's client refuses a row that has a field which it does not know.
_NOT_RAYS = {
    "actors": ("worker_id", "start_time_ms", "end_time_ms"),
    "cluster_events": ("kind", "node_id", "job_id", "actor_id", "time_ms"),
    "jobs": ("ray_namespace",),
    "nodes": ("resources_available", "is_draining"),
    "placement_groups": ("strategy",),
    "runtime_envs": ("job_id",),
    "workers": ("job_id", "actor_id"),
}
_RAYS_REFERENCE_TYPES = (
    "ACTOR_HANDLE", "CAPTURED_IN_OBJECT", "LOCAL_REFERENCE", "PINNED_IN_MEMORY",
    "USED_BY_PENDING_TASK",
)  # fmt: skip


class StateApi:
    def __init__(self, head_address: Address, credentials: Credentials) -> None:
        self._head = head_address, credentials
        self._threads = ThreadPoolExecutor(_AT_ONCE, "shoal-state-api")

    def routes(self) -> list[web.RouteDef]:
        listed, counted = "|".join(RESOURCES), "|".join(SUMMARIES)
        return [
            web.get(f"/api/v0/{{resource:{listed}}}", partial(self._answer, _list)),
            web.get(f"/api/v0/{{resource:{counted}}}/summarize", partial(self._answer, _summary)),
            web.get("/api/v0/logs", partial(self._answer, _log_files)),
            web.get("/api/v0/logs/{media:file|stream}", self._log),
            web.get("/api/v0/tasks/timeline", self._timeline),
        ]

    async def _run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def _client(self, request: web.Request) -> StateClient:
        return StateClient.at(*self._head, timeout_of(request))

    async def _answer(
        self, query: Callable[[StateClient, web.Request], object], request: web.Request
    ) -> web.Response:
        def body(succeeded: bool, message: str, result: object) -> bytes:
            whole = {"result": succeeded, "msg": message, "data": {"result": result}}
            return msgspec.json.encode(whole)

        try:
            client = self._client(request)
            data, status = await self._run(lambda: body(True, "", query(client, request))), 200
        except (ValueError, ConnectionError) as error:
            text = str(error).encode(errors="replace").decode()
            data, status = body(False, text, None), 400 if isinstance(error, ValueError) else 503
        return web.Response(status=status, body=data, content_type="application/json")

    async def _timeline(self, request: web.Request) -> web.Response:
        job = request.query.get("job_id")
        filters = parse_filters(TaskState, [("job_id", "=", job)] if job else [])
        source = self._client(request).source()
        data = await self._run(lambda: msgspec.json.encode(trace_of(source, filters)))
        response = web.Response(body=data, content_type="application/json")
        if request.query.get("download") == "1":
            response.headers["Content-Disposition"] = 'attachment; filename="timeline.json"'
        return response

    async def _log(self, request: web.Request) -> web.StreamResponse:
        """No thread waits for a log to grow, so followers take none from other queries."""
        chunks = await self._run(partial(_open_log, self._client(request), request))
        plain = _is_true(request, "filter_ansi_code")
        chunk = await self._run(partial(next, chunks, None))  # a failure can still have a status
        response = web.StreamResponse(headers={"Content-Type": "text/plain; charset=utf-8"})
        await response.prepare(request)
        try:
            while chunk is not None and request.transport is not None:
                if chunk:
                    await response.write(logs.without_colours(chunk) if plain else chunk)
                else:
                    await asyncio.sleep(logs.FOLLOW_S)
                chunk = await self._run(partial(next, chunks, None))
        except (ValueError, ConnectionError):
            if request.transport is not None:  # so that a part is not taken for the whole
                request.transport.close()
        return response


def _list(client: StateClient, request: web.Request) -> dict[str, Any]:
    resource, filters = request.match_info["resource"], _filters(request)
    limit, detail = _number(request, "limit", 100), _is_true(request, "detail")
    if not 0 <= limit <= _MOST_ROWS:
        raise ValueError(f"limit must be from 0 to {_MOST_ROWS}, not {limit}. Add filters.")
    result = client.list(resource, filters, limit, detail)
    hidden = _NOT_RAYS.get(resource, ())
    names = [each for each in RESOURCES[resource][0].list_columns(detail) if each not in hidden]
    rows = [{name: _as_in_ray(resource, name, row[name]) for name in names} for row in result.value]
    count = max(_count(client, resource, filters), limit + 1) if result.truncated else len(rows)
    return _envelope(result, rows, count)


def _as_in_ray(resource: str, field: str, value: Any) -> Any:
    """With pydantic, Ray's client refuses a value that is not of its own field's type."""
    if field == "parent_task_id":
        return value or ""
    if field == "reference_type" and value not in _RAYS_REFERENCE_TYPES:
        return "UNKNOWN_STATUS"
    if resource == "tasks" and field.endswith("_time_ms") and value is not None:
        return int(value)
    return value


def _count(client: StateClient, resource: str, filters: list[UserFilter]) -> int:
    if resource in ("tasks", "objects"):  # there may be millions
        return _total(client.summarize(resource, filters).value)
    return len(client.list(resource, filters, EVERY_ROW).value)


def _total(summary: dict[str, Any]) -> int:
    return sum(summary.get(name, 0) for name in _TOTALS)


def _summary(client: StateClient, request: web.Request) -> dict[str, Any]:
    result = client.summarize(request.match_info["resource"], _filters(request))
    if request.query.get("summary_by", by := result.value["summary_by"]) != by:
        raise ValueError(f"Shoal has only the summary_by {by!r}.")
    by_node = {"node_id_to_summary": {"cluster": result.value}}
    return _envelope(result, by_node, _total(result.value))


def _envelope(result: Result[Any], value: object, count: int) -> dict[str, Any]:
    """Ray's client raises for a partial failure, which a process that holds its GIL is not."""
    lacks_a_node = any(map(ids.is_node_id, result.gaps))
    return {
        "total": count,
        "num_after_truncation": count,
        "num_filtered": count,
        "result": value,
        "partial_failure_warning": " ".join(result.missing) if lacks_a_node else "",
        "warnings": None if lacks_a_node else result.missing or None,
    }


def _log_files(client: StateClient, request: web.Request) -> dict[str, list[str]]:
    return logs.by_category(client.log_files(_node(request), request.query.get("glob")))


def _open_log(client: StateClient, request: web.Request) -> Iterator[bytes]:
    query = request.query
    return client.read_log(
        _number(request, "lines", 1000),
        request.match_info["media"] == "stream",
        None,
        node=_node(request),
        pid=_number(request, "pid", 0) or None,
        suffix=query.get("suffix", "out"),
        attempt=_number(request, "attempt_number", 0),
        **{name: query.get(name) for name in ("filename", "actor_id", "task_id", "submission_id")},
    )


def _node(request: web.Request) -> str | None:
    return request.query.get("node_id") or request.query.get("node_ip")


def _filters(request: web.Request) -> list[UserFilter]:
    keys, predicates, values = (
        request.query.getall(f"filter_{part}", []) for part in ("keys", "predicates", "values")
    )
    if not len(keys) == len(predicates) == len(values):
        raise ValueError("Each filter needs filter_keys, filter_predicates and filter_values.")
    return list(zip(keys, predicates, values, strict=True))


def _is_true(request: web.Request, name: str) -> bool:
    if (text := request.query.get(name, "false")).lower() not in ("true", "1", "false", "0"):
        raise ValueError(f"{name} is either true or false, and never {text!r}.")
    return text.lower() in ("true", "1")


def _number(request: web.Request, name: str, default: int) -> int:
    try:
        return int(request.query.get(name, default))
    except ValueError:
        raise ValueError(f"{name} must be a whole number, not {request.query[name]!r}.") from None
