"""How a process proves that it belongs to a cluster, and when it encrypts."""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING

from shoal.model.settings import HANDSHAKE_TIMEOUT_S
from shoal.wire import sockets
from shoal.wire.handshake import ClientHandshake, Handshake, ServerHandshake
from shoal.wire.tokens import (
    ACCEPTED_FILE_VARIABLE,
    STRONG_TOKEN,
    TOKEN_FILE_VARIABLE,
    TOKEN_VARIABLE,
    Tokens,
    is_strong,
)

if TYPE_CHECKING:
    from shoal.wire.certificates import Certificates

TLS_VARIABLE = "SHOAL_TLS_DIR"
ENCRYPTION_VARIABLE = "SHOAL_ENCRYPTION"
TOKEN_VARIABLES = (TOKEN_VARIABLE, TOKEN_FILE_VARIABLE, ACCEPTED_FILE_VARIABLE)

_PATH_VARIABLES = (TOKEN_FILE_VARIABLE, ACCEPTED_FILE_VARIABLE, TLS_VARIABLE)


def has_token(environ: Mapping[str, str]) -> bool:
    return bool(environ.get(TOKEN_VARIABLE) or environ.get(TOKEN_FILE_VARIABLE))


class Credentials:
    def __init__(self, token: str, environ: Mapping[str, str] = {}) -> None:
        """`environ` may name files, of which a token's beats `token`, and turn encryption off."""
        # What another process needs, beside the token, to have the same credentials.
        self.variables = {
            name: os.path.abspath(environ[name]) for name in _PATH_VARIABLES if environ.get(name)
        }
        switch = environ.get(ENCRYPTION_VARIABLE) or "on"
        if switch.lower() not in ("on", "off"):
            raise ValueError(f"{ENCRYPTION_VARIABLE} must be on or off, not {switch!r}.")
        self.encrypts = switch.lower() == "on"
        if not self.encrypts:
            self.variables[ENCRYPTION_VARIABLE] = "off"
        token_file, accepted_file, self.tls_dir = (
            self.variables.get(name, "") for name in _PATH_VARIABLES
        )
        self.hosts: list[str] = []  # for browsers: further names in certificates made from tokens
        self.tokens = Tokens(token, token_file, accepted_file)

    @classmethod
    def with_token(cls, token: str) -> Credentials:
        """The rest is as this process's environment says."""
        return cls(token, os.environ)

    @classmethod
    def from_environment(cls) -> Credentials:
        return cls.with_token(os.environ.get(TOKEN_VARIABLE, ""))

    @property
    def token(self) -> str:
        return self.tokens.current()

    @cached_property
    def certificates(self) -> Certificates:
        from shoal.wire.certificates import Certificates

        return Certificates(self.tokens, self.tls_dir, self.hosts)

    def encrypts_at(self, ip: str) -> bool:
        """Whether those who come to this address from elsewhere must use TLS."""
        return self.encrypts and not sockets.is_loopback(ip)

    def check_serving(self, ip: str) -> None:
        """Raises ValueError unless a server at this address could prove itself."""
        if not self.encrypts_at(ip):
            return
        if self.tls_dir:
            try:
                self.certificates.read_folder()
                if not self.certificates.has_own():
                    raise ValueError("it has no tls.crt and no tls.key")
            except (OSError, ValueError) as error:
                raise ValueError(
                    f"{TLS_VARIABLE} is {self.tls_dir!r}, which must hold a valid ca.crt, tls.crt "
                    f"and tls.key: {error}"
                ) from None
        elif not is_strong(self.token):
            raise ValueError(
                f"The token is too weak for a node that other machines can reach, at {ip}: the "
                f"keys that encrypt its traffic are made from it. Set {TOKEN_VARIABLE} to "
                f"{STRONG_TOKEN}."
            )

    def accept_blocking(self, sock: socket.socket, own_id: bytes) -> tuple[socket.socket, bytes]:
        """Check a new connection on its own thread. Returns the socket to use, and the peer."""
        handshake = ServerHandshake(self, own_id)
        return _shake(sock, handshake), handshake.peer

    def connect_blocking(self, sock: socket.socket, own_id: bytes, peer: bytes) -> socket.socket:
        return _shake(sock, ClientHandshake(self, own_id, peer))


def _shake(sock: socket.socket, handshake: Handshake) -> socket.socket:
    timeout_s = sock.gettimeout()
    try:
        sock.settimeout(timeout_s or HANDSHAKE_TIMEOUT_S)
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answer = handshake.open(partial(sockets.stays_on_machine, sock))
        while True:
            if answer:  # even an empty send fails once the peer has gone
                sock.sendall(answer)
            if (tls := handshake.take_tls()) is not None:
                sock = tls.context.wrap_socket(sock, server_side=tls.server_side)
                answer = tls.first_words
            elif handshake.needed:
                answer = handshake.step(_receive(sock, handshake.needed))
            else:
                break
        handshake.raise_if_refused()
    except BaseException as error:
        sock.close()
        raise handshake.explain(error) from None
    sock.settimeout(timeout_s)
    return sock


def _receive(sock: socket.socket, size_bytes: int) -> bytes:
    data = b""
    while len(data) < size_bytes:
        if not (part := sock.recv(size_bytes - len(data))):
            raise ConnectionError("the peer hung up during the handshake")
        data += part
    return data
