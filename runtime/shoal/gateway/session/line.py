"""The session's line to its client, through whichever connection the gateway made last."""

from __future__ import annotations

import select
import socket
from collections import deque
from collections.abc import Callable, Iterator, Sized
from contextlib import suppress
from functools import partial

from shoal.client.framed_socket import FramedSocket
from shoal.client.messages import Message
from shoal.client.sequencing import BEAT_S, Sequencer
from shoal.gateway.session.door import Arrival
from shoal.gateway.session.pipe import hang_up
from shoal.wire.loop import Loop

_FAREWELL_S = 2.0
# A frame costs as much as many results, so they are gathered while more are on their way.
_BATCH_S = 0.002
_BATCH_ABOVE_TASKS = 32


class Line:
    """Use it with the driver's lock."""

    def __init__(self, loop: Loop, pending_tasks: Sized, on_broken: Callable[[], object]) -> None:
        self.inbox: deque[memoryview] = deque()
        self.sequencer = Sequencer()
        self._loop = loop
        self._pending_tasks = pending_tasks
        self._on_broken = on_broken
        self._arrival: Arrival | None = None
        self._socket: FramedSocket | None = None
        self._flush_due = False
        self._flushed_at = 0.0

    def send(self, message: Message) -> None:
        self.sequencer.send(message)
        if not self._flush_due:
            self.flush_soon()

    def send_bulk(self, messages: Iterator[Message]) -> None:
        self.sequencer.send_bulk(messages)
        self.flush_soon()

    def flush_soon(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            pause_s = self._flushed_at + _BATCH_S - self._loop.now()
            if pause_s > 0 and len(self._pending_tasks) > _BATCH_ABOVE_TASKS:
                self._loop.call_later(pause_s, self._flush)
            else:
                self._loop.call_soon(self._flush)

    def finish(self) -> None:
        """Once the loop has closed: send what is left, if the client is listening."""
        if self._socket is not None:
            with suppress(OSError):
                (sock := self._socket.sock).settimeout(_FAREWELL_S)
                self._socket.write(self.sequencer)
                # To close with anything unread is to reset, which drops what has yet to leave.
                hang_up(sock, socket.SHUT_WR)
                while sock.recv(2**16):
                    pass

    # Connections

    def attach(self, arrival: Arrival) -> None:
        self._drop_socket()
        self._arrival, self._socket = arrival, FramedSocket(arrival.lane or arrival.sock)
        self._loop.watch(self._socket.sock.fileno(), self._on_event)
        if arrival.lane is not None:
            self._loop.watch(arrival.sock.fileno(), partial(self._on_gateway_event, arrival.sock))
        self.sequencer.restart()
        self._beat(self._socket)

    def _beat(self, framed: FramedSocket) -> None:
        if framed is self._socket:
            self._loop.call_later(BEAT_S, partial(self._beat, framed))
            self.sequencer.beat()
            self._flush()

    def leave(self) -> None:
        """What waits for its batch goes first: the next stream may be minutes away."""
        self._flush()
        self.detach()

    def detach(self) -> None:
        if self._socket is not None:
            self._drop_socket()
            self._on_broken()

    def _drop_socket(self) -> None:
        if self._socket is not None and self._arrival is not None:
            self._loop.unwatch(self._socket.sock.fileno())
            self._loop.unwatch(self._arrival.sock.fileno())
            self._arrival.close()
            self._socket.unsent.clear()  # which may hold an object in the store
            self._arrival = self._socket = None

    def _on_gateway_event(self, sock: socket.socket, _events: int) -> None:
        """Beside a lane, it can only end."""
        try:
            sock.recv(1)
        except BlockingIOError:
            return
        except OSError:
            pass
        self.detach()

    # Bytes

    def _on_event(self, events: int) -> None:
        if events & select.EPOLLOUT and self._socket is not None:
            self._loop.want_writable(self._socket.sock.fileno(), False)
            self._flush()
        try:
            for frame in () if self._socket is None else self._socket.read():
                if (messages := self.sequencer.accept(frame)) is not None:
                    self.inbox.append(messages)
        except OSError:
            self.detach()
        if self.sequencer.has_work:
            self.flush_soon()

    def _flush(self) -> None:
        self._flush_due = False
        if (framed := self._socket) is None:
            return
        try:
            if framed.write(self.sequencer):
                self._flushed_at = self._loop.now()
        except OSError:
            self.detach()
        if framed.unsent:
            self._loop.want_writable(framed.sock.fileno(), True)
