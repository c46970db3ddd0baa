"""For ports that give each connection a thread."""

from __future__ import annotations

import errno
import socket
import threading
from collections.abc import Callable

from shoal.wire.accepting import Strangers, shut_down


class Breaker:
    """Lets one thread end the blocking calls that another makes on a socket."""

    def __init__(self, sock: socket.socket) -> None:
        self.tripped = False
        self._sock = sock.dup()  # TLS takes the original away
        self._lock = threading.Lock()

    def trip(self) -> None:
        with self._lock:
            self.tripped = True
            shut_down(self._sock)

    def close(self) -> None:
        with self._lock:
            self._sock.close()


class Visits:
    def __init__(
        self, name: str, converse: Callable[[socket.socket, Breaker], object], most_strangers: int
    ) -> None:
        """`converse` runs on a thread called `name`, and owns the socket."""
        self._name = name
        self._converse = converse
        self._lock = threading.Lock()
        self._open: set[Breaker] = set()
        self._strangers = Strangers(most_strangers, Breaker.trip, files_each=16)

    def start(self, sock: socket.socket) -> None:
        """For an `Acceptor`."""
        breaker = Breaker(sock)
        thread = threading.Thread(target=self._run, args=(sock, breaker), name=self._name)
        thread.daemon = True
        with self._lock:
            try:
                thread.start()
            except RuntimeError as error:
                breaker.close()
                raise OSError(errno.ENOMEM, str(error)) from None
            self._open.add(breaker)
            self._strangers.add(breaker)

    def on_proven(self, breaker: Breaker) -> None:
        with self._lock:
            self._strangers.discard(breaker)

    def end_all(self) -> None:
        with self._lock:
            for breaker in self._open:
                breaker.trip()

    def _run(self, sock: socket.socket, breaker: Breaker) -> None:
        try:
            self._converse(sock, breaker)
        finally:
            with self._lock:
                self._strangers.discard(breaker)
                self._open.discard(breaker)
            breaker.close()
