"""Bounds the age of HTTP connections to Serve's proxies. The operator has its proxies load this.

Kubernetes keeps only new connections from a pod that has left a Service. A client that keeps its
connection alive would send requests there until the proxy ends, and lose the last one. So an answer
on an old connection says `Connection: close`, and the client connects anew between two requests.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Any, Send], Awaitable[None]]

MAX_AGE_S = 10.0  # well within the 30 s for which Serve drains a proxy
_FORGET_S = 300.0  # ASGI does not say when a connection closes


def middlewares() -> list[Any]:
    """For RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH."""
    return [import_module("starlette.middleware").Middleware(ConnectionAges)]


class ConnectionAges:
    def __init__(self, app: Application, clock: Callable[[], float] = time.monotonic) -> None:
        self._app, self._clock = app, clock
        # When each peer's connection was first used. The older half is dropped whole.
        self._recent: dict[object, float] = {}
        self._older: dict[object, float] = {}
        self._forget_at = clock() + _FORGET_S

    async def __call__(self, scope: Message, receive: Any, send: Send) -> None:
        if scope["type"] != "http" or not scope.get("client"):
            return await self._app(scope, receive, send)
        peer = tuple(scope["client"])
        closes_at = self._first_use(peer) + MAX_AGE_S

        async def send_or_close(message: Message) -> None:
            if message["type"] == "http.response.start" and self._clock() >= closes_at:
                self._recent.pop(peer, None)
                headers = [*message.get("headers", ()), (b"connection", b"close")]
                message = message | {"headers": headers}
            await send(message)

        await self._app(scope, receive, send_or_close)

    def _first_use(self, peer: object) -> float:
        now = self._clock()
        if now >= self._forget_at:
            self._older, self._recent, self._forget_at = self._recent, {}, now + _FORGET_S
        return self._recent.setdefault(peer, self._older.pop(peer, now))
