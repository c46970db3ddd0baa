"""The Client service. It has the head start a session for each client, and passes frames on unread.

They travel on the client's stream, or on a lane beside it (`client/lane_opening.py`). It keeps
nothing, so any gateway can take a client up again, also that of a new head.
"""

from __future__ import annotations

import asyncio
import math
import socket
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import grpc
from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from shoal.client import messages
from shoal.client.lane_opening import LANE_HEADER
from shoal.gateway.head_access import HeadAccess
from shoal.gateway.lanes import Lanes
from shoal.gateway.rpc import Context
from shoal.gateway.session.pipe import hang_up
from shoal.gateway.session_routes import Route, SessionEndedError, SessionRoutes
from shoal.gateway.splice import Splicer
from shoal.model.settings import MAX_NAME_CHARS
from shoal.model.specs import JobSpec
from shoal.model.version import VERSION
from shoal.protocol.client_pb2 import OpenReply, OpenRequest
from shoal.wire.credentials import Credentials
from shoal.wire.messages.processes import Membership
from shoal.wire.messages.sessions import OpenSession, SessionRow, SessionTerms

_OPEN_S = 40.0  # less than a client waits
_OPEN_PAUSE_S = 0.1
_LONGEST_DETAIL_CHARS = 1000  # it travels in a header, whose size is limited


class ClientService:
    def __init__(
        self,
        credentials: Credentials,
        head: HeadAccess,
        membership: Membership,
        lanes: Lanes,
        splicer: Splicer,
    ) -> None:
        self._lanes = lanes
        self._splicer = splicer
        self._head = head
        self._membership = membership
        self._routes = SessionRoutes(credentials, head, membership)

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, Any] = {
            "Open": grpc.unary_unary_rpc_method_handler(self._open, OpenRequest.FromString),
            "Exchange": grpc.stream_stream_rpc_method_handler(self._exchange),
        }
        return grpc.method_handlers_generic_handler("shoal.v1.Client", methods)

    async def _open(self, request: OpenRequest, context: Context) -> bytes:
        if problem := mismatch(request):
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, problem)
        try:
            terms = _terms_of(request)
        except (ValueError, DecodeError) as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, _detail(error))
        try:
            row = await self._start(terms)
        except (ValueError, ConnectionError) as error:
            await context.abort(grpc.StatusCode.INTERNAL, _detail(error))
        return OpenReply(
            protocol=terms.protocol,
            shoal_version=VERSION,
            session_id=row.id,
            process_id=row.job_id,
            membership=msgpack.encode(self._membership),
            outlives_head=row.node_id != self._membership.node.id,
        ).SerializeToString()

    async def _start(self, terms: SessionTerms) -> SessionRow:
        """The head's process may be restarting."""
        give_up_at = time.monotonic() + _OPEN_S
        while True:
            try:
                row: SessionRow = await self._head.request(OpenSession(terms), SessionRow)
                return row
            except ConnectionError:
                if time.monotonic() > give_up_at:
                    raise
            await asyncio.sleep(_OPEN_PAUSE_S)

    async def _exchange(self, frames: AsyncIterator[bytes], context: Context) -> None:
        metadata = dict(context.invocation_metadata() or ())
        try:
            session_id = bytes.fromhex(str(metadata.get(messages.SESSION_HEADER, "")))
        except ValueError:
            await context.abort(grpc.StatusCode.NOT_FOUND, "that is not the id of a session")
        try:
            async with self._routes.to(session_id) as route:
                if LANE_HEADER not in metadata:
                    await _pass_frames(b"", frames, route, context)
                elif (first := await self._offer_lane(frames, route, context)) is not None:
                    await _pass_frames(first, frames, route, context)
        except SessionEndedError as why:
            await context.abort(grpc.StatusCode.NOT_FOUND, _detail(f"the session has ended. {why}"))
        except OSError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, _detail(error))

    async def _offer_lane(
        self, frames: AsyncIterator[bytes], route: Route, context: Context
    ) -> bytes | None:
        """Returns the first frame of a client that stays on its stream, or None at the end."""
        with self._lanes.offer() as offer:
            await context.send_initial_metadata([(LANE_HEADER, offer.ticket.hex())])
            if (first := await anext(frames, None)) is None and (lane := offer.sock) is not None:
                if route.can_lend(lane):
                    await route.lend(lane)
                else:
                    await route.greet()
                    await self._splicer.splice(lane, route.sock)
            return first


async def _pass_frames(
    first: bytes, frames: AsyncIterator[bytes], route: Route, context: Context
) -> None:
    await route.greet()
    upward = asyncio.create_task(_pass_up(first, frames, route))
    try:
        with suppress(OSError):
            while True:
                await context.write(await route.read())
    finally:
        upward.cancel()
        await asyncio.wait([upward])  # before its socket is closed


async def _pass_up(first: bytes, frames: AsyncIterator[bytes], route: Route) -> None:
    with suppress(OSError):
        if first:
            await route.write(first)
        async for frame in frames:
            await route.write(frame)
        hang_up(route.sock, socket.SHUT_WR)


def _terms_of(request: OpenRequest) -> SessionTerms:
    if not 0 <= request.grace_seconds < math.inf:
        raise ValueError(f"a grace period of {request.grace_seconds} s is not possible.")
    if len(request.name) > MAX_NAME_CHARS:
        raise ValueError(f"a client's name can have at most {MAX_NAME_CHARS} characters.")
    job = replace(msgpack.decode(request.job, type=JobSpec), id=b"")
    protocol = min(request.newest_protocol, messages.NEWEST_PROTOCOL)
    return SessionTerms(job, request.grace_seconds, request.quiet, protocol, request.name)


def _detail(problem: object) -> str:
    return str(problem)[:_LONGEST_DETAIL_CHARS]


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
