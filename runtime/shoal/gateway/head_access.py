"""Requests to the head, from the gateway's event loop."""

from __future__ import annotations

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from shoal.wire.credentials import Credentials
from shoal.wire.head_session import ask_head
from shoal.wire.host import Address
from shoal.wire.messages.head import Request

_TIMEOUT_S = 10.0
_AT_ONCE = 8


class HeadAccess:
    """Raises ConnectionError while the head is away, and ValueError if it refuses."""

    def __init__(self, address: Address, credentials: Credentials) -> None:
        self._address = address
        self._credentials = credentials
        self._threads = ThreadPoolExecutor(_AT_ONCE, "shoal-head")

    def ask(self, request: Request, kind: Any = Any) -> Any:
        """Blocks."""
        return ask_head(self._address, self._credentials, request, kind, _TIMEOUT_S)

    async def request(self, request: Request, kind: Any = Any) -> Any:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, self.ask, request, kind)
