"""What the page reads about the cluster and its work. Only the page may rely on these."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from shoal.gateway.dashboard.failures import list_failures
from shoal.gateway.dashboard.history import INTERVAL_S, History, Shares, shares_of
from shoal.gateway.dashboard.listings import LISTINGS, origin_row
from shoal.gateway.dashboard.queries import EVERY_ROW, Queries
from shoal.gateway.jobs.submissions import Submissions
from shoal.gateway.jobs.supervisor import JobSupervisor
from shoal.model.version import VERSION
from shoal.util.state import StateClient
from shoal.util.state.client import Result
from shoal.util.state.filters import UserFilter
from shoal.util.state.waiting import PendingWork
from shoal.wire.host import Address
from shoal.wire.job_records import PENDING
from shoal.wire.job_summaries import JobSummary
from shoal.wire.sockets import format_address

_RECENT_POINTS = 36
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
        resource = "{resource:tasks|actors|placement_groups|cluster_events}"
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
        resource, filters = request.match_info["resource"], _filters(request.query)
        return await self._queries.answer(
            request, lambda state: _rows(state.summarize(resource, filters))
        )

    async def _list(self, request: web.Request) -> web.Response:
        listing, wanted = LISTINGS[request.match_info["resource"]], dict(request.query)
        text, order = wanted.pop("q", ""), wanted.pop("sort", "")

        def query(state: StateClient) -> object:
            state = self._queries.patient if text or order else state
            return _rows(listing(state, _filters(wanted), text, order))

        return await self._queries.answer(request, query)

    async def _get(self, request: web.Request) -> web.Response:
        resource, some_id = request.match_info["resource"], request.match_info["id"]

        def query(state: StateClient) -> object:
            found = state.get(resource, some_id)
            latest = found.value[0] if found.value else {}
            waits = "state" in latest and latest["state"] not in _SETTLED
            return {
                **_rows(found),
                "explanation": state.explain(some_id) if waits else "",
                "origin": origin_row(state, latest.get("error_message") or ""),
            }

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


def _filters(query: Mapping[str, str]) -> list[UserFilter]:
    return [(field, "=", value) for field, value in query.items()]


def _rows(result: Result[Any]) -> dict[str, Any]:
    return {"rows": result.value, "truncated": result.truncated, "missing": result.missing}
