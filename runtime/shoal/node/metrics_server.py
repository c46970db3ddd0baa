"""HTTP on the metrics port: probes and Prometheus metrics, served off the agent's loop.

Anyone may connect, so what a peer can take is bounded: the size of its request, its time, and the
number of connections, of which the oldest gives way to the newest.
"""

from __future__ import annotations

import io
import queue
import socket
import threading
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, TypeVar

from shoal.model.settings import KIB, MAX_METRICS_CONNECTIONS, MAX_METRICS_REQUEST_BYTES
from shoal.node.cluster import Cluster
from shoal.wire.accepting import Acceptor
from shoal.wire.loop import Loop
from shoal.wire.visits import Breaker, Visits

_PEER_TIMEOUT_S = 10.0
_LOOP_TIMEOUT_S = 3.0
_TEXT = "text/plain; charset=utf-8"
_PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"

T = TypeVar("T")


class LoopStalled(Exception):
    pass


def on_loop(loop: Loop, read: Callable[[], T]) -> T:
    """Run `read` on the agent's loop, from another thread."""
    results: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()

    def run() -> None:
        try:
            results.put(read())
        except Exception as error:  # being looked at must not end the node
            results.put(error)

    loop.call_from_thread(run)
    try:
        result = results.get(timeout=_LOOP_TIMEOUT_S)
    except queue.Empty:
        raise LoopStalled from None
    if isinstance(result, Exception):
        raise result
    return result


class MetricsServer:
    def __init__(self, loop: Loop, cluster: Cluster, render_metrics: Callable[[], bytes]) -> None:
        self._loop = loop
        self._cluster = cluster
        self._render_metrics = render_metrics
        self._scraping = threading.Lock()

    def serve(self, listeners: list[socket.socket]) -> None:
        """On a loop of its own, so that a stalled agent can be reported. It never returns."""
        visits = Visits("shoal-metrics-peer", self._converse, MAX_METRICS_CONNECTIONS)
        with closing(Loop(b"", self._loop.credentials)) as loop:
            for listener in listeners:
                Acceptor(loop, listener, visits.start)
            loop.run()

    def _converse(self, sock: socket.socket, breaker: Breaker) -> None:
        with sock, suppress(OSError):
            _Handler(sock, ("", 0), partial(self.page, breaker))  # type: ignore[arg-type]

    def page(self, peer: Breaker, path: str) -> tuple[HTTPStatus, str, bytes]:
        try:
            if path in ("/metrics", "/"):
                return self._metrics(peer)
            if path not in ("/healthz", "/readyz"):
                return HTTPStatus.NOT_FOUND, _TEXT, b"Try /metrics, /healthz or /readyz.\n"
            problem = on_loop(self._loop, self._why_not_ready)
            if path == "/healthz" or not problem:
                return HTTPStatus.OK, _TEXT, b"ok\n"
        except LoopStalled:
            problem = "The node's agent is not responding."
        except Exception:
            traceback.print_exc()
            return HTTPStatus.INTERNAL_SERVER_ERROR, _TEXT, b"The node's log says what failed.\n"
        return HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, f"{problem}\n".encode()

    def _metrics(self, peer: Breaker) -> tuple[HTTPStatus, str, bytes]:
        # One at a time, so that a flood of scrapes leaves the loop its share of the GIL.
        if not self._scraping.acquire(timeout=_PEER_TIMEOUT_S):
            return HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, b"Too many scrapes at once.\n"
        try:
            # Those who were pushed out while they waited must not hold up the rest.
            return HTTPStatus.OK, _PROMETHEUS, b"" if peer.tripped else self._render_metrics()
        finally:
            self._scraping.release()

    def _why_not_ready(self) -> str:
        """A node stays ready while its head is away: its work goes on."""
        if self._cluster.draining:
            return "The node is draining."
        return "" if self._cluster.joined else "The node has not joined its cluster yet."


class _Handler(BaseHTTPRequestHandler):
    server: Any  # makes the page for a path
    timeout = _PEER_TIMEOUT_S

    def handle(self) -> None:
        request = b""
        while b"\r\n\r\n" not in request and b"\n\n" not in request:
            if len(request) > MAX_METRICS_REQUEST_BYTES:
                self.wfile.write(b"HTTP/1.0 431 Request Header Fields Too Large\r\n\r\n")
                return
            if not (data := self.connection.recv(4 * KIB)):
                return
            request += data
        self.rfile.close()
        self.rfile = io.BytesIO(request)
        self.handle_one_request()

    def do_GET(self) -> None:
        status, content_type, body = self.server(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def version_string(self) -> str:
        return "shoal"

    def log_message(self, format: str, *args: Any) -> None:
        """Strangers do not get to fill the node's log."""
