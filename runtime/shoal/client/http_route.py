"""How requests reach a dashboard's port.

http:// means the cluster's own port, and is encrypted unless it stays on this machine. https:// may
also be a proxy in front of it, whose certificate comes from a public authority.
"""

from __future__ import annotations

import http.client
import os
import re
import socket
import ssl
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from urllib.parse import SplitResult, urlsplit

from shoal.client.trust import Trust, Voucher, loopback_ips
from shoal.wire.sockets import format_address

# A name that means nothing to a proxy: one with no domain, or that of a Kubernetes Service.
_INSIDE = re.compile(r"^[^.:]+$|-svc\.[^.]+$|\.svc(\.|$)", re.I)


@dataclass(frozen=True)
class Route:
    url: str
    proxy: str | None
    tls: ssl.SSLContext | None = None
    server_name: str | None = None  # the name to expect in its certificate, if not the URL's

    def open(self, request: urllib.request.Request, timeout_s: float) -> Any:
        proxies = {self.url.partition(":")[0]: self.proxy} if self.proxy else {}
        handlers = _NoRedirects(), _Https(self), urllib.request.ProxyHandler(proxies)
        return urllib.request.build_opener(*handlers).open(request, timeout=timeout_s)


class Routes:
    def __init__(self, address: SplitResult, host: str, port: int, verify: str | bool) -> None:
        self.trust = Trust(host, port)
        self._address, self._host, self._port = address, host, port
        self._near = loopback_ips(host)
        self._proxy = None
        if not (self._near or _INSIDE.search(host) or urllib.request.proxy_bypass(address.netloc)):
            self._proxy = urllib.request.getproxies().get(address.scheme)
        self._verify = verify

    def plain(self) -> list[Route]:
        """Where plain text may go."""
        if self._address.scheme == "https":
            return []
        if self._near:
            return [Route(self._url("http", ip), None) for ip in self._near]
        return [] if self.trust.encrypts else [Route(self._address.geturl(), self._proxy)]

    def encrypted(self, token: str) -> Iterator[Route]:
        """One for each authority that may vouch for the server."""
        is_https = self._address.scheme == "https"
        url = self._address.geturl() if is_https else self._url("https", self._host)
        if isinstance(self._verify, str) or (is_https and not self._verify):
            yield Route(url, self._proxy, _usual_context(self._verify))
            if is_https:
                return
        elif is_https and "folder" not in self.trust.vouchers:
            yield Route(url, self._proxy, _usual_context(True))
        for voucher in self.trust.vouchers:
            yield self._vouched(url, voucher, token)

    def _vouched(self, url: str, voucher: Voucher, token: str) -> Route:
        tls = self.trust.tls(voucher, token)
        return Route(url, self._proxy, _context_of(tls.ca_pem), tls.server_name)

    def _url(self, scheme: str, host: str) -> str:
        return f"{scheme}://{format_address(host, self._port)}{self._address.path}"


@lru_cache(8)
def _usual_context(verify: str | bool) -> ssl.SSLContext:
    if isinstance(verify, str):
        where = {"capath" if os.path.isdir(verify) else "cafile": verify}
        return ssl.create_default_context(**where)  # type: ignore[arg-type]
    context = ssl.create_default_context()
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


@lru_cache(8)
def _context_of(ca_pem: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=ca_pem.decode("ascii", "ignore"))
    return context


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would take the token to another host."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


class _Https(urllib.request.HTTPSHandler):
    def __init__(self, route: Route) -> None:
        # With no context, the base class would load the system's authorities.
        self._tls = route.tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        super().__init__(context=self._tls)
        self._server_name = route.server_name or urlsplit(route.url).hostname or ""

    def https_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(partial(_NamedConnection, self._tls, self._server_name), req)


class _NamedConnection(http.client.HTTPConnection):
    """HTTPS that can expect another name than the URL's."""

    default_port = http.client.HTTPS_PORT
    sock: socket.socket

    def __init__(self, tls: ssl.SSLContext, server_name: str, host: str, **options: Any) -> None:
        super().__init__(host, **options)
        self._wrap = partial(tls.wrap_socket, server_hostname=server_name)

    def connect(self) -> None:
        super().connect()
        self.sock = self._wrap(self.sock)
