"""The dashboard's port. Anyone may connect, so what strangers can take is bounded."""

from __future__ import annotations

import asyncio
import logging
import socket
import ssl
import traceback
from collections.abc import Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from shoal.gateway.async_sockets import AsyncioWatcher, until_ready
from shoal.model.settings import HANDSHAKE_TIMEOUT_S, MAX_UNPROVEN_CLIENTS, MAX_UNPROVEN_CONNECTIONS
from shoal.wire.accepting import Acceptor, Strangers, shut_down
from shoal.wire.credentials import Credentials

OnProven = Callable[[web.Request], object]

_TLS_HANDSHAKE = b"\x16"  # its first byte, with which no HTTP request starts
_BAD_REQUESTS = (HttpProcessingError, web.RequestPayloadError, ConnectionError)


class DashboardServer:
    def __init__(
        self, credentials: Credentials, build_app: Callable[[OnProven], web.Application]
    ) -> None:
        self._credentials = credentials
        # By descriptor, so that a connection which has closed is replaced by a later one.
        self._sockets: dict[int, socket.socket] = {}
        self._strangers = Strangers[int](MAX_UNPROVEN_CONNECTIONS, self._push_out)
        # Fewer of these, since asyncio gives each a buffer of 256 KiB.
        self._tls_strangers = Strangers[int](MAX_UNPROVEN_CLIENTS, self._push_out)
        self._tasks: set[asyncio.Task[None]] = set()
        logger = logging.getLogger(__name__)
        logger.addFilter(_is_our_fault)
        self._runner = web.AppRunner(
            build_app(self._on_proven),
            access_log=None,
            logger=logger,
            handle_signals=False,
            auto_decompress=False,  # even the body of a refused request would be inflated
        )

    async def start(self, listeners: list[socket.socket]) -> None:
        await self._runner.setup()
        for listener in listeners:
            Acceptor(AsyncioWatcher(), listener, self._take)

    def _take(self, sock: socket.socket) -> None:
        self._sockets[sock.fileno()] = sock
        self._strangers.add(sock.fileno())
        self._tls_strangers.discard(sock.fileno())
        self._tasks.add(task := asyncio.create_task(self._serve(sock)))
        task.add_done_callback(self._tasks.discard)

    def _push_out(self, fd: int) -> None:
        shut_down(self._sockets[fd])

    async def _serve(self, sock: socket.socket) -> None:
        assert self._runner.server is not None
        try:
            tls = await self._tls_if_asked(sock)
        except OSError:
            sock.close()
            return
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                self._runner.server,
                sock,
                ssl=tls,
                ssl_handshake_timeout=HANDSHAKE_TIMEOUT_S if tls else None,
            )
        except OSError as error:  # its transport closes it
            # Or a cycle through these frames would keep its buffers until the collector runs.
            traceback.clear_frames(error.__traceback__)

    async def _tls_if_asked(self, sock: socket.socket) -> ssl.SSLContext | None:
        """Plain HTTP is let in for probes, for this machine, and to tell others what to do."""
        if not self._credentials.encrypts:
            return None
        await until_ready(sock)
        if sock.recv(1, socket.MSG_PEEK) != _TLS_HANDSHAKE:
            return None
        self._tls_strangers.add(sock.fileno())
        return self._credentials.certificates.choosing_by_name()

    def _on_proven(self, request: web.Request) -> None:
        if (sock := request.get_extra_info("socket")) is not None:
            self._strangers.discard(sock.fileno())
            self._tls_strangers.discard(sock.fileno())


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Strangers do not get to fill the node's log."""
    return not (record.exc_info and isinstance(record.exc_info[1], _BAD_REQUESTS))
