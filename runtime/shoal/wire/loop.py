"""The event loop: the real `Host`.

asyncio would cost more to import than a whole start may take, and several times the budget of a
call to run. The head and the agent call `run`; in a driver or a worker, threads take turns at
`wait` and `dispatch`.
"""

from __future__ import annotations

import errno
import heapq
import mmap
import os
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from shoal.model import ids
from shoal.model.settings import MAX_UNPROVEN_CONNECTIONS
from shoal.wire import file_shortage, sockets
from shoal.wire.accepting import RETRY_S, Acceptor, Strangers
from shoal.wire.connection import Connection
from shoal.wire.credentials import Credentials
from shoal.wire.handshake import ClientHandshake, ServerHandshake
from shoal.wire.host import HEAD_ID, Address, Link, Receiver

_READ_BYTES = 256 * 1024
_DIAL_TIMEOUT_S = 10.0
_LONGEST_WAIT_S = 3600.0

Callback = Callable[[], object]
# Gets what a callback raised, with the link if it was handling that link's messages.
OnFault = Callable[[Exception, Connection | None], None]


class ScheduledCall:
    __slots__ = ("callback",)

    def __init__(self, callback: Callback) -> None:
        self.callback: Callback | None = callback

    def cancel(self) -> None:
        self.callback = None


def _crash(error: Exception, _link: Connection | None) -> None:
    raise error


class Loop:
    def __init__(self, own_id: bytes, credentials: Credentials, on_fault: OnFault = _crash) -> None:
        self.on_fault = on_fault
        self.own_id = own_id
        self.credentials = credentials
        # Unlike a bytearray's, these pages cost nothing until a read reaches them.
        self.scratch = memoryview(mmap.mmap(-1, _READ_BYTES, mmap.MAP_PRIVATE))
        self.file_shortage = file_shortage.FileShortage()
        self.dirty: list[Connection] = []
        self.soon: deque[Callback] = deque()
        # When the thread in `wait` will wake by itself; 0 while there is none.
        self.asleep_until = 0.0
        self._node_id = ids.node_of(own_id) if own_id not in (HEAD_ID, b"") else None
        self._epoll = select.epoll()
        self.poll = self._epoll.poll
        self._watchers: dict[int, Callable[[int], object]] = {}
        self._timers: list[tuple[float, int, ScheduledCall]] = []
        self._timer_count = 0
        self._connections: set[Connection] = set()
        self._strangers = Strangers(MAX_UNPROVEN_CONNECTIONS, Connection.close)
        self._acceptors: list[Acceptor] = []
        self._running = True
        # As a file object it stays safe to write to, from any thread, after it is closed.
        self._wakeup = open(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), "r+b", 0)  # noqa: SIM115
        self.watch(self._wakeup.fileno(), lambda _: self._wakeup.read(8))

    now = staticmethod(time.monotonic)
    wall_time = staticmethod(time.time)

    # Callbacks

    def call_later(self, delay_s: float, callback: Callback) -> ScheduledCall:
        call, when = ScheduledCall(callback), time.monotonic() + delay_s
        self._timer_count += 1
        heapq.heappush(self._timers, (when, self._timer_count, call))
        if when < self.asleep_until:
            self.asleep_until = when
            self.wake()
        return call

    def call_soon(self, callback: Callback) -> None:
        self.soon.append(callback)

    def call_from_thread(self, callback: Callback) -> None:
        """Takes no lock, so it is safe in a finalizer and in a signal handler too."""
        self.soon.append(callback)
        self.wake()

    def wake(self) -> None:
        try:
            self._wakeup.write(b"\1\0\0\0\0\0\0\0")
        except (OSError, ValueError):
            pass

    # Files and sockets

    def watch(self, fd: int, on_event: Callable[[int], object]) -> None:
        """`on_event` gets the epoll mask. It may be called when there is nothing to read."""
        self._watchers[fd] = on_event
        self._epoll.register(fd, select.EPOLLIN)

    def rewatch(self, fd: int, on_event: Callable[[int], object]) -> None:
        self._watchers[fd] = on_event

    def unwatch(self, fd: int) -> None:
        if self._watchers.pop(fd, None) is not None:
            self._epoll.unregister(fd)

    def want_writable(self, fd: int, wanted: bool) -> None:
        self._epoll.modify(fd, select.EPOLLIN | (select.EPOLLOUT if wanted else 0))

    def serve(self, listener: socket.socket, receiver: Receiver) -> None:
        greet = partial(self._greet, receiver)
        self._acceptors.append(Acceptor(self, listener, greet, self._on_shortage))

    def stop_listening(self) -> None:
        """Whoever has not finished its handshake knows that it was never heard."""
        while self._acceptors:
            self._acceptors.pop().close()
        self._strangers.push_out_all()

    def links_of(self, receiver: Receiver) -> set[Connection]:
        return {connection for connection in self._connections if connection.receiver is receiver}

    def adopt(self, sock: socket.socket, peer: bytes, receiver: Receiver) -> Connection:
        """A link over an inherited socket, whose other end needs no proof."""
        connection = Connection(self, peer, receiver, None)
        self._connections.add(connection)
        connection.attach(sock)
        return connection

    def connect(
        self, peer: bytes, receiver: Receiver, address: Address | None = None
    ) -> Connection:
        handshake = ClientHandshake(self.credentials, self.own_id, peer)
        connection = Connection(self, peer, receiver, handshake)
        self._connections.add(connection)
        # A worker may hold its GIL for minutes before it answers, so only the head has a deadline.
        if address is not None:
            connection.deadline = self.call_later(
                _DIAL_TIMEOUT_S, partial(connection.close, "it did not answer")
            )
            if sockets.is_ip(address[0]):
                self._dial(connection, address)
            else:
                look_up = partial(self._look_up, connection, address)
                threading.Thread(target=look_up, name="shoal-dns", daemon=True).start()
        elif ids.node_of(peer) == self._node_id:
            self._dial(connection, sockets.local_name(peer))
        else:
            self._dial(connection, (ids.ip_of(peer), ids.port_of(peer)))
        return connection

    def hollow_out(self, link: Link, stand_in: Link) -> Connection:
        assert isinstance(link, Connection)
        self._connections.remove(link)
        self._connections.add(rest := link.hollow_out(stand_in))
        return rest

    def _look_up(self, connection: Connection, address: Address) -> None:
        try:
            resolved = sockets.resolve(address[0]), address[1]
        except (OSError, UnicodeError) as error:
            self.call_from_thread(partial(connection.close, f"its name is unknown ({error})"))
        else:
            self.call_from_thread(partial(self._dial, connection, resolved))

    def _dial(self, connection: Connection, target: Address | bytes) -> None:
        if connection.closed:
            return
        try:
            sock = socket.socket(
                socket.AF_UNIX if isinstance(target, bytes) else sockets.family_of(target[0])
            )
        except OSError as error:
            if error.errno in file_shortage.CODES:
                self.file_shortage.note(error.errno)
                self.call_later(RETRY_S, partial(self._dial, connection, target))
            else:
                connection.close(str(error))
            return
        sock.setblocking(False)
        if (code := sock.connect_ex(target)) in (0, errno.EINPROGRESS):
            connection.attach(sock)
            return
        sock.close()
        if code == errno.EAGAIN:  # its backlog is full
            self.call_later(RETRY_S, partial(self._dial, connection, target))
        else:
            connection.close(os.strerror(code))

    def _greet(self, receiver: Receiver, sock: socket.socket) -> None:
        handshake = ServerHandshake(self.credentials, self.own_id)
        connection = Connection(self, b"", receiver, handshake)
        self._connections.add(connection)
        self._strangers.add(connection)
        connection.attach(sock)

    def _on_shortage(self, code: int) -> None:
        if code in file_shortage.CODES:
            self.file_shortage.note(code)

    def on_connection_established(self, connection: Connection) -> None:
        self._strangers.discard(connection)
        if connection.deadline is not None:
            connection.deadline.cancel()

    def on_connection_closed(self, connection: Connection, reason: str) -> None:
        self._connections.discard(connection)
        stranger = connection in self._strangers
        self.on_connection_established(connection)
        if not stranger:
            self.soon.append(partial(connection.receiver.on_closed, connection, reason))

    # Turning

    def timeout_s(self, now: float) -> float:
        """How long a wait may last."""
        if self.soon or self.dirty:
            return 0.0
        timers = self._timers
        while timers and timers[0][2].callback is None:
            heapq.heappop(timers)
        return max(timers[0][0] - now, 0.0) if timers else _LONGEST_WAIT_S

    def dispatch(self, events: list[tuple[int, int]]) -> None:
        watchers = self._watchers
        try:
            for fd, mask in events:
                if (on_event := watchers.get(fd)) is not None:
                    on_event(mask)
            timers = self._timers
            if timers and timers[0][0] <= (now := time.monotonic()):
                while timers and timers[0][0] <= now:
                    if (callback := heapq.heappop(timers)[2].callback) is not None:
                        callback()
        except Exception as error:
            self.on_fault(error, None)
        if self.soon or self.dirty:
            self.flush()

    def flush(self) -> None:
        soon, dirty = self.soon, self.dirty
        while soon or dirty:
            try:
                while soon:
                    soon.popleft()()
                while dirty:
                    dirty.pop(0).flush()
            except Exception as error:
                self.on_fault(error, None)

    def run(self) -> None:
        while self._running:
            self.dispatch(self.poll(self.timeout_s(time.monotonic())))

    def stop(self) -> None:
        self._running = False

    def close(self) -> None:
        """Also safe in a forked child: it closes descriptors and leaves the epoll set alone."""
        for connection in self._connections:
            connection.closed, connection.established = True, False
            if connection.sock is not None:
                connection.sock.close()
        for acceptor in self._acceptors:
            acceptor.listener.close()
        self._connections.clear()
        self._watchers.clear()
        self._timers.clear()
        self.soon.clear()
        self.dirty.clear()
        self._epoll.close()
        self._wakeup.close()
