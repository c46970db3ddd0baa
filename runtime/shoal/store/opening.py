"""Makes the stream that fits a connection."""

from __future__ import annotations

import socket
from typing import TYPE_CHECKING, cast

from shoal.store.stream import Stream

if TYPE_CHECKING:
    import ssl


def open_stream(sock: socket.socket, timeout_s: float) -> Stream:
    """After the handshake. From then on, the socket to close is the stream's."""
    if type(sock) is socket.socket:
        return Stream(sock, timeout_s)
    from shoal.store.encrypted_stream import EncryptedStream  # a lone node loads no cipher

    return EncryptedStream(cast("ssl.SSLSocket", sock), timeout_s)
