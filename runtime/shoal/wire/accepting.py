"""How every port takes connections, and how many strangers it puts up with.

A stranger is a connection that has not proved the token. When a port has too many, the oldest
gives way to the newest, so a crowd that sits there keeps no one out. It is pushed out by number
and not by time, since an honest caller may be holding its GIL for as long as it likes.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

RETRY_S = 0.1  # when descriptors, threads or memory have run out

T = TypeVar("T")


class Strangers(Generic[T]):
    """For one thread at a time."""

    def __init__(self, most: int, push_out: Callable[[T], object], files_each: int = 4) -> None:
        """`files_each` of the process's limit on open files make room for one, up to `most`."""
        self._most = most
        self._push_out = push_out
        self._files_each = files_each
        self._oldest_first: dict[T, None] = {}

    def __contains__(self, peer: T) -> bool:
        return peer in self._oldest_first

    def add(self, peer: T) -> None:
        room = max(min(self._most, os.sysconf("SC_OPEN_MAX") // self._files_each), 1)
        self.discard(peer)
        while len(self._oldest_first) >= room:
            self._push_out_oldest()
        self._oldest_first[peer] = None

    def discard(self, peer: T) -> None:
        """It has proved the token, or gone."""
        self._oldest_first.pop(peer, None)

    def push_out_all(self) -> None:
        while self._oldest_first:
            self._push_out_oldest()

    def _push_out_oldest(self) -> None:
        # Still a stranger while it is pushed, for whoever hears of its end at once.
        self._push_out(oldest := next(iter(self._oldest_first)))
        self.discard(oldest)


class Watcher(Protocol):
    """What an `Acceptor` needs of an event loop."""

    def watch(self, fd: int, on_event: Callable[[int], object]) -> None: ...

    def unwatch(self, fd: int) -> None: ...

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> object: ...


class Acceptor:
    """Hands a listener's connections to `take`, one for each turn of the loop."""

    def __init__(
        self,
        loop: Watcher,
        listener: socket.socket,
        take: Callable[[socket.socket], object],
        on_shortage: Callable[[int], object] = lambda _errno: None,
    ) -> None:
        self.listener = listener
        self._loop = loop
        self._take = take
        self._on_shortage = on_shortage
        listener.setblocking(False)
        self._watch()

    def close(self) -> None:
        try:
            self._loop.unwatch(self.listener.fileno())
        finally:
            self.listener.close()

    def _watch(self) -> None:
        if self.listener.fileno() >= 0:
            self._loop.watch(self.listener.fileno(), self._accept)

    def _accept(self, _events: int) -> None:
        try:
            sock, _ = self.listener.accept()
            try:
                self._take(sock)
            except BaseException:
                sock.close()
                raise
        except (BlockingIOError, ConnectionError):
            pass
        except OSError as error:  # without a pause this would spin
            self._loop.unwatch(self.listener.fileno())
            self._loop.call_later(RETRY_S, self._watch)
            self._on_shortage(error.errno or 0)


def shut_down(sock: socket.socket) -> None:
    """Whoever reads the socket finds it ended, and closes it."""
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
