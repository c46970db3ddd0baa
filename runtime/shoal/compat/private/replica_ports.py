"""The gRPC port that each replica of Serve's opens for the others, and their channels to it.

It takes pickles, so it is guarded as the gateway's is: it listens at the node's address alone,
wants the cluster's token with each call, and speaks TLS unless that address is a loopback one.
"""

from __future__ import annotations

import os

import grpc

from shoal.lifecycle import connected
from shoal.model.settings import HANDSHAKE_TIMEOUT_S
from shoal.protocol.channel import Options, Tls, open_aio_channel
from shoal.protocol.ports import add_port
from shoal.protocol.token_check import RequireToken
from shoal.util.lookups import get_node_ip_address
from shoal.wire.credentials import Credentials
from shoal.wire.sockets import format_address
from shoal.wire.tokens import is_strong

_SERVER_OPTIONS = [
    ("grpc.server_handshake_timeout_ms", int(HANDSHAKE_TIMEOUT_S * 1000)),
    ("grpc.so_reuseport", 0),  # or another process could share the port, and be sent the token
]


def create_grpc_server_with_interceptors(
    *, options: Options = (), asynchronous: bool = False
) -> grpc.aio.Server:
    _check(asynchronous)
    return grpc.aio.server(
        interceptors=[RequireToken(_credentials().tokens)], options=[*_SERVER_OPTIONS, *options]
    )


def add_port_to_grpc_server(server: grpc.aio.Server, address: str) -> int:
    """Only the port of `address` counts."""
    port = int(address.rpartition(":")[2])
    return add_port(server, get_node_ip_address(), port, _credentials())


def init_grpc_channel(
    address: str, options: Options = (), asynchronous: bool = False
) -> grpc.aio.Channel:
    _check(asynchronous)
    credentials = _credentials()
    ip, _, port = address.rpartition(":")  # Serve puts no brackets round an IPv6 address
    tls = _trusted(credentials) if credentials.encrypts_at(ip) else None
    direct = "grpc.enable_http_proxy", 0
    return open_aio_channel(
        format_address(ip, int(port)), credentials.tokens.current, tls, [*options, direct]
    )


def _trusted(credentials: Credentials) -> Tls:
    if not is_strong(token := credentials.token):
        return Tls.from_folder(credentials.tls_dir, os.environ.get("SHOAL_TLS_SERVER_NAME"))
    bundle = credentials.certificates.of_token(token)
    return Tls(bundle.ca_pem, bundle.name)


def _credentials() -> Credentials:
    if (access := connected().node_access) is None:
        raise RuntimeError(
            "A client is outside the cluster, so it cannot call replicas over gRPC. Leave the "
            "handle's `_by_reference` at True."
        )
    return access.credentials


def _check(asynchronous: bool) -> None:
    if not asynchronous:
        raise NotImplementedError("Shoal has only the asyncio ports and channels that Serve uses.")
