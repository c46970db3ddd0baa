"""Where a session takes gateways' connections."""

from __future__ import annotations

import socket
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec import DecodeError, msgpack

from shoal.gateway.session import pipe
from shoal.model.ids import ip_of
from shoal.model.settings import HANDSHAKE_TIMEOUT_S, MAX_UNPROVEN_THREADS, MIB
from shoal.wire import sockets
from shoal.wire.accepting import Acceptor
from shoal.wire.loop import Loop
from shoal.wire.messages.processes import Membership
from shoal.wire.visits import Breaker, Visits


class Arrival(NamedTuple):
    gateway: Membership
    sock: socket.socket
    lane: socket.socket | None  # the client's own connection, which frames then take

    def close(self) -> None:
        if self.lane is not None:
            self.lane.close()
        self.sock.close()


class Door:
    def __init__(self, loop: Loop, session_id: bytes, admit: Callable[[Arrival], object]) -> None:
        """`admit` runs on the loop, and owns the sockets."""
        self._loop = loop
        self._session_id = session_id
        self._admit = admit
        self._visits = Visits("shoal-gateway-peer", self._greet, MAX_UNPROVEN_THREADS)
        tcp = sockets.listen_tcp(ip_of(loop.own_id))
        self.port: int = tcp.getsockname()[1]
        listeners = tcp, sockets.listen_local(pipe.socket_name(loop.own_id))
        self._acceptors = [Acceptor(loop, each, self._visits.start) for each in listeners]

    def close(self) -> None:
        while self._acceptors:
            self._acceptors.pop().close()

    def _greet(self, sock: socket.socket, breaker: Breaker) -> None:
        try:
            sock.settimeout(HANDSHAKE_TIMEOUT_S)
            sock, _ = self._loop.credentials.accept_blocking(sock, self._session_id)
            self._visits.on_proven(breaker)
            gateway = msgpack.decode(pipe.read_blocking(sock, MIB), type=Membership)
            lane = pipe.receive_lane(sock)
            pipe.tune(sock)
        except (OSError, DecodeError):
            sock.close()
        else:
            self._loop.call_from_thread(partial(self._admit, Arrival(gateway, sock, lane)))
