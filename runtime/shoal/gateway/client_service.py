"""The Client service. It starts a session for each client, and passes frames on unread.

Sessions listen by themselves, so a gateway that is started again finds them still there.
"""

from __future__ import annotations

import asyncio
import os
import socket
import subprocess
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import grpc
import msgspec

from shoal.client import messages
from shoal.gateway.rpc import Context
from shoal.gateway.session.orders import LENGTH, SESSION_ID_BYTES, SessionOrders, socket_name
from shoal.launch.spawn import python_command
from shoal.model.ids import NodeId
from shoal.model.settings import CONNECT_TIMEOUT_S, MIB
from shoal.model.version import VERSION
from shoal.protocol.client_pb2 import OpenReply, OpenRequest
from shoal.wire.credentials import Credentials

_BUFFER_BYTES = 4 * MIB
_ENDED = (
    "the session has ended, because the client was away for too long, its node was replaced, or "
    "it was killed as that node ran out of memory (the head node's log then says so)"
)


class ClientService:
    def __init__(self, credentials: Credentials, node_id: NodeId) -> None:
        self._credentials = credentials
        self._node_id = node_id
        self._reapers: set[asyncio.Task[int]] = set()

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, Any] = {
            "Open": grpc.unary_unary_rpc_method_handler(self._open, OpenRequest.FromString),
            "Exchange": grpc.stream_stream_rpc_method_handler(self._exchange),
        }
        return grpc.method_handlers_generic_handler("shoal.v1.Client", methods)

    async def _open(self, request: OpenRequest, context: Any) -> bytes:
        if problem := mismatch(request):
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, problem)
        orders = SessionOrders(
            self._credentials.token,
            self._node_id,
            os.urandom(SESSION_ID_BYTES),
            request.job,
            request.grace_seconds,
            request.quiet,
            min(request.newest_protocol, messages.NEWEST_PROTOCOL),
        )
        process = await asyncio.create_subprocess_exec(
            *python_command("shoal.gateway.session.main", "shoal-session"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._reapers.add(reaper := asyncio.create_task(process.wait()))
        reaper.add_done_callback(self._reapers.discard)
        assert process.stdin is not None and process.stdout is not None
        process.stdin.write(msgspec.msgpack.encode(orders))
        process.stdin.close()
        if not (answer := await process.stdout.read()):
            problem = "the session could not be started. The head node's log says why."
            await context.abort(grpc.StatusCode.INTERNAL, problem)
        reply = OpenReply.FromString(answer)
        reply.protocol = orders.protocol
        reply.shoal_version = VERSION
        return reply.SerializeToString()

    async def _exchange(self, frames: AsyncIterator[bytes], context: Context) -> None:
        try:
            named = dict(context.invocation_metadata() or ()).get(messages.SESSION_HEADER, "")
            sock = await asyncio.to_thread(self._dial, bytes.fromhex(str(named)))
        except (ValueError, ConnectionRefusedError):
            await context.abort(grpc.StatusCode.NOT_FOUND, _ENDED)
        except OSError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, f"its session is busy: {error}")
        sock.setblocking(False)
        upward = asyncio.create_task(_pass_up(frames, sock))
        try:
            await _pass_down(sock, context)
        finally:
            upward.cancel()
            upward.add_done_callback(lambda _: sock.close())

    def _dial(self, session_id: bytes) -> socket.socket:
        if len(session_id) != SESSION_ID_BYTES:
            raise ValueError(session_id)
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.settimeout(CONNECT_TIMEOUT_S)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            sock.connect(socket_name(session_id))
            return self._credentials.connect_blocking(sock, b"", session_id)
        except BaseException:
            sock.close()
            raise


async def _pass_up(frames: AsyncIterator[bytes], sock: socket.socket) -> None:
    send = asyncio.get_running_loop().sock_sendall
    with suppress(OSError):
        async for frame in frames:
            await send(sock, LENGTH.pack(len(frame)) + frame)
        sock.shutdown(socket.SHUT_WR)


async def _pass_down(sock: socket.socket, context: Context) -> None:
    receive_into = asyncio.get_running_loop().sock_recv_into

    async def read(size_bytes: int) -> bytearray:
        rest = memoryview(data := bytearray(size_bytes))
        while rest:
            if not (count := await receive_into(sock, rest)):
                raise ConnectionResetError
            rest = rest[count:]
        return data

    with suppress(ConnectionError):
        while True:
            (size_bytes,) = LENGTH.unpack(await read(LENGTH.size))
            await context.write(bytes(await read(size_bytes)))


def mismatch(request: OpenRequest) -> str:
    """Why this client cannot use this cluster, if it cannot."""
    too_old = request.newest_protocol < messages.OLDEST_PROTOCOL
    if too_old or request.oldest_protocol > messages.NEWEST_PROTOCOL:
        return (
            f"it runs Shoal {VERSION}, which speaks client protocols "
            f"{messages.OLDEST_PROTOCOL} to {messages.NEWEST_PROTOCOL}, and this client is Shoal "
            f"{request.shoal_version[:40]}, which speaks {request.oldest_protocol} to "
            f"{request.newest_protocol}. Upgrade the {'client' if too_old else 'cluster'}."
        )
    if request.python != messages.PYTHON:
        return (
            f"its Python is {messages.PYTHON}, and this program's is {request.python[:40]}. "
            "Functions travel as bytecode, which differs between versions. Use the same version "
            "on both sides, or run the program in the cluster with `shoal job submit`."
        )
    return ""
