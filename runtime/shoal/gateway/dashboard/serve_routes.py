"""Ray Serve's REST routes."""

from __future__ import annotations

from functools import partial
from typing import Any

from aiohttp import web

from shoal.compat.serve_driver import Question
from shoal.gateway.serve_relay import ServeRelay


class ServeRoutes:
    def __init__(self, relay: ServeRelay) -> None:
        self._ask = relay.ask

    def routes(self) -> list[web.RouteDef]:
        applications = "/api/serve/applications{slash:/?}"
        scale = "/api/v1/applications/{application}/deployments/{deployment}/scale"
        return [
            web.get(applications, partial(self._relay, "details")),
            web.put(applications, partial(self._relay, "deploy")),
            web.delete(applications, partial(self._relay, "shut_down")),
            web.post(scale, partial(self._relay, "scale")),
        ]

    async def _relay(self, action: Any, request: web.Request) -> web.Response:
        question = Question(action, {**request.query, **request.match_info}, await request.read())
        answer = await self._ask(question)
        if answer.json:
            return web.json_response(body=answer.json, status=answer.status)
        return web.Response(status=answer.status, text=answer.text)
