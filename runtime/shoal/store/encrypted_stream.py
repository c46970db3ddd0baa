"""A stream between machines. The source sends two keys over TLS, and then both speak in records.

Those keys are TLS's last words, and the source says no more until it is asked. So neither end's
TLS can have read a part of a record.
"""

from __future__ import annotations

import os
import socket
import ssl
from typing import TYPE_CHECKING

from shoal.store.stream import STEP_BYTES, Stream
from shoal.wire.records import HEADER, KEY_BYTES, MOST_PLAIN_BYTES, TAG_BYTES, Records, plain_bytes

if TYPE_CHECKING:
    from shoal.store.filling import Filling
    from shoal.store.mapping import ArenaMapping

_WAKE_BYTES = 2 * MOST_PLAIN_BYTES


class EncryptedStream(Stream):
    lends_pages = False

    def __init__(self, sock: ssl.SSLSocket, timeout_s: float) -> None:
        """Takes over the descriptor of `sock`, whose peer has proved the token."""
        sock.settimeout(timeout_s)
        keys = _share_keys(sock)
        from_source, to_source = Records(keys[:KEY_BYTES]), Records(keys[KEY_BYTES:])
        self._outgoing = from_source if sock.server_side else to_source
        self._incoming = to_source if sock.server_side else from_source
        self._room = self._unread = memoryview(b"")
        bare = socket.socket(fileno=sock.detach())
        try:
            super().__init__(bare, timeout_s)
        except OSError:
            bare.close()
            raise

    def send(self, data: bytes | memoryview) -> None:
        view = memoryview(data)
        for start in range(0, len(view), MOST_PLAIN_BYTES):
            header, body = self._outgoing.encrypt(view[start : start + MOST_PLAIN_BYTES])
            if (count := self.sock.sendmsg([header, body])) < len(header) + len(body):
                self.sock.sendall((header + body)[count:])

    def send_file(self, fd: int, offset: int, size_bytes: int) -> None:
        end = offset + size_bytes
        while offset < end:
            if not (data := os.pread(fd, min(end - offset, MOST_PLAIN_BYTES), offset)):
                raise EOFError
            self.send(data)
            offset += len(data)

    def send_mapped(self, arena: ArenaMapping, offset: int, size_bytes: int) -> None:
        self.send(arena.view(offset, size_bytes))

    def receive_object(self, filling: Filling) -> None:
        """To wake this thread for each packet would cost as much as the cipher does."""
        left_bytes, wake_bytes = filling.slot.size_bytes, 1
        for buffer in filling.buffers(STEP_BYTES):
            left_bytes -= len(buffer)
            # The kernel may wait only for bytes that are sure to come, and a record is read whole.
            wanted_bytes = _WAKE_BYTES if left_bytes >= _WAKE_BYTES + MOST_PLAIN_BYTES else 1
            if wanted_bytes != wake_bytes:
                wake_bytes = wanted_bytes
                self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, wake_bytes)
            self.receive_into(buffer)

    def receive_into(self, buffer: memoryview) -> None:
        while buffer:
            if self._unread:
                count = min(len(buffer), len(self._unread))
                buffer[:count], self._unread = self._unread[:count], self._unread[count:]
            else:
                count = self._receive_record(buffer)
            buffer = buffer[count:]

    def _receive_record(self, buffer: memoryview) -> int:
        """How much it has put there. A record that does not fit is kept as unread."""
        size_bytes = plain_bytes(self._read(HEADER.size))
        body = self._read(size_bytes + TAG_BYTES)
        if size_bytes <= len(buffer):
            self._incoming.decrypt_into(body, buffer[:size_bytes])
            return size_bytes
        self._unread = memoryview(bytearray(size_bytes))
        self._incoming.decrypt_into(body, self._unread)
        return 0

    def _read(self, size_bytes: int) -> memoryview:
        """Good until the next."""
        if len(self._room) < size_bytes:
            self._room = memoryview(bytearray(size_bytes))
        super().receive_into(data := self._room[:size_bytes])
        return data


def _share_keys(sock: ssl.SSLSocket) -> bytes:
    if sock.server_side:
        sock.sendall(keys := os.urandom(2 * KEY_BYTES))
        return keys
    keys = b""
    while len(keys) < 2 * KEY_BYTES:
        if not (part := sock.recv(2 * KEY_BYTES - len(keys))):
            raise ConnectionError("it hung up")
        keys += part
    return keys
