"""Finding a gateway and its token, and saying why it cannot be used."""

from __future__ import annotations

import os
import re
import sys

import grpc

from shoal.client.sequencing import GRPC_OPTIONS
from shoal.model.errors import AuthenticationError
from shoal.model.settings import CONNECT_TIMEOUT_S, DEFAULT_CLIENT_PORT
from shoal.protocol.channel import Tls, open_aio_channel, open_channel
from shoal.wire import sockets
from shoal.wire.credentials import TLS_VARIABLE, TOKEN_VARIABLE

LOOPBACK_NAMES = ("localhost", sockets.LOOPBACK, "::1")
_OPTIONS = {
    # gRPC's name for how long one attempt to connect may take.
    "grpc.min_reconnect_backoff_ms": int(CONNECT_TIMEOUT_S * 1000),
    # Finds a connection that died without a word, in time to resume within the grace period.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 10_000,
    "grpc.http2.ping_timeout_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.enable_retries": 0,
    **GRPC_OPTIONS,
}


def local_token(host: str, port: int) -> str:
    """The token of a cluster on this machine whose gateway has this address. No other gets it."""
    if sys.platform != "linux":
        return ""
    from shoal.launch.registry import running_nodes

    for node in running_nodes():
        for address in filter(None, (node.client_address, node.dashboard_url)):
            own_host, own_port = sockets.parse_address(address, 0)
            if port == own_port and host in (own_host, "localhost", sockets.LOOPBACK):
                return node.token
    return ""


class Endpoint:
    def __init__(self, address: str) -> None:
        """`address` is HOST or HOST:PORT, after any scheme."""
        target = address.partition("://")[2] if "://" in address else address
        self.host, port = sockets.parse_address(target.removesuffix("/"), DEFAULT_CLIENT_PORT)
        self.target = sockets.format_address(self.host, port)
        self._token = os.environ.get(TOKEN_VARIABLE) or local_token(self.host, port)
        self._tls = Tls.from_environment()
        proxied = int(self.host not in LOOPBACK_NAMES)
        self._options = [*_OPTIONS.items(), ("grpc.enable_http_proxy", proxied)]

    def open_channel(self) -> grpc.Channel:
        return open_channel(f"dns:///{self.target}", self._token, self._tls, self._options)

    def open_aio_channel(self) -> grpc.aio.Channel:
        return open_aio_channel(f"dns:///{self.target}", self._token, self._tls, self._options)

    def explain(self, error: grpc.RpcError) -> ConnectionError:
        where, code, details = self.target, error.code(), error.details() or ""
        if code == grpc.StatusCode.UNAUTHENTICATED:
            problem = "refused the token" if self._token else "needs a token"
            return AuthenticationError(
                f"The Shoal cluster at {where} {problem}. Set {TOKEN_VARIABLE} to the cluster's "
                "token: `shoal token` prints it on the head, and `shoal connect` finds it on "
                "Kubernetes."
            )
        if code == grpc.StatusCode.UNIMPLEMENTED:
            return ConnectionError(f"What listens at {where} is not a Shoal cluster's gateway.")
        if code not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            return ConnectionError(f"The Shoal cluster at {where} cannot be used: {details}")
        reason = details.rpartition("last error: ")[2].rstrip(".")
        reason = re.sub(r"^[A-Z_]+: ipv[46]:\S+ ", "", reason)  # gRPC's name for the same address
        tls = "uses TLS" if self._tls else f"does not use TLS (if it does, set {TLS_VARIABLE})"
        return ConnectionError(
            f"Cannot reach a Shoal cluster at {where}: {reason}. Check that it is running, that "
            f"this is its client port, usually {DEFAULT_CLIENT_PORT}, and that it {tls}."
        )
