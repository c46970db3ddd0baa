"""The way to a gateway's gRPC port, and saying why it cannot be used.

Plain text goes to loopback addresses only. gRPC says nothing of a call until the server has
answered in kind, so a loopback address that is a tunnel to a TLS port gets no token in the clear.
"""

from __future__ import annotations

import os
import re
import socket
import threading
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import grpc

from shoal.client.lane_opening import open_lane
from shoal.client.sequencing import GRPC_OPTIONS
from shoal.client.trust import NOT_ENCRYPTING, Trust, Voucher, loopback_ips
from shoal.model.settings import CONNECT_TIMEOUT_S, DEFAULT_CLIENT_PORT
from shoal.protocol.channel import Options, Tls, open_aio_channel, open_channel
from shoal.wire import sockets

PROXY_VARIABLES = ("SHOAL_grpc_enable_http_proxy", "RAY_grpc_enable_http_proxy")
_OPTIONS = {
    # gRPC's name for how long one attempt to connect may take.
    "grpc.min_reconnect_backoff_ms": int(CONNECT_TIMEOUT_S * 1000),
    # Finds a connection that died without a word, in time to resume within the grace period.
    "grpc.keepalive_time_ms": 5000,
    "grpc.keepalive_timeout_ms": 10_000,
    "grpc.http2.ping_timeout_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.enable_retries": 0,
    **GRPC_OPTIONS,
}
# gRPC tells these apart only in words.
_NEVER_SENT = re.compile("failed to connect to all addresses|connections to all backends", re.I)
_UNPROVED = re.compile("CERTIFICATE_VERIFY_FAILED|verification|not in peer certificate", re.I)
_NOT_TLS = re.compile("WRONG_VERSION_NUMBER")
_SILENT = re.compile("timeout|timed out|deadline", re.I)

T = TypeVar("T")


class _Way(NamedTuple):
    host: str
    voucher: Voucher | None  # None for plain text


class Endpoint:
    def __init__(self, address: str) -> None:
        """`address` is HOST or HOST:PORT, after any scheme."""
        # Read as gRPC starts. Otherwise it logs each failed handshake, which `explain` reports.
        os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
        target = address.partition("://")[2] if "://" in address else address
        host, self._port = sockets.parse_address(target.removesuffix("/"), DEFAULT_CLIENT_PORT)
        self.target = sockets.format_address(host, self._port)
        self._trust = Trust(host, self._port)
        near = loopback_ips(host)
        self._ways = [_Way(ip, None) for ip in near]
        if self._trust.encrypts:
            self._ways += [_Way(host, voucher) for voucher in self._trust.vouchers]
        elif not near:
            self._ways = [_Way(host, None)]
        asked = next(filter(None, map(os.environ.get, PROXY_VARIABLES)), "")
        self.is_proxied = not near and asked.lower() in ("1", "true")
        self._options = [*_OPTIONS.items(), ("grpc.enable_http_proxy", int(self.is_proxied))]
        self._lock = threading.Lock()
        self._open: tuple[object, grpc.Channel] | None = None
        self._closed = False

    def call(self, ask: Callable[[grpc.Channel], T]) -> T:
        """Tries each way until one connects. `ask` is repeated only if nothing was sent."""
        failures: list[grpc.RpcError] = []
        for _ in range(len(self._ways)):
            way = self._ways[0]
            try:
                answer = ask(self.channel())
            except grpc.RpcError as error:
                failures.append(error)
                if not _NEVER_SENT.search(details := error.details() or ""):
                    raise
                if _SILENT.search(details):
                    break
                self.try_another_way()
            else:
                if len(self._ways) > 1:  # what has been encrypted once stays so
                    kept = [each for each in self._ways if bool(each.voucher) == bool(way.voucher)]
                    self._ways = kept
                return answer
        raise next(filter(is_unproved, failures), failures[0])

    def try_another_way(self) -> None:
        with self._lock:
            self._ways = [*self._ways[1:], self._ways[0]]
        if len(self._ways) > 1:
            self.start_afresh()

    def start_afresh(self) -> None:
        """The next channel looks the name up again and connects at once, with no back-off."""
        with self._lock:
            failed, self._open = self._open, None
        if failed is not None:
            failed[1].close()  # or it would go on trying

    def channel(self) -> grpc.Channel:
        """A new one if the token or the authority has changed. Calls on the old one go on."""
        terms = self._terms()
        with self._lock:
            if self._closed:
                raise ValueError("The connection has been closed.")
            if self._open is None or self._open[0] != terms:
                self._open = terms, open_channel(*terms)
            return self._open[1]

    def open_aio_channel(self) -> grpc.aio.Channel:
        return open_aio_channel(*self._terms())

    def open_lane(self, ticket: bytes) -> socket.socket:
        """By the channel's way, and with its trust. Raises OSError or ValueError."""
        return open_lane((self._ways[0].host, self._port), self._terms()[2], ticket)

    def close(self) -> None:
        with self._lock:
            self._closed, last = True, self._open
        if last is not None:
            last[1].close()

    def _terms(self) -> tuple[str, str, Tls | None, Options]:
        (host, voucher), token = self._ways[0], self._trust.token
        tls = self._trust.tls(voucher, token) if voucher else None
        return f"dns:///{sockets.format_address(host, self._port)}", token, tls, self._options

    def explain(self, error: grpc.RpcError) -> ConnectionError:
        where, code, details = self.target, error.code(), error.details() or ""
        if code == grpc.StatusCode.UNAUTHENTICATED:
            return self._trust.refused()
        if code == grpc.StatusCode.UNIMPLEMENTED:
            return ConnectionError(f"What listens at {where} is not a Shoal cluster's gateway.")
        if code not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            return ConnectionError(f"The Shoal cluster at {where} cannot be used: {details}")
        if is_unproved(error):
            return self._trust.unproved()
        reason = reason_of(error)
        advice = ""
        if _NOT_TLS.search(details):
            advice = f" {NOT_ENCRYPTING}."
        elif not self._trust.encrypts:
            advice = " Encryption is off here, so it must be off there too."
        return ConnectionError(
            f"Cannot reach a Shoal cluster at {where}: {reason}. Check that it is running, and "
            f"that this is its client port, usually {DEFAULT_CLIENT_PORT}.{advice}"
        )


def reason_of(error: grpc.RpcError) -> str:
    reason = (error.details() or error.code().name).rpartition("last error: ")[2].rstrip(".")
    return re.sub(r"^[A-Z_]+: ipv[46]:\S+ ", "", reason)  # gRPC's name for the same address


def is_unproved(error: grpc.RpcError) -> bool:
    return bool(_UNPROVED.search(error.details() or ""))
