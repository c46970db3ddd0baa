"""The cluster's token and, optionally, its TLS certificates."""

from __future__ import annotations

import os
import socket
from functools import cached_property
from typing import TYPE_CHECKING

from shoal.model.settings import HANDSHAKE_TIMEOUT_S
from shoal.wire.handshake import ClientHandshake, Handshake, ServerHandshake

if TYPE_CHECKING:
    import ssl

TOKEN_VARIABLE = "SHOAL_TOKEN"
TLS_VARIABLE = "SHOAL_TLS_DIR"


def new_token() -> str:
    return os.urandom(32).hex()


class Credentials:
    def __init__(self, token: str, tls_dir: str | None = None) -> None:
        self.token = token
        self.tls_dir = tls_dir

    @classmethod
    def with_token(cls, token: str) -> Credentials:
        """With TLS if this process's environment asks for it."""
        return cls(token, os.environ.get(TLS_VARIABLE) or None)

    def tls_for(self, sock: socket.socket, server_side: bool) -> ssl.SSLContext | None:
        """Unix sockets never leave the machine, so they stay plain."""
        if self.tls_dir is None or sock.family == socket.AF_UNIX:
            return None
        return self._server_context if server_side else self._client_context

    def accept_blocking(self, sock: socket.socket, own_id: bytes) -> socket.socket:
        """Check a new connection on its own thread. Returns the socket to use from then on."""
        return self._shake(sock, ServerHandshake(self.token, own_id), server_side=True)

    def connect_blocking(self, sock: socket.socket, own_id: bytes, peer: bytes) -> socket.socket:
        return self._shake(sock, ClientHandshake(self.token, own_id, peer), server_side=False)

    def _shake(self, sock: socket.socket, handshake: Handshake, server_side: bool) -> socket.socket:
        timeout_s = sock.gettimeout()
        sock.settimeout(timeout_s or HANDSHAKE_TIMEOUT_S)
        try:
            if context := self.tls_for(sock, server_side):
                sock = context.wrap_socket(sock, server_side=server_side)
            handshake.run(sock)
        except BaseException:
            sock.close()
            raise
        sock.settimeout(timeout_s)
        return sock

    @cached_property
    def _server_context(self) -> ssl.SSLContext:
        return self._context(server_side=True)

    @cached_property
    def _client_context(self) -> ssl.SSLContext:
        return self._context(server_side=False)

    def _context(self, server_side: bool) -> ssl.SSLContext:
        import ssl

        context = ssl.SSLContext(
            ssl.PROTOCOL_TLS_SERVER if server_side else ssl.PROTOCOL_TLS_CLIENT
        )
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False  # pods have addresses that no certificate can foresee
        try:
            context.load_verify_locations(f"{self.tls_dir}/ca.crt")
            if server_side:
                context.load_cert_chain(f"{self.tls_dir}/tls.crt", f"{self.tls_dir}/tls.key")
        except OSError as error:
            raise ValueError(
                f"{TLS_VARIABLE} is {self.tls_dir!r}, which must hold a valid ca.crt, tls.crt and "
                f"tls.key: {error}"
            ) from None
        return context
