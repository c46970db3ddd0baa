"""The connection between a gateway and a session, on which each frame follows its length.

It has the cluster's handshake, and so is encrypted between machines. The first frame is the
gateway's own: the `Membership` of its node.

On one node a byte follows that, which may bring the descriptor of a client's lane. The session then
reads and writes the lane itself, and closes this connection when it has let go of the lane. The
gateway ends its half to make it let go.
"""

from __future__ import annotations

import socket

from shoal.client.framed_socket import LENGTH
from shoal.model import ids
from shoal.model.ids import NodeId, ProcessId
from shoal.model.settings import CONNECT_TIMEOUT_S, MIB
from shoal.wire.credentials import Credentials
from shoal.wire.messages.sessions import SessionRow
from shoal.wire.sockets import local_name

_SEND_BUFFER_BYTES = 4 * MIB
_PROBE_S = 5
_SILENCE_S = 30


def socket_name(process_id: ProcessId) -> bytes:
    return local_name(process_id, "session")


def dial(row: SessionRow, from_node: NodeId, credentials: Credentials) -> socket.socket:
    """Blocks."""
    if row.node_id != from_node:
        sock = socket.create_connection((ids.ip_of(row.node_id), row.port), CONNECT_TIMEOUT_S)
        return credentials.connect_blocking(sock, b"", row.id)
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.settimeout(CONNECT_TIMEOUT_S)
        sock.connect(socket_name(row.process_id))
    except BaseException:
        sock.close()
        raise
    return credentials.connect_blocking(sock, b"", row.id)


def tune(sock: socket.socket) -> None:
    sock.setblocking(False)
    if sock.family == socket.AF_UNIX:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        return
    # A machine that vanishes closes no connection.
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PROBE_S)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _PROBE_S)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, _SILENCE_S // _PROBE_S)


def send_lane(sock: socket.socket, lane: socket.socket | None) -> None:
    if sock.family == socket.AF_UNIX:
        socket.send_fds(sock, [b"\0"], [] if lane is None else [lane.fileno()])


def receive_lane(sock: socket.socket) -> socket.socket | None:
    """Blocks."""
    if sock.family != socket.AF_UNIX:
        return None
    byte, fds, flags, _ = socket.recv_fds(sock, 1, 1)
    if not byte or flags & socket.MSG_CTRUNC:  # which means that there was no descriptor to spare
        raise ConnectionResetError
    if not fds:
        return None
    lane = socket.socket(fileno=fds[0])
    lane.set_inheritable(False)
    lane.setblocking(False)
    return lane


def read_blocking(sock: socket.socket, most_bytes: int) -> bytearray:
    (size_bytes,) = LENGTH.unpack(_read_exactly(sock, LENGTH.size))
    if size_bytes > most_bytes:
        raise ConnectionError(f"a frame of {size_bytes} bytes is over {most_bytes}")
    return _read_exactly(sock, size_bytes)


def _read_exactly(sock: socket.socket, size_bytes: int) -> bytearray:
    rest = memoryview(data := bytearray(size_bytes))
    while rest:
        if not (count := sock.recv_into(rest)):
            raise ConnectionResetError
        rest = rest[count:]
    return data


def hang_up(sock: socket.socket, how: int) -> None:
    """Below TLS, whose own `shutdown` would leave the rest of what has come undecrypted."""
    try:
        socket.socket.shutdown(sock, how)
    except OSError:
        pass
