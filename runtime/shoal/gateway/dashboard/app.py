"""Putting the routes together, behind the token."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from shoal.gateway.dashboard.access import HEALTH_PATHS, Access
from shoal.gateway.dashboard.debug_routes import DebugRoutes
from shoal.gateway.dashboard.head_route import HeadRoute
from shoal.gateway.dashboard.jobs_api import JobsApi
from shoal.gateway.dashboard.log_routes import LogRoutes
from shoal.gateway.dashboard.queries import Queries
from shoal.gateway.dashboard.serve_routes import ServeRoutes
from shoal.gateway.dashboard.state_api import StateApi
from shoal.gateway.dashboard.state_routes import StateRoutes
from shoal.gateway.dashboard.use_routes import UseRoutes
from shoal.gateway.head_access import HeadAccess
from shoal.gateway.jobs.submissions import JobStillActiveError, UnknownJobError
from shoal.gateway.services import Services
from shoal.model.settings import MAX_SUBMISSION_BYTES
from shoal.util.state.exception import DataSourceUnavailable
from shoal.wire.messages.head import GetIdentity

_CONTENT_TYPES = {
    "css": "text/css",
    "html": "text/html",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
_STATUSES = {
    UnknownJobError: 404,
    JobStillActiveError: 409,
    ValueError: 400,
    ConnectionError: 503,
    DataSourceUnavailable: 503,
}


class _Health:
    """Anyone may ask, so those who ask at the same time share one question to the head."""

    def __init__(self, head: HeadAccess) -> None:
        self._head = head
        self._asking: asyncio.Task[bool] | None = None

    async def answer(self, _request: web.Request) -> web.Response:
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask())
        if await asyncio.shield(self._asking):
            return web.Response(text="success")
        return web.Response(status=503, text="The head does not answer.")

    async def _ask(self) -> bool:
        try:
            await self._head.request(GetIdentity())
        except ConnectionError:
            return False
        return True


def build_app(services: Services, on_proven: Callable[[web.Request], object]) -> web.Application:
    credentials, head_address, jobs = services.credentials, services.head_address, services.jobs
    health = _Health(services.head).answer
    app = web.Application(client_max_size=MAX_SUBMISSION_BYTES)
    Access(credentials, on_proven).install(app)
    app.middlewares.append(_errors_as_statuses)
    queries = Queries(head_address, credentials)
    state = StateRoutes(head_address, jobs, queries)
    app.cleanup_ctx.append(state.sampling)
    app.add_routes(
        [
            *(web.get(path, health) for path in HEALTH_PATHS),
            *_static_routes(),
            *JobsApi(services.head, jobs).routes(),
            *ServeRoutes(services.serve).routes(),
            *StateApi(head_address, credentials).routes(),
            *HeadRoute(head_address, credentials).routes(),
            *state.routes(),
            *LogRoutes(jobs, queries).routes(),
            *UseRoutes(head_address, credentials).routes(),
            *DebugRoutes(Queries(head_address, credentials)).routes(),
        ]
    )
    return app


def _static_routes() -> list[web.RouteDef]:
    """One for each file, so that no request ever names a path on disk."""

    async def send(body: bytes, content_type: str, _request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return [
        web.get(
            "/" if file.name == "index.html" else f"/static/{file.name}",
            partial(send, file.read_bytes(), content_type),
        )
        for file in files(__package__).joinpath("static").iterdir()
        if (content_type := _CONTENT_TYPES.get(file.name.rpartition(".")[2]))
    ]


@web.middleware
async def _errors_as_statuses(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except tuple(_STATUSES) as error:
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        text = str(error).encode(errors="replace").decode()
        return web.Response(status=status, text=text)
