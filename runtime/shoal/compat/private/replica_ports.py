"""The gRPC port that each replica of Serve's opens for the others, and their channels to it.

It takes pickles, so it listens at the node's address alone, wants the cluster's token with each
call, and speaks TLS unless that address is a loopback one.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import grpc

from shoal.lifecycle import connected
from shoal.model.settings import HANDSHAKE_TIMEOUT_S, IDLE_CONNECTION_S, MAX_CLIENT_CONNECTIONS
from shoal.protocol.channel import Options, Tls, open_aio_channel
from shoal.protocol.ports import add_port
from shoal.protocol.token_check import RequireToken
from shoal.util.lookups import get_node_ip_address
from shoal.wire.credentials import Credentials
from shoal.wire.sockets import format_address
from shoal.wire.tokens import is_strong

_SERVER_OPTIONS = [
    ("grpc.server_handshake_timeout_ms", int(HANDSHAKE_TIMEOUT_S * 1000)),
    ("grpc.max_connection_idle_ms", int(IDLE_CONNECTION_S * 1000)),
    ("grpc.so_reuseport", 0),  # or another process could share the port, and be sent the token
]


def create_grpc_server_with_interceptors(
    *, options: Options = (), asynchronous: bool = False
) -> grpc.aio.Server:
    _check(asynchronous)
    # So that strangers cannot take the descriptors that the replica's own work needs.
    most = min(os.sysconf("SC_OPEN_MAX") // 4, MAX_CLIENT_CONNECTIONS)
    return grpc.aio.server(
        interceptors=[RequireToken(_credentials().tokens)],
        options=[*_SERVER_OPTIONS, ("grpc.max_allowed_incoming_connections", most), *options],
    )


def add_port_to_grpc_server(server: grpc.aio.Server, address: str) -> int:
    """Only the port of `address` counts."""
    port = int(address.rpartition(":")[2])
    return add_port(server, get_node_ip_address(), port, _credentials())


def init_grpc_channel(address: str, options: Options = (), asynchronous: bool = False) -> _Channel:
    _check(asynchronous)
    ip, _, port = address.rpartition(":")  # Serve puts no brackets round an IPv6 address
    return _Channel(ip, int(port), [*options, ("grpc.enable_http_proxy", 0)])


class _Channel:
    """Every handle makes one for every replica, and few use it. So it opens at the first call.

    It opens anew when the token has changed, and with it the replica's certificate.
    """

    def __init__(self, ip: str, port: int, options: Options) -> None:
        self._ip, self._port, self._options = ip, port, options
        self._opened: tuple[str, grpc.aio.Channel] | None = None

    def unary_unary(self, path: str, **codecs: Any) -> Callable[..., Any]:
        return self._method("unary_unary", path, codecs)

    def unary_stream(self, path: str, **codecs: Any) -> Callable[..., Any]:
        return self._method("unary_stream", path, codecs)

    def _method(self, kind: str, path: str, codecs: dict[str, Any]) -> Callable[..., Any]:
        def call(request: object, **options: Any) -> Any:
            return getattr(self._open(), kind)(path, **codecs)(request, **options)

        return call

    def _open(self) -> grpc.aio.Channel:
        credentials = _credentials()
        token = credentials.token
        if self._opened is None or self._opened[0] != token:
            tls = _trusted(credentials) if credentials.encrypts_at(self._ip) else None
            target = format_address(self._ip, self._port)
            self._opened = token, open_aio_channel(target, token, tls, self._options)
        return self._opened[1]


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
