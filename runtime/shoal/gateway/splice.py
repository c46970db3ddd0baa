"""Passing bytes between two sockets, unread. Either may have TLS.

One thread does so for all pairs, since a turn of asyncio's loop costs more than the passing.
"""

from __future__ import annotations

import asyncio
import os
import select
import socket
import ssl
import threading
import traceback
from collections.abc import Callable
from functools import partial

from shoal.client.framed_socket import RECORD_BYTES, WOULD_BLOCK
from shoal.gateway.async_sockets import settle
from shoal.gateway.session.pipe import hang_up
from shoal.model.settings import KIB

_READ_BYTES = 256 * KIB


class Splicer:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._ends: dict[int, _End] = {}
        threading.Thread(target=self._run, name="shoal-splicer", daemon=True).start()

    async def splice(self, caller: socket.socket, server: socket.socket) -> None:
        """Until the caller has been sent all that the server will say. It closes neither."""
        loop, lock = asyncio.get_running_loop(), threading.Lock()
        done = loop.create_future()
        near = _End(self._epoll, lock, caller, partial(hang_up, server, socket.SHUT_WR))
        far = _End(self._epoll, lock, server, partial(loop.call_soon_threadsafe, settle, done))
        near.other, far.other = far, near
        self._ends.update({near.fd: near, far.fd: far})
        try:
            with lock:
                near.watch()
                far.watch()
            await done
        finally:
            with lock:
                near.stop()
                far.stop()
            del self._ends[near.fd], self._ends[far.fd], near.other, far.other

    def _run(self) -> None:
        poll, ends = self._epoll.poll, self._ends
        scratch = memoryview(bytearray(_READ_BYTES))
        try:
            while True:
                for fd, _ in poll(-1, 64):
                    if (end := ends.get(fd)) is not None:
                        end.on_event(scratch)
        except BaseException:  # the port would be deaf, and the node starts another gateway
            traceback.print_exc()
            os._exit(1)


class _End:
    """A socket of a pair. It is not read while the other has no room."""

    other: _End

    def __init__(
        self,
        epoll: select.epoll,
        lock: threading.Lock,
        sock: socket.socket,
        on_end: Callable[[], object],
    ) -> None:
        """`on_end` is called when no more will pass from this socket to the other."""
        self.fd = sock.fileno()
        self._epoll = epoll
        self._lock = lock
        self._sock = sock
        self._read = self._read_records if isinstance(sock, ssl.SSLSocket) else sock.recv_into
        self._on_end = on_end
        self._has_ended = False
        self.unsent: memoryview | None = None  # to this socket
        self._events = 0

    def on_event(self, scratch: memoryview) -> None:
        with self._lock:
            if self.unsent is not None:
                self.write(self.unsent)
            if self._events & select.EPOLLIN:
                try:
                    count = self._read(scratch)
                except WOULD_BLOCK:
                    return
                except OSError:
                    count = 0
                if count:
                    self.other.write(scratch[:count])
                else:
                    self.end()

    # With the lock

    def watch(self) -> None:
        events = 0 if self.unsent is None else select.EPOLLOUT
        if not self._has_ended and self.other.unsent is None:
            events |= select.EPOLLIN
        if events != self._events:
            if not events:  # or a hang-up would be reported again and again
                self._epoll.unregister(self.fd)
            else:
                (self._epoll.modify if self._events else self._epoll.register)(self.fd, events)
            self._events = events

    def stop(self) -> None:
        self._has_ended, self.unsent = True, None
        self.watch()

    def end(self) -> None:
        self._has_ended = True
        self.watch()
        self._on_end()

    def _read_records(self, room: memoryview) -> int:
        """Only whole ones, so that TLS keeps nothing where epoll cannot see it."""
        filled = count = self._sock.recv_into(room)
        try:
            while count == RECORD_BYTES and len(room) - filled >= RECORD_BYTES:
                filled += (count := self._sock.recv_into(room[filled:]))
        except OSError:  # the next read meets the end again
            pass
        return filled

    def write(self, data: memoryview) -> None:
        rest = None
        try:
            while (count := self._sock.send(data)) < len(data):
                data = data[count:]
        except WOULD_BLOCK:
            rest = memoryview(bytes(data)) if self.unsent is None else data
        except OSError:
            self.other.end()
        if rest is not self.unsent:
            self.unsent = rest
            self.watch()
            self.other.watch()
