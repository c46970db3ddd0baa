"""The dashboard of a history. A stand-in answers for the head, so the routes are a cluster's."""

from __future__ import annotations

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from shoal.gateway.dashboard.app import build_app
from shoal.gateway.dashboard.server import DashboardServer, OnProven
from shoal.gateway.services import Services
from shoal.head.answers import reply
from shoal.util.history.archive import Archive, Manifest
from shoal.util.history.replay import Replay
from shoal.wire.credentials import Credentials
from shoal.wire.host import HEAD_ID, Link
from shoal.wire.loop import Loop
from shoal.wire.messages.head import Request
from shoal.wire.sockets import LOOPBACK, listen_tcp
from shoal.wire.tokens import new_token

_ADDED_TO_PAGE = (
    b'<link rel="stylesheet" href="static/saved.css">'
    b'<script type="module" src="static/saved.js"></script></head>'
)


def serve(archive: Archive, port: int, announce: Callable[[str, str], object]) -> None:
    """Until Ctrl-C. `announce` gets the address and the token, which is made for this run."""
    try:
        listener = listen_tcp(LOOPBACK, port)
    except OSError as error:
        raise OSError(f"Cannot listen on port {port}: {error.strerror or error}.") from None
    with listener, suppress(KeyboardInterrupt):
        asyncio.run(_serve(archive, listener, announce))


async def _serve(
    archive: Archive, listener: socket.socket, announce: Callable[[str, str], object]
) -> None:
    credentials = Credentials(new_token())
    loop, head_listener = Loop(HEAD_ID, credentials), listen_tcp(LOOPBACK)
    loop.serve(head_listener, _StandIn(Replay(archive)))
    threading.Thread(target=loop.run, name="shoal-history", daemon=True).start()
    services = Services(credentials, head_listener.getsockname()[:2], b"")
    server = DashboardServer(credentials, partial(_build_app, services, archive.manifest))
    await server.start([listener])
    announce(f"http://{LOOPBACK}:{listener.getsockname()[1]}", credentials.token)
    await asyncio.Event().wait()


class _StandIn:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay

    def on_messages(self, link: Link, messages: list[Any]) -> None:
        for request in (each for each in messages if isinstance(each, Request)):
            try:
                result = self._replay.ask(request)
            except Exception as error:  # it is the answer, and the next question may be fine
                result = error
            reply(link, request, result)

    def on_closed(self, _link: Link, _reason: str) -> None:
        pass


def _build_app(services: Services, manifest: Manifest, on_proven: OnProven) -> web.Application:
    async def about(_request: web.Request) -> web.Response:
        return web.json_response(
            {"job": manifest.job, "saved_at": manifest.saved_at, "missing": manifest.missing}
        )

    @web.middleware
    async def as_it_was(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path.startswith("/api/serve"):  # that would start a driver
            raise web.HTTPNotFound(text="A history has no Serve applications.")
        response = await handler(request)
        if isinstance(response, web.Response) and isinstance(body := response.body, bytes):
            if request.path == "/":
                response.body = body.replace(b"</head>", _ADDED_TO_PAGE, 1)
            elif request.path == "/ui/cluster" and response.status == 200:
                then = {"now": manifest.saved_at, "address": "History"}
                response.body = msgspec.json.encode(msgspec.json.decode(body) | then)
        return response

    app = build_app(services, on_proven)
    app.middlewares.append(as_it_was)
    app.router.add_get("/ui/saved", about)
    return app
