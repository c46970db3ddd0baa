"""The session's line to its client, through whichever connection the gateway made last."""

from __future__ import annotations

import select
import socket
from collections import deque
from collections.abc import Callable, Iterator, Sized
from contextlib import suppress

from shoal.client.messages import Message
from shoal.client.sequencing import Sequencer
from shoal.gateway.session.pipe import LENGTH, WOULD_BLOCK, framed, hang_up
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
        self._sock: socket.socket | None = None
        self._header = bytearray(LENGTH.size)
        self._reading = self._header
        self._filled = 0
        self._unsent = memoryview(b"")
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
        if self._sock is not None:
            with suppress(OSError):
                self._sock.settimeout(_FAREWELL_S)
                self._sock.sendall(self._unsent)
                while (frame := self.sequencer.next_frame()) is not None:
                    self._sock.sendall(framed(frame))
                # To close with anything unread is to reset, which drops what has yet to leave.
                hang_up(self._sock, socket.SHUT_WR)
                while self._sock.recv(2**16):
                    pass

    # Connections

    def attach(self, sock: socket.socket) -> None:
        self._drop_socket()
        self._sock = sock
        self._loop.watch(sock.fileno(), self._on_event)
        self.sequencer.restart()
        self._flush()

    def leave(self) -> None:
        """What waits for its batch goes first: the next stream may be minutes away."""
        self._flush()
        self.detach()

    def detach(self) -> None:
        if self._sock is not None:
            self._drop_socket()
            self._on_broken()

    def _drop_socket(self) -> None:
        if self._sock is not None:
            self._loop.unwatch(self._sock.fileno())
            self._sock.close()
            self._sock, self._unsent = None, memoryview(b"")
            self._reading, self._filled = self._header, 0

    # Bytes

    def _on_event(self, events: int) -> None:
        if events & select.EPOLLOUT and self._sock is not None:
            self._loop.want_writable(self._sock.fileno(), False)
            self._flush()
        try:
            self._read()
        except WOULD_BLOCK:
            pass
        except OSError:
            self.detach()
        if self.sequencer.has_work:
            self.flush_soon()

    def _read(self) -> None:
        """One frame at most, so that it is acted on while it is still in the cache."""
        while self._sock is not None:
            if self._filled < len(self._reading):
                if not (count := self._sock.recv_into(memoryview(self._reading)[self._filled :])):
                    raise ConnectionResetError
                self._filled += count
            elif self._reading is self._header:
                self._reading, self._filled = bytearray(LENGTH.unpack(self._header)[0]), 0
            else:
                frame, self._reading, self._filled = self._reading, self._header, 0
                if (messages := self.sequencer.accept(frame)) is not None:
                    self.inbox.append(messages)
                return

    def _flush(self) -> None:
        self._flush_due = False
        while self._sock is not None:
            if not self._unsent:
                if (frame := self.sequencer.next_frame()) is None:
                    return
                self._unsent, self._flushed_at = memoryview(framed(frame)), self._loop.now()
            try:
                self._unsent = self._unsent[self._sock.send(self._unsent) :]
            except WOULD_BLOCK:
                self._loop.want_writable(self._sock.fileno(), True)
                return
            except OSError:
                self.detach()
