"""A gRPC server's addresses: plain on loopback, and TLS elsewhere."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import grpc

from shoal.wire import sockets
from shoal.wire.credentials import TLS_VARIABLE, Credentials

if TYPE_CHECKING:
    from shoal.wire.certificates import Bundle, Certificates


def add_port(server: grpc.aio.Server, ip: str, port: int, credentials: Credentials) -> int:
    """Returns the port, which gRPC chooses if it is 0."""
    address, encrypted = sockets.format_address(ip, port), credentials.encrypts_at(ip)
    try:
        if encrypted:
            return server.add_secure_port(address, following(credentials.certificates))
        else:
            return server.add_insecure_port(address)
    except RuntimeError:
        own = encrypted and credentials.tls_dir
        also = f", or gRPC cannot use the key in {TLS_VARIABLE}" if own else ""
        raise OSError(f"it cannot listen on {address}: the port is taken{also}.") from None


def following(certificates: Certificates) -> grpc.ServerCredentials:
    """gRPC asks for news at each connection, and picks a certificate by the name asked for."""
    shown = certificates.all()

    def news() -> Any:
        nonlocal shown
        if (now := certificates.all()) == shown or not now:
            return None
        return _configuration(shown := now)

    return grpc.dynamic_ssl_server_credentials(_configuration(shown), news)


def _configuration(bundles: list[Bundle]) -> Any:
    pairs = [(bundle.key_pem, bundle.certificate_pem) for bundle in bundles]
    return grpc.ssl_server_certificate_configuration(pairs)
