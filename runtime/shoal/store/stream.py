"""The connection over which one node pulls objects from another: a large one, or a batch.

    puller -> source    how many; for each, key | size | own node id | whether it insists
    source -> puller    for each: SENDING and the bytes, MISSING, LATER, or ELSEWHERE and a node id
    puller -> source    RECEIVED
    source -> puller    SOUND

A puller insists if it takes no referral: it follows one, or too many have failed it.

`sendfile` returns before its pages are read, so a source keeps its pins until RECEIVED. SOUND says
that it did, and that the bytes passed their checksum if they came from a spill file. A source that
cannot say so hangs up, and the puller throws away what it got.
"""

from __future__ import annotations

import os
import socket
import struct
from functools import cached_property
from typing import TYPE_CHECKING, Any

from shoal.model.settings import MIB

if TYPE_CHECKING:
    from shoal.store.mapping import ArenaMapping

COUNT = struct.Struct(">B")
REQUEST = struct.Struct(">96pQ32p?")
ANSWER = struct.Struct(">c32p")
SENDING, MISSING, LATER, ELSEWHERE = b"S", b"M", b"L", b"E"
RECEIVED, SOUND = b"R", b"K"

TREE_BYTES = MIB  # below this a referral costs more than it saves
BATCH_BYTES = 8 * MIB
BATCH_OBJECTS = 128
STEP_BYTES = MIB
ANSWER_WITHIN_S = 1.0
IDLE_S = 60.0  # after which a source hangs up

_RECORD_BYTES = 16 * 1024  # the most that TLS seals at once
_WAKE_BYTES = 512 * 1024
_BOUNCE_BYTES = 256 * 1024  # it stays in the processor's cache between the read and the cipher


def travels_alone(size_bytes: int, insists: bool) -> bool:
    return insists or size_bytes > BATCH_BYTES


class Stream:
    """Every call blocks, and raises OSError after `timeout_s` without progress."""

    def __init__(self, sock: socket.socket, timeout_s: float) -> None:
        self.sock = sock
        self._plain = type(sock) is socket.socket
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if sock.getsockname()[0] == sock.getpeername()[0]:
            # Within one host there is no network to spare, and BBR's pacing halves the speed.
            try:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
            except OSError:
                pass
        if self._plain:
            # With the kernel keeping time, a whole step is one call without the GIL.
            sock.settimeout(None)
            timeval = struct.pack("ll", int(timeout_s), int(timeout_s % 1 * 1e6))
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeval)
        else:
            sock.settimeout(timeout_s)

    def send(self, data: bytes | memoryview) -> None:
        self.sock.sendall(data)

    def send_file(self, fd: int, offset: int, size_bytes: int) -> None:
        end = offset + size_bytes
        while offset < end:
            if self._plain:
                count = os.sendfile(self.sock.fileno(), fd, offset, end - offset)
            else:
                count = os.preadv(fd, [self._bounce[: end - offset]], offset)
                self.sock.sendall(self._bounce[:count])
            if not count:
                raise EOFError
            offset += count

    def send_mapped(self, arena: ArenaMapping, offset: int, size_bytes: int) -> None:
        if self._plain:
            self.send_file(arena.fd, offset, size_bytes)
        else:  # the cipher reads it where it lies
            self.sock.sendall(arena.view(offset, size_bytes))

    @cached_property
    def _bounce(self) -> memoryview:
        return memoryview(bytearray(_BOUNCE_BYTES))

    def receive(self, size_bytes: int) -> bytes:
        data = bytearray(size_bytes)
        self.receive_into(memoryview(data))
        return bytes(data)

    def receive_into(self, buffer: memoryview) -> None:
        if not self._plain and len(buffer) > _WAKE_BYTES + _RECORD_BYTES:
            # To wake this thread for each packet costs the sender as much as the cipher does.
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, _WAKE_BYTES)
            # TLS may hold a part of a record, for which the kernel must not wait.
            buffer = self._fill(buffer, leave_bytes=_WAKE_BYTES + _RECORD_BYTES)
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        self._fill(buffer, leave_bytes=0)

    def _fill(self, buffer: memoryview, leave_bytes: int) -> memoryview:
        """Until at most so much is left of it, which it returns."""
        sock: Any = self.sock
        while len(buffer) > leave_bytes:
            try:
                if self._plain:
                    count = sock.recv_into(buffer, 0, socket.MSG_WAITALL)
                else:  # once for each record, so by the shortest way
                    count = sock.read(_RECORD_BYTES, buffer)
            except BlockingIOError:
                raise TimeoutError("it stopped answering") from None
            if not count:
                raise ConnectionError("it hung up")
            buffer = buffer[count:]
        return buffer
