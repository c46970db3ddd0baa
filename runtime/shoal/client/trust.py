"""What a client of a gateway presents, and by what it knows the gateway, over gRPC or HTTP."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Iterator
from typing import Literal

from shoal.model.errors import AuthenticationError
from shoal.protocol.channel import Tls
from shoal.wire import sockets
from shoal.wire.credentials import ENCRYPTION_VARIABLE, TLS_VARIABLE, Credentials, has_token
from shoal.wire.tokens import STRONG_TOKEN, TOKEN_VARIABLE, is_strong, new_token

# Whose authority vouches for the gateway: SHOAL_TLS_DIR's, or the token's.
Voucher = Literal["folder", "token"]

NOT_ENCRYPTING = (
    f"It does not speak TLS. If the cluster runs with {ENCRYPTION_VARIABLE}=off, set that here too"
)


class Trust:
    def __init__(self, host: str, port: int) -> None:
        self._where = sockets.format_address(host, port)
        self._credentials = _find_credentials(host, port)
        self.encrypts = self._credentials.encrypts
        self.vouchers: list[Voucher] = ["token"]
        if os.environ.get(TLS_VARIABLE):
            self.vouchers.insert(0, "folder")
        self._server_name = os.environ.get("SHOAL_TLS_SERVER_NAME") or None
        self._folder = os.path.abspath(os.environ.get(TLS_VARIABLE, ""))
        # With no token to go by, an attempt still tells a gateway from a dead address.
        self._stand_in = new_token()

    @property
    def token(self) -> str:
        return self._credentials.token

    def tls(self, voucher: Voucher, token: str) -> Tls:
        if voucher == "folder":
            return Tls.from_folder(self._folder, self._server_name)
        own = self._credentials.certificates.of_token(token if is_strong(token) else self._stand_in)
        return Tls(own.ca_pem, own.name)

    def refused(self) -> AuthenticationError:
        problem = "refused the token" if self.token else "needs a token"
        return AuthenticationError(f"The Shoal cluster at {self._where} {problem}. {_SET_TOKEN}")

    def unproved(self) -> AuthenticationError:
        """For a server whose certificate no voucher stands for."""
        if not self.token:
            return self.refused()
        text = (
            f"The server at {self._where} could not prove that it holds this token, so nothing was "
            f"sent. Either the token is wrong, or that is not the cluster. {_SET_TOKEN}"
        )
        if "folder" in self.vouchers:
            text += (
                f" Nor does the ca.crt in {TLS_VARIABLE} vouch for it under this name, which "
                "SHOAL_TLS_SERVER_NAME can change."
            )
        elif not is_strong(self.token):
            text += (
                f" Only a token of {STRONG_TOKEN}, can prove a server. If the cluster has its own "
                f"certificates, set {TLS_VARIABLE} to a folder with their ca.crt."
            )
        return AuthenticationError(text)


_SET_TOKEN = (
    f"Set {TOKEN_VARIABLE} to the cluster's token: `shoal token` prints it on the head, and "
    "`shoal connect` finds it on Kubernetes."
)


def loopback_ips(host: str) -> list[str]:
    """Its addresses if all are loopback ones. Plain text goes to these and never to the name,
    which might lead elsewhere the next time that it is looked up.
    """
    try:
        rows = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    ips = sorted({str(row[4][0]) for row in rows}, key=lambda ip: (":" in ip, ip))
    # To connect to the wildcard address is to connect to loopback.
    return ips if all(sockets.is_loopback(ip) or ip in sockets.EVERYWHERE for ip in ips) else []


def _find_credentials(host: str, port: int) -> Credentials:
    if not has_token(os.environ):
        for credentials in _of_local_gateways(host, port):
            return credentials
    return Credentials.from_environment()


def _of_local_gateways(host: str, port: int) -> Iterator[Credentials]:
    """Of a cluster on this machine whose gateway has this address. No other gets its token."""
    if sys.platform != "linux":
        return
    from shoal.launch.registry import running_nodes

    for node in running_nodes():
        for address in filter(None, (node.client_address, node.dashboard_url)):
            own_host, own_port = sockets.parse_address(address, 0)
            if port == own_port and host in (own_host, "localhost", sockets.LOOPBACK):
                yield Credentials(node.token, node.security)
