"""TLS over bytes in memory, so that a socket can be non-blocking or send many records at once."""

from __future__ import annotations

import socket
import ssl
from collections.abc import Callable
from typing import Any

_RECORD_BYTES = 16 * 1024
_STEP_BYTES = 256 * 1024


class TlsLayer:
    def __init__(self, context: ssl.SSLContext, server_side: bool) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_side)
        self._read: Callable[[int, memoryview], int] = self._session.read  # type: ignore[assignment]
        self._early: bytes | None = b""  # written before TLS's own handshake was over

    def encrypt(self, plain: bytes) -> bytes:
        """With no input, this returns what TLS itself has to say."""
        if self._early is not None:
            self._early += plain
            try:
                self._session.do_handshake()
            except ssl.SSLWantReadError:
                return self._outgoing.read()
            plain, self._early = self._early, None
        if len(plain) <= _STEP_BYTES:
            if plain:
                self._session.write(plain)
            return self._outgoing.read()
        # In steps, since a buffer of OpenSSL's never shrinks.
        view, parts = memoryview(plain), []
        for start in range(0, len(view), _STEP_BYTES):
            self._session.write(view[start : start + _STEP_BYTES])
            parts.append(self._outgoing.read())
        return b"".join(parts)

    def decrypt(self, cipher: bytes | memoryview, room: memoryview) -> memoryview:
        """Into `room`, where `cipher` may lie, or into more if that is too small."""
        incoming = self._incoming
        incoming.write(cipher)
        if len(room) < len(cipher) + _RECORD_BYTES:  # the start of a record may have come before
            room = memoryview(bytearray(len(cipher) + _RECORD_BYTES))
        size = 0
        try:
            # Asking until TLS raises would double the cost of a small message.
            while incoming.pending and (count := self._read(_RECORD_BYTES, room[size:])):
                size += count
        except ssl.SSLWantReadError:
            pass
        return room[:size]


class BulkSender(socket.socket):
    """The server's end of a blocking TLS connection, with what a transfer needs of `SSLSocket`.

    That one writes each record of 16 KiB by itself, and so makes four times the packets.
    """

    def __init__(self, sock: socket.socket, context: ssl.SSLContext) -> None:
        timeout_s = sock.gettimeout()
        super().__init__(fileno=sock.detach())
        self.settimeout(timeout_s)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_side=True)

    def sendall(self, data: Any, flags: int = 0, /) -> None:
        """Only after something has been read, which completes TLS's own handshake."""
        view = memoryview(data)
        for start in range(0, len(view), _STEP_BYTES):
            self._session.write(view[start : start + _STEP_BYTES])
            super().sendall(self._outgoing.read())

    def recv(self, size_bytes: int, flags: int = 0, /) -> bytes:
        while True:
            try:
                return self._session.read(size_bytes)
            except ssl.SSLWantReadError:
                if self._outgoing.pending:
                    super().sendall(self._outgoing.read())
            if not (cipher := super().recv(_RECORD_BYTES)):
                return b""
            self._incoming.write(cipher)

    def read(self, size_bytes: int, buffer: memoryview) -> int:
        data = self.recv(min(size_bytes, len(buffer)))
        buffer[: len(data)] = data
        return len(data)
