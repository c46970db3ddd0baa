"""What the page reads about nodes, tasks, actors and groups. Only the page may rely on these."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from shoal.gateway.dashboard.failures import headline, list_failures
from shoal.gateway.dashboard.history import INTERVAL_S, History, Shares, shares_of
from shoal.gateway.dashboard.queries import EVERY_ROW, Queries
from shoal.gateway.jobs.submissions import Submissions
from shoal.gateway.jobs.supervisor import JobSupervisor
from shoal.model.version import VERSION
from shoal.util.state import StateClient
from shoal.util.state.client import Result
from shoal.util.state.waiting import PendingWork
from shoal.wire.host import Address
from shoal.wire.job_records import PENDING
from shoal.wire.job_summaries import JobSummary
from shoal.wire.sockets import format_address

_MAX_ROWS = 5000
_RECENT_POINTS = 36
_NOT_IN_TABLES = {
    "death_cause", "error_message", "events", "label_selector", "language", "parent_task_id",
    "runtime_env_info", "serialized_runtime_env", "worker_id",
}  # fmt: skip
_SETTLED = ("FINISHED", "FAILED", "RUNNING", "ALIVE", "DEAD", "CREATED", "REMOVED")


class StateRoutes:
    def __init__(self, head_address: Address, jobs: Submissions, queries: Queries) -> None:
        self._head_address = head_address
        self._jobs = jobs
        self._queries = queries
        self._history = History()
        self._samples: dict[str, dict[str, Any]] = {}
        self._sampled = asyncio.Event()

    def routes(self) -> list[web.RouteDef]:
        resource = "{resource:tasks|actors|placement_groups}"
        return [
            web.get("/ui/cluster", self._cluster),
            web.get("/ui/history/{node}", self._history_of),
            web.get("/ui/pending", self._pending),
            web.get("/ui/failures", self._failures),
            web.get("/ui/summary/{resource:tasks|actors}", self._summary),
            web.get(f"/ui/{resource}", self._list),
            web.get(f"/ui/{resource}/{{id}}", self._get),
        ]

    async def sampling(self, _app: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(self._sample_for_ever())
        yield
        task.cancel()

    async def _sample_for_ever(self) -> None:
        while True:
            self._samples, shares = await self._queries.run(_sample)
            self._history.add(time.time(), shares)
            self._sampled.set()
            await asyncio.sleep(INTERVAL_S)

    async def _cluster(self, _request: web.Request) -> web.Response:
        await self._sampled.wait()
        nodes = [
            {
                **vars(node),
                "sample": self._samples.get(node.node_id),
                "recent_cpu": self._history.recent(node.node_id, "cpu", _RECENT_POINTS),
            }
            for node in await self._queries.run(_nodes)
        ]
        address = format_address(*self._head_address)
        cluster = {"now": time.time(), "address": address, "version": VERSION, "nodes": nodes}
        return web.Response(body=msgspec.json.encode(cluster), content_type="application/json")

    async def _history_of(self, request: web.Request) -> web.Response:
        await self._sampled.wait()
        return web.json_response(self._history.of(request.match_info["node"]))

    async def _pending(self, request: web.Request) -> web.Response:
        active = await self._jobs.list_all(active_only=True)
        jobs = [_as_work(job) for job in active if job.status == PENDING]

        def query(state: StateClient) -> object:
            found = state.pending()
            others = [work for work in found.value if work.name != JobSupervisor.__name__]
            return {**_rows(found), "rows": [*jobs, *others]}

        return await self._queries.answer(request, query)

    async def _failures(self, request: web.Request) -> web.Response:
        jobs = await self._jobs.list_all()
        return await self._queries.answer(request, partial(list_failures, jobs=jobs))

    async def _summary(self, request: web.Request) -> web.Response:
        resource, filters = request.match_info["resource"], _filters(request)
        return await self._queries.answer(
            request, lambda state: _rows(state.summarize(resource, filters))
        )

    async def _list(self, request: web.Request) -> web.Response:
        resource, filters = request.match_info["resource"], _filters(request)

        def query(state: StateClient) -> object:
            found = state.list(resource, filters, _MAX_ROWS, detail=True)
            return {**_rows(found), "rows": [_brief(vars(row)) for row in found.value]}

        return await self._queries.answer(request, query)

    async def _get(self, request: web.Request) -> web.Response:
        resource, some_id = request.match_info["resource"], request.match_info["id"]

        def query(state: StateClient) -> object:
            found = state.get(resource, some_id)
            waits = found.value and found.value[0].state not in _SETTLED
            return {**_rows(found), "explanation": state.explain(some_id) if waits else ""}

        return await self._queries.answer(request, query)


def _nodes(state: StateClient) -> list[Any]:
    return state.list("nodes", limit=EVERY_ROW, detail=True).value


def _sample(state: StateClient) -> tuple[dict[str, dict[str, Any]], dict[str, Shares]]:
    with suppress(ConnectionError, ValueError):  # the charts show a gap
        samples = state.samples().value
        return samples, {
            node.node_id: shares_of(sample, node.resources_total, node.resources_available)
            for node in _nodes(state)
            if (sample := samples.get(node.node_id))
        }
    return {}, {}


def _as_work(job: JobSummary) -> PendingWork:
    name = job.submission_id
    return PendingWork("job", name, 1, job.message, [job.entrypoint_resources], name)


def _filters(request: web.Request) -> list[tuple[str, str, str]]:
    return [(field, "=", value) for field, value in request.query.items()]


def _rows(result: Result[Any]) -> dict[str, Any]:
    return {"rows": result.value, "truncated": result.truncated, "missing": result.missing}


def _brief(row: dict[str, Any]) -> dict[str, Any]:
    death = (row.get("death_cause") or {}).get("actor_died_error_context", {})
    brief = {
        name: value
        for name, value in row.items()
        if name not in _NOT_IN_TABLES and value is not None
    }
    if error := row.get("error_message") or death.get("error_message"):
        brief["error"] = headline(error)
    return brief
