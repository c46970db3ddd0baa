"""The state API, which blocks, from the gateway's event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import msgspec
from aiohttp import web

from shoal.util.state import StateClient
from shoal.wire.credentials import Credentials
from shoal.wire.host import Address

T = TypeVar("T")

EVERY_ROW = 1_000_000  # as a limit

_TIMEOUT_S = 10.0
_SEARCH_TIMEOUT_S = 50.0  # each process has a tenth of it to go through all that it remembers
_AT_ONCE = 6
_SHARED_S = 1.0
_LONGEST_S = 24 * 3600.0


def timeout_of(request: web.Request) -> float:
    """Its parameter `timeout`, in seconds."""
    text = request.query.get("timeout", "30")
    with suppress(ValueError):
        if float(text) > 0:
            return min(float(text), _LONGEST_S)
    raise ValueError(f"timeout must be a positive number of seconds, not {text!r}.")


class Queries:
    def __init__(self, head_address: Address, credentials: Credentials) -> None:
        self._state = StateClient.at(head_address, credentials, _TIMEOUT_S)
        self.patient = StateClient.at(head_address, credentials, _SEARCH_TIMEOUT_S)
        self._threads = ThreadPoolExecutor(_AT_ONCE, "shoal-dashboard")
        self._recent: dict[str, asyncio.Future[bytes]] = {}

    def run(self, query: Callable[[StateClient], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, query, self._state)

    async def answer(
        self, request: web.Request, query: Callable[[StateClient], object]
    ) -> web.Response:
        """As JSON. A query takes time from running programs, so open pages share each answer."""
        key, loop = request.path_qs, asyncio.get_running_loop()
        if (body := self._recent.get(key)) is None:
            body = self._recent[key] = self.run(lambda state: msgspec.json.encode(query(state)))
            body.add_done_callback(lambda _: loop.call_later(_SHARED_S, self._recent.pop, key))
        return web.Response(body=await asyncio.shield(body), content_type="application/json")
