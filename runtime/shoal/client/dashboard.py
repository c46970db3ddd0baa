"""Requests to the REST routes on a dashboard's port, with the cluster's token."""

from __future__ import annotations

import http.client
import json
import os
import ssl
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import urlsplit

from shoal.client.http_route import Route, Routes
from shoal.client.trust import NOT_ENCRYPTING
from shoal.model.errors import AuthenticationError
from shoal.wire.sockets import parse_address
from shoal.wire.tokens import TOKEN_VARIABLE

_MSGPACK = "application/msgpack"
_TIMEOUT_S = 120.0
_PROBE_TIMEOUT_S = 10.0


class NotFoundError(RuntimeError):
    pass


class RefusedError(RuntimeError):
    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason  # in the cluster's own words


class _MustEncryptError(RuntimeError):
    pass


class Dashboard:
    def __init__(self, address: str, headers: dict[str, str], verify: str | bool) -> None:
        self.address = address.rstrip("/")
        parts = urlsplit(self.address)
        host, port = parse_address(parts.netloc, 443 if parts.scheme == "https" else 80)
        self._given_headers = {name.title(): value for name, value in headers.items()}
        self._routes = Routes(parts, host, port, verify)
        self._trust = self._routes.trust
        self._plain: Route | None = None
        self._last_tls: ssl.SSLContext | None = None
        try:
            self._plain = self._find_plain_route()
            self.call("GET", "/api/version", timeout_s=_PROBE_TIMEOUT_S)
        except RuntimeError as error:
            raise ConnectionError(f"{self.address} is not a Shoal dashboard: {error}") from None

    def _find_plain_route(self) -> Route | None:
        """It asks with no token, since a loopback address may be a tunnel to another machine."""
        failure = None
        for route in self._routes.plain():
            try:
                self._send(route, "GET", "/api/version", None, {}, _PROBE_TIMEOUT_S)
            except _MustEncryptError as error:
                if not self._trust.encrypts:
                    raise ConnectionError(f"{self.address} refused: {error}") from None
                return None
            except (AuthenticationError, RuntimeError):
                pass
            except ConnectionError as error:
                failure = failure or error
                continue
            return route
        if failure is not None:
            raise failure
        return None

    def _headers(self, token: str) -> dict[str, str]:
        return ({"Authorization": f"Bearer {token}"} if token else {}) | self._given_headers

    def call(self, method: str, path: str, body: Any = None, timeout_s: float = _TIMEOUT_S) -> Any:
        return self._route_call(self._trust.token, method, path, body, timeout_s)[1]

    def _route_call(
        self, token: str, method: str, path: str, body: Any, timeout_s: float
    ) -> tuple[Route, Any]:
        """The first route whose server proves itself, and its answer."""
        headers = self._headers(token)
        if isinstance(body, dict):
            body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        elif isinstance(body, bytes):
            headers["Content-Type"] = _MSGPACK
        elif body is not None:
            headers["Content-Type"] = "application/octet-stream"
            headers["Content-Length"] = str(os.fstat(body.fileno()).st_size)
        routes = [self._plain] if self._plain else list(self._routes.encrypted(token))
        problems = []
        for route in sorted(routes, key=lambda route: route.tls is not self._last_tls):
            try:
                answer = self._send(route, method, path, body, headers, timeout_s)
            except ssl.SSLCertVerificationError as error:
                problems.append(error.verify_message)
            else:
                self._last_tls = route.tls
                return route, answer
        if len(routes) == 1 and routes[0].server_name is None:  # the caller chose what to trust
            raise ConnectionError(f"Cannot trust {self.address}: {problems[0]}.")
        raise self._trust.unproved()

    def _send(
        self,
        route: Route,
        method: str,
        path: str,
        body: Any,
        headers: dict[str, str],
        timeout_s: float,
    ) -> Any:
        request = urllib.request.Request(route.url + path, body, headers, method=method)
        try:
            with route.open(request, timeout_s) as response:
                if (content_type := response.headers.get_content_type()) == _MSGPACK:
                    return response.read()
                return json.load(response) if content_type == "application/json" else None
        except urllib.error.HTTPError as error:
            with error:
                raise self.error(error.code, error.read(4000).decode(errors="replace")) from None
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", None) or repr(error)
            if isinstance(reason, ssl.SSLCertVerificationError):
                raise reason from None
            # gRPC answers plain HTTP with its own greeting, and over TLS hangs up.
            hung_up = route.tls and self._last_tls is None and isinstance(error, ConnectionError)
            if type(error) is http.client.BadStatusLine or hung_up:
                raise ConnectionError(
                    f"What listens at {self.address} does not speak HTTP. If it is a cluster's "
                    "client port, write the address with shoal://."
                ) from None
            if getattr(reason, "reason", "") == "WRONG_VERSION_NUMBER":
                raise ConnectionError(f"Cannot use {self.address}. {NOT_ENCRYPTING}.") from None
            raise ConnectionError(f"Cannot reach {self.address}: {reason}.") from None

    def error(self, status: int, text: str) -> Exception:
        if status in (401, 403):
            return AuthenticationError(
                f"{self.address} needs the cluster's token. Set {TOKEN_VARIABLE} to it."
            )
        message = f"Request failed with status code {status}: {text}"
        if status == 400:
            return RefusedError(message, text)
        kinds = {404: NotFoundError, 426: _MustEncryptError, 503: ConnectionError}
        return kinds.get(status, RuntimeError)(message)

    def proven_route(self) -> tuple[Route, dict[str, str]]:
        """For a request that is made by other means: a route, and the headers to send on it."""
        token = self._trust.token
        route, _ = self._route_call(token, "GET", "/api/version", None, _PROBE_TIMEOUT_S)
        return route, self._headers(token)
