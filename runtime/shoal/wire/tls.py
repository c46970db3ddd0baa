"""TLS over bytes in memory, so that a socket can be non-blocking."""

from __future__ import annotations

import ssl
from collections.abc import Callable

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
