"""The connection over which one node pulls objects from another: a large one, or a batch.

    puller -> source    how many; for each, key | size | own node id | whether it insists
    source -> puller    for each: SENDING and the bytes, MISSING, LATER, or ELSEWHERE and a node id
    puller -> source    RECEIVED, unless the stream is encrypted
    source -> puller    SOUND

A puller insists if it takes no referral: it follows one, or too many have failed it.

`sendfile` returns before its pages are read, so a source that uses it keeps its pins until
RECEIVED. SOUND says that it kept them for long enough, and that the bytes passed their checksum if
they came from a spill file. A source that cannot say so hangs up, and the puller throws away what
it got.
"""

from __future__ import annotations

import os
import socket
import struct
from typing import TYPE_CHECKING

from shoal.model.settings import MIB

if TYPE_CHECKING:
    from shoal.store.filling import Filling
    from shoal.store.mapping import ArenaMapping

COUNT = struct.Struct(">B")
REQUEST = struct.Struct(">96pQ32p?")
ANSWER = struct.Struct(">c32p")
SENDING, MISSING, LATER, ELSEWHERE = b"S", b"M", b"L", b"E"
RECEIVED, SOUND = b"R", b"K"

TREE_BYTES = MIB  # smaller objects keep to their batches, as a referral travels alone
BATCH_BYTES = 8 * MIB
BATCH_OBJECTS = 128
STEP_BYTES = MIB
ANSWER_WITHIN_S = 1.0
IDLE_S = 60.0  # after which a source hangs up


def travels_alone(size_bytes: int, insists: bool) -> bool:
    return insists or size_bytes > BATCH_BYTES


class Stream:
    """In plain text. Every call blocks, and raises OSError after `timeout_s` without progress."""

    lends_pages = True  # to the kernel, which reads them after a send has returned

    def __init__(self, sock: socket.socket, timeout_s: float) -> None:
        self.sock = sock
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if sock.getsockname()[0] == sock.getpeername()[0]:
            # Within one host there is no network to spare, and BBR's pacing halves the speed.
            try:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
            except OSError:
                pass
        # With the kernel keeping time, a whole step is one call without the GIL.
        sock.settimeout(None)
        timeval = struct.pack("ll", int(timeout_s), int(timeout_s % 1 * 1e6))
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeval)

    def send(self, data: bytes | memoryview) -> None:
        self.sock.sendall(data)

    def send_file(self, fd: int, offset: int, size_bytes: int) -> None:
        end = offset + size_bytes
        while offset < end:
            if not (count := os.sendfile(self.sock.fileno(), fd, offset, end - offset)):
                raise EOFError
            offset += count

    def send_mapped(self, arena: ArenaMapping, offset: int, size_bytes: int) -> None:
        self.send_file(arena.fd, offset, size_bytes)

    def receive(self, size_bytes: int) -> bytes:
        data = bytearray(size_bytes)
        self.receive_into(memoryview(data))
        return bytes(data)

    def receive_object(self, filling: Filling) -> None:
        for buffer in filling.buffers(STEP_BYTES):
            self.receive_into(buffer)

    def receive_into(self, buffer: memoryview) -> None:
        while buffer:
            try:
                count = self.sock.recv_into(buffer, 0, socket.MSG_WAITALL)
            except BlockingIOError:
                raise TimeoutError("it stopped answering") from None
            if not count:
                raise ConnectionError("it hung up")
            buffer = buffer[count:]
