"""The client port. A connection's first byte tells a lane from gRPC, and strangers are bounded.

Whether a connection must have TLS depends only on the address at which it has arrived.
"""

from __future__ import annotations

import asyncio
import os
import socket
from collections import deque
from contextlib import suppress
from functools import partial

from shoal.client.lane_opening import GREETING
from shoal.gateway.async_sockets import AsyncioWatcher, read_exactly, retrying, until_ready
from shoal.gateway.grpc_sockets import GrpcSockets
from shoal.gateway.heap import return_freed_memory
from shoal.gateway.lanes import Lanes
from shoal.gateway.session.pipe import hang_up
from shoal.gateway.splice import Splicer
from shoal.model.settings import (
    FIRST_BYTE_S,
    HANDSHAKE_TIMEOUT_S,
    MAX_CLIENT_CONNECTIONS,
    MAX_UNPROVEN_CLIENTS,
)
from shoal.wire.accepting import Acceptor, Strangers
from shoal.wire.credentials import Credentials

_LINGER_S = 2.0
_TRIM_AFTER_S = 1.0
_TAKEN_OF_A_CROWD = 32  # in one turn of the loop
_FILES_EACH = 4  # its own, both ends of its way to gRPC, and one to a session

_Visit = asyncio.Task[None]


class ClientPort:
    def __init__(self, credentials: Credentials, lanes: Lanes, splicer: Splicer) -> None:
        self._splicer = splicer
        self._credentials = credentials
        self._lanes = lanes
        self._loop = asyncio.get_running_loop()
        self._most = min(os.sysconf("SC_OPEN_MAX") // _FILES_EACH, MAX_CLIENT_CONNECTIONS)
        self._strangers = Strangers[_Visit](MAX_UNPROVEN_CLIENTS, self._push_out, files_each=8)
        self._sockets: dict[_Visit, socket.socket] = {}
        self._by_grpc_peer: dict[str, _Visit] = {}
        self._trim_due = False

    def serve(self, listeners: list[socket.socket], grpc_sockets: GrpcSockets) -> None:
        for listener in listeners:
            Acceptor(AsyncioWatcher(), listener, partial(self._admit, listener, grpc_sockets))

    def _admit(
        self, listener: socket.socket, grpc_sockets: GrpcSockets, sock: socket.socket
    ) -> None:
        """While strangers are being pushed out, the oldest that wait give way to the newest."""
        waiting = deque([sock])
        with suppress(OSError):
            for _ in range(socket.SOMAXCONN if self._trim_due else 0):
                waiting.append(listener.accept()[0])
                if len(waiting) > _TAKEN_OF_A_CROWD:
                    waiting.popleft().close()
        for each in waiting:
            self._take(grpc_sockets, each)

    def on_proven(self, grpc_peer: str) -> None:
        if (visit := self._by_grpc_peer.get(grpc_peer)) is not None:
            self._strangers.discard(visit)

    def _take(self, grpc_sockets: GrpcSockets, sock: socket.socket) -> None:
        if len(self._sockets) >= self._most:
            sock.close()
            return
        visit = asyncio.create_task(self._serve(sock, grpc_sockets))
        visit.add_done_callback(self._close)  # one that is pushed out may never have begun
        self._sockets[visit] = sock
        self._strangers.add(visit)

    def _close(self, visit: _Visit) -> None:
        self._strangers.discard(visit)
        self._sockets.pop(visit).close()

    def _push_out(self, visit: _Visit) -> None:
        visit.cancel()
        if not self._trim_due:
            self._trim_due = True
            self._loop.call_later(_TRIM_AFTER_S, self._trim)

    def _trim(self) -> None:
        self._trim_due = False
        return_freed_memory()

    async def _serve(self, sock: socket.socket, grpc_sockets: GrpcSockets) -> None:
        visit = asyncio.current_task()
        assert visit is not None
        with suppress(OSError):
            sock.setblocking(False)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            encrypted = self._credentials.encrypts_at(sock.getsockname()[0])
            if await _first_byte(sock) == GREETING[:1]:
                await self._serve_lane(visit, sock, encrypted)
            else:
                await self._serve_grpc(visit, sock, *grpc_sockets.dial(encrypted))
            await _linger(self._sockets[visit])

    async def _serve_grpc(
        self, visit: _Visit, sock: socket.socket, server: socket.socket, peer: str
    ) -> None:
        """gRPC bounds the time of its own strangers."""
        self._by_grpc_peer[peer] = visit
        try:
            await self._splicer.splice(sock, server)
        finally:
            del self._by_grpc_peer[peer]
            server.close()

    async def _serve_lane(self, visit: _Visit, sock: socket.socket, encrypted: bool) -> None:
        deadline = self._loop.call_later(HANDSHAKE_TIMEOUT_S, visit.cancel)

        def on_proven() -> None:
            deadline.cancel()
            self._strangers.discard(visit)

        try:
            if await read_exactly(sock, len(GREETING)) != GREETING:
                return
            if encrypted:
                context = self._credentials.certificates.choosing_by_name()
                sock = context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
                self._sockets[visit] = sock
                await retrying(sock, sock.do_handshake, writes=False)
            await self._lanes.lend(sock, on_proven)
        finally:
            deadline.cancel()


async def _first_byte(sock: socket.socket) -> bytes:
    await until_ready(sock, timeout_s=FIRST_BYTE_S)
    try:
        return sock.recv(1, socket.MSG_PEEK)
    except BlockingIOError:
        return b""


async def _linger(sock: socket.socket) -> None:
    """To close with anything unread is to reset. That drops what has yet to leave, and ends all
    the connections of a `kubectl port-forward`.
    """
    hang_up(sock, socket.SHUT_WR)
    loop = asyncio.get_running_loop()
    until = loop.time() + _LINGER_S
    while (left_s := until - loop.time()) > 0:
        await until_ready(sock, timeout_s=left_s)
        with suppress(BlockingIOError):
            if not socket.socket.recv(sock, 2**16):  # below any TLS
                return
