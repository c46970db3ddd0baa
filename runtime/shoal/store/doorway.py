"""Accepts connections on the loop, and serves those that prove the token on a thread each."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from shoal.model.settings import MAX_UNPROVEN_THREADS

if TYPE_CHECKING:
    from shoal.wire.loop import Loop

_ACCEPT_PAUSE_S = 0.1


class Breaker:
    """Lets one thread end the blocking calls that another makes on a socket."""

    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock.dup()  # TLS takes the original away
        self._lock = threading.Lock()

    def trip(self) -> None:
        with self._lock:
            try:
                self._sock.shutdown(socket.SHUT_RDWR)
            except OSError:
                pass

    def close(self) -> None:
        with self._lock:
            self._sock.close()


class Doorway:
    def __init__(
        self,
        loop: Loop,
        listener: socket.socket,
        serve: Callable[[socket.socket, Breaker], object],
        own_id: bytes = b"",
    ) -> None:
        """Callers must ask for `own_id`, by default the loop's."""
        self._own_id = own_id or loop.own_id
        self._loop = loop
        self._listener = listener
        self._serve = serve
        self._lock = threading.Lock()
        self._open: set[Breaker] = set()
        self._unproven: dict[Breaker, None] = {}
        listener.setblocking(False)
        self._watch()

    def close(self) -> None:
        try:
            self._loop.unwatch(self._listener.fileno())
        finally:
            self._listener.close()
        with self._lock:
            for breaker in self._open:
                breaker.trip()

    def _watch(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.watch(self._listener.fileno(), self._accept)

    def _accept(self, _events: int) -> None:
        try:
            sock, _ = self._listener.accept()
            try:
                self._start(sock)
            except BaseException:
                sock.close()
                raise
        except (BlockingIOError, ConnectionError):
            pass
        except (OSError, RuntimeError):  # out of descriptors or threads: do not spin
            self._loop.unwatch(self._listener.fileno())
            self._loop.call_later(_ACCEPT_PAUSE_S, self._watch)

    def _start(self, sock: socket.socket) -> None:
        breaker = Breaker(sock)
        with self._lock:
            if len(self._unproven) >= MAX_UNPROVEN_THREADS:
                oldest = next(iter(self._unproven))
                del self._unproven[oldest]
                oldest.trip()
            threading.Thread(
                target=self._run, args=(sock, breaker), name="shoal-store-peer", daemon=True
            ).start()
            self._open.add(breaker)
            self._unproven[breaker] = None

    def _run(self, sock: socket.socket, breaker: Breaker) -> None:
        try:
            sock = self._loop.credentials.accept_blocking(sock, self._own_id)
            with self._lock:
                self._unproven.pop(breaker, None)
            self._serve(sock, breaker)
        except OSError:
            pass
        finally:
            with self._lock:
                self._unproven.pop(breaker, None)
                self._open.discard(breaker)
            breaker.close()
            sock.close()
