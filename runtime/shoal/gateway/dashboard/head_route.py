"""Requests to the head from the `shoal` command, when it is given only this port.

They can do all that a client can, so the route is under /api, which only the token opens.
"""

from __future__ import annotations

import asyncio
from concurrent.futures import ThreadPoolExecutor

import msgspec
from aiohttp import web

import shoal.wire.messages.sessions  # noqa: F401  # a request is known once it is imported
from shoal.client.spelling import HTTP_PATH, Spelt, read_request
from shoal.gateway.dashboard.queries import timeout_of
from shoal.wire.credentials import Credentials
from shoal.wire.head_session import ask_head
from shoal.wire.host import Address

_AT_ONCE = 16


class HeadRoute:
    def __init__(self, head_address: Address, credentials: Credentials) -> None:
        self._head = head_address, credentials
        # Its own, since a question may take minutes, and jobs and probes must not wait for it.
        self._threads = ThreadPoolExecutor(_AT_ONCE, "shoal-asking")

    def routes(self) -> list[web.RouteDef]:
        return [web.post(HTTP_PATH, self._ask)]

    async def _ask(self, request: web.Request) -> web.Response:
        try:
            asked = read_request(*msgspec.msgpack.decode(await request.read(), type=Spelt))
        except (msgspec.DecodeError, TypeError) as error:
            raise ValueError(f"This is not a request to the head: {error}") from None
        answer = await asyncio.get_running_loop().run_in_executor(
            self._threads, ask_head, *self._head, asked, msgspec.Raw, timeout_of(request)
        )
        return web.Response(body=bytes(answer), content_type="application/msgpack")
