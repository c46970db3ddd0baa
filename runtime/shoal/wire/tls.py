"""TLS over bytes in memory, so that a connection's socket can stay non-blocking."""

from __future__ import annotations

import ssl

_RECORD_BYTES = 16 * 1024


class TlsLayer:
    def __init__(self, context: ssl.SSLContext, server_side: bool) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_side)
        self._early = b""  # written before TLS's own handshake was over

    def encrypt(self, plain: bytes) -> bytes:
        """With no input, this returns what TLS itself has to say."""
        self._early += plain
        try:
            self._session.do_handshake()
            if self._early:
                self._session.write(self._early)
                self._early = b""
        except ssl.SSLWantReadError:
            pass
        return self._outgoing.read()

    def decrypt(self, cipher: bytes | memoryview) -> bytes:
        self._incoming.write(cipher)
        parts = []
        try:
            while part := self._session.read(_RECORD_BYTES):
                parts.append(part)
        except ssl.SSLWantReadError:
            pass
        return b"".join(parts)
