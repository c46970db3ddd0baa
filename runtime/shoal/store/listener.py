"""Accepts connections on the loop, and serves those that prove the token on a thread each."""

from __future__ import annotations

import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

from shoal.model.settings import MAX_UNPROVEN_THREADS
from shoal.wire.accepting import Acceptor
from shoal.wire.visits import Breaker, Visits

if TYPE_CHECKING:
    from shoal.wire.loop import Loop


class Listener:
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
        self._serve = serve
        self._visits = Visits("shoal-store-peer", self._converse, MAX_UNPROVEN_THREADS)
        self._acceptor = Acceptor(loop, listener, self._visits.start)

    def close(self) -> None:
        self._acceptor.close()
        self._visits.end_all()

    def _converse(self, sock: socket.socket, breaker: Breaker) -> None:
        try:
            sock, _ = self._loop.credentials.accept_blocking(sock, self._own_id)
            self._visits.on_proven(breaker)
            self._serve(sock, breaker)
        except OSError:
            pass
        finally:
            sock.close()
