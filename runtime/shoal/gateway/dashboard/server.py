"""The dashboard's port. Anyone may connect, so what strangers can take is bounded."""

from __future__ import annotations

import asyncio
import logging
import socket
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from shoal.gateway.dashboard.app import build_app
from shoal.model.settings import HANDSHAKE_TIMEOUT_S, MAX_UNPROVEN_CONNECTIONS

if TYPE_CHECKING:
    from shoal.gateway.services import Services

_ACCEPT_PAUSE_S = 0.1
_BAD_REQUESTS = (HttpProcessingError, web.RequestPayloadError, ConnectionError)


class DashboardServer:
    def __init__(self, services: Services) -> None:
        self._credentials = services.credentials
        self._unproven: dict[int, socket.socket] = {}  # by descriptor, oldest first
        self._tasks: set[asyncio.Task[None]] = set()
        logger = logging.getLogger(__name__)
        logger.addFilter(_is_our_fault)
        self._runner = web.AppRunner(
            build_app(services, self._on_proven),
            access_log=None,
            logger=logger,
            handle_signals=False,
            auto_decompress=False,  # even the body of a refused request would be inflated
        )

    async def start(self, listeners: list[socket.socket]) -> None:
        await self._runner.setup()
        for listener in listeners:
            listener.setblocking(False)
            self._run(self._accept(listener))

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                sock, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # out of descriptors
                await asyncio.sleep(_ACCEPT_PAUSE_S)
                continue
            self._unproven.pop(sock.fileno(), None)  # one that has closed
            if len(self._unproven) >= MAX_UNPROVEN_CONNECTIONS:
                with suppress(OSError):
                    self._unproven.pop(next(iter(self._unproven))).shutdown(socket.SHUT_RDWR)
            self._unproven[sock.fileno()] = sock
            self._run(self._serve(sock))
            await asyncio.sleep(0)  # an accept that need not wait gives no one else a turn

    async def _serve(self, sock: socket.socket) -> None:
        assert self._runner.server is not None
        tls = self._credentials.tls_for(sock, server_side=True)
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                self._runner.server,
                sock,
                ssl=tls,
                ssl_handshake_timeout=HANDSHAKE_TIMEOUT_S if tls else None,
            )
        except OSError:  # its transport closes it
            pass

    def _on_proven(self, request: web.Request) -> None:
        if (sock := request.get_extra_info("socket")) is not None:
            self._unproven.pop(sock.fileno(), None)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Strangers do not get to fill the node's log."""
    return not (record.exc_info and isinstance(record.exc_info[1], _BAD_REQUESTS))
