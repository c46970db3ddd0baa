"""Stacks, profiles and causes, for the page. They cost the cluster time, so none is polled."""

from __future__ import annotations

from collections.abc import Callable

from aiohttp import web

from shoal.gateway.dashboard.queries import Queries
from shoal.model import ids
from shoal.util.debugging.causes import find_causes
from shoal.util.debugging.profiles import take_profile
from shoal.util.debugging.stacks import read_stacks
from shoal.util.debugging.stops import list_held
from shoal.util.debugging.targets import Target, find_target
from shoal.util.state import StateClient
from shoal.util.state.cluster import parse_id
from shoal.util.state.source import Source


class DebugRoutes:
    def __init__(self, queries: Queries) -> None:
        """`queries` are for these alone, since a profile keeps a thread for as long as it lasts."""
        self._queries = queries

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/ui/debug/causes", self._causes),
            web.get("/ui/debug/stacks", self._stacks),
            web.get("/ui/debug/held", self._held),
            web.post("/ui/debug/profile", self._profile),
        ]

    async def _answer(self, request: web.Request, read: Callable[[Source], object]) -> web.Response:
        def query(state: StateClient) -> object:
            source = state.source()
            return {"value": read(source), "missing": source.missing()}

        return await self._queries.answer(request, query)

    async def _causes(self, request: web.Request) -> web.Response:
        text = request.query.get("target")
        if text and not ids.is_object_id(parse_id(text)):
            raise ValueError(f"{text!r} is not the id of an object, a task or an actor.")
        return await self._answer(request, lambda s: find_causes(s, parse_id(text or "") or None))

    async def _stacks(self, request: web.Request) -> web.Response:
        return await self._answer(request, lambda s: read_stacks(s, _target(s, request)))

    async def _held(self, request: web.Request) -> web.Response:
        return await self._answer(request, list_held)

    async def _profile(self, request: web.Request) -> web.Response:
        seconds, on_cpu = request.query.get("seconds", "5"), bool(request.query.get("cpu"))
        if not (seconds.isascii() and seconds.isdigit()):
            raise ValueError(f"seconds must be a whole number, not {seconds!r}.")
        return await self._answer(
            request, lambda s: take_profile(s, _target(s, request), int(seconds), on_cpu=on_cpu)
        )


def _target(source: Source, request: web.Request) -> Target:
    return find_target(source, request.query.get("target") or None, request.query.get("kind"))
