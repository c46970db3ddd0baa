"""The gateway's ways to sessions, which the head says where to find."""

from __future__ import annotations

import asyncio
import socket
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from msgspec import msgpack

from shoal.client.framed_socket import LENGTH
from shoal.gateway.async_sockets import read_exactly, until_ready, write_all
from shoal.gateway.head_access import HeadAccess
from shoal.gateway.session import pipe
from shoal.wire.credentials import Credentials
from shoal.wire.messages.processes import Membership
from shoal.wire.messages.sessions import ListSessions, SessionRow

_REACH_S = 10.0
_FIRST_PAUSE_S = 0.005
_LONGEST_PAUSE_S = 0.25
_WATCH_S = 1.0
_UNKNOWN = "That was long ago, or else the head has come back without its journal."


class SessionEndedError(Exception):
    pass


class Route:
    """It begins with `greet` or `lend`."""

    def __init__(self, sock: socket.socket, row: SessionRow, greeting: bytes) -> None:
        self.sock = sock
        self.row = row
        self._greeting = greeting

    async def greet(self, lane: socket.socket | None = None) -> None:
        await self.write(self._greeting)
        pipe.send_lane(self.sock, lane)

    def can_lend(self, lane: socket.socket) -> bool:
        return self.sock.family == socket.AF_UNIX and not isinstance(lane, ssl.SSLSocket)

    async def lend(self, lane: socket.socket) -> None:
        """Even if cancelled, it ends only when the session has let go, so one of them reads."""
        try:
            await self.greet(lane)
            await until_ready(self.sock)
        finally:
            pipe.hang_up(self.sock, socket.SHUT_WR)
            await until_ready(self.sock)

    async def write(self, frame: bytes) -> None:
        await write_all(self.sock, LENGTH.pack(len(frame)) + frame)

    async def read(self) -> bytes:
        (size_bytes,) = LENGTH.unpack(await read_exactly(self.sock, LENGTH.size))
        return await read_exactly(self.sock, size_bytes)


class SessionRoutes:
    def __init__(self, credentials: Credentials, head: HeadAccess, membership: Membership) -> None:
        self._credentials = credentials
        self._head = head
        self._node_id = membership.node.id
        self._greeting = msgpack.encode(membership)
        self._open: set[Route] = set()
        self._watcher: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def to(self, session_id: bytes) -> AsyncIterator[Route]:
        """Raises SessionEndedError, or OSError if it may be reached later."""
        route = await self._reach(session_id)
        self._open.add(route)
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        try:
            pipe.tune(route.sock)
            yield route
        finally:
            self._open.remove(route)
            route.sock.close()

    async def _reach(self, session_id: bytes) -> Route:
        """It may be on its way to another node, or have died before the head could hear of it."""
        give_up_at, pause_s = time.monotonic() + _REACH_S, _FIRST_PAUSE_S
        while True:
            rows = await self._head.request(ListSessions([session_id]), list[SessionRow])
            if not rows or rows[0].ended:
                raise SessionEndedError(rows[0].ended if rows else _UNKNOWN)
            try:
                sock = await asyncio.to_thread(pipe.dial, rows[0], self._node_id, self._credentials)
                return Route(sock, rows[0], self._greeting)
            except OSError as error:
                if time.monotonic() > give_up_at:
                    where = f"its session on node {rows[0].node_id.hex()}"
                    raise ConnectionError(f"{where} cannot be reached: {error}") from None
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    async def _watch(self) -> None:
        """A session that is lost with a frozen or vanished node closes no connection."""
        suspects: set[Route] = set()  # one that has just ended is still saying so
        while self._open:
            await asyncio.sleep(_WATCH_S)
            if routes := [each for each in self._open if each.row.node_id != self._node_id]:
                with suppress(ConnectionError):
                    stale = await self._stale(routes)
                    for route in stale & suspects & self._open:
                        pipe.hang_up(route.sock, socket.SHUT_RDWR)
                    suspects = stale

    async def _stale(self, routes: list[Route]) -> set[Route]:
        question = ListSessions([route.row.id for route in routes])
        rows: list[SessionRow] = await self._head.request(question, list[SessionRow])
        living = {row.process_id for row in rows if not row.ended}
        return {route for route in routes if route.row.process_id not in living}
