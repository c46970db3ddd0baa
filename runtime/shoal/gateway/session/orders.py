"""What the gateway and a session agree on."""

from __future__ import annotations

import struct

import msgspec

from shoal.wire.sockets import local_name

SESSION_ID_BYTES = 16
LENGTH = struct.Struct(">I")  # ahead of each frame on a session's socket


class SessionOrders(msgspec.Struct):
    token: str
    node_id: bytes
    session_id: bytes
    job: bytes
    grace_s: float
    quiet: bool
    protocol: int


def socket_name(session_id: bytes) -> bytes:
    return local_name(session_id, "session")
