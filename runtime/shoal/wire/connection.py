"""A link over a non-blocking socket."""

from __future__ import annotations

import select
import socket
from functools import partial
from typing import TYPE_CHECKING, Any

from shoal.wire import sockets
from shoal.wire.frames import FrameError, decode_frames, encode_frames
from shoal.wire.handshake import Handshake, StartTls
from shoal.wire.host import Link, Receiver, Timer

if TYPE_CHECKING:
    from shoal.wire.loop import Loop
    from shoal.wire.tls import TlsLayer

_SEND_BUFFER_BYTES = 4 * 2**20  # the kernel lowers this to what it allows
_READABLE = select.EPOLLIN | select.EPOLLHUP | select.EPOLLERR
_NO_SIGPIPE = int(socket.MSG_NOSIGNAL)


class Connection:
    __slots__ = (
        "peer", "closed", "established", "receiver", "deadline", "sock",
        "_loop", "_handshake", "_tls", "_outbox", "_unsent", "_partial", "_broken", "_stand_in",
    )  # fmt: skip

    def __init__(
        self, loop: Loop, peer: bytes, receiver: Receiver, handshake: Handshake | None
    ) -> None:
        self.peer = peer
        self.closed = False
        self.established = handshake is None
        self.receiver = receiver
        self.deadline: Timer | None = None
        self.sock: socket.socket | None = None
        self._loop = loop
        self._handshake = handshake
        self._tls: TlsLayer | None = None
        self._outbox: list[Any] = []
        self._unsent = bytearray()
        self._partial = bytearray()
        self._broken = False
        self._stand_in: Link | None = None

    def attach(self, sock: socket.socket) -> None:
        self.sock = sock
        sock.setblocking(False)
        if sock.family == socket.AF_UNIX:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        else:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Keeps an idle connection in the tables of NATs, and finds hosts that vanished.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 120)
        self._loop.watch(sock.fileno(), self._on_event)
        if self._handshake is not None:
            self._write(self._handshake.open(partial(sockets.stays_on_machine, sock)))

    def hollow_out(self, stand_in: Link) -> Connection:
        self.flush()
        assert self.sock is not None
        rest = Connection(self._loop, self.peer, self.receiver, None)
        rest.sock, rest._tls, rest._broken = self.sock, self._tls, self._broken
        rest._unsent, rest._partial = self._unsent, self._partial
        self._loop.rewatch(self.sock.fileno(), rest._on_event)
        self.sock, self._stand_in = None, stand_in
        return rest

    @property
    def backlog_bytes(self) -> int:
        return len(self._unsent) if self._stand_in is None else self._stand_in.backlog_bytes

    def send(self, message: Any) -> None:
        if not self._outbox:
            if self.closed:
                return
            self._loop.dirty.append(self)
        self._outbox.append(message)

    def flush(self) -> None:
        if self._outbox and self.established:
            outbox, self._outbox = self._outbox, []
            if self._stand_in is not None:
                for message in outbox:
                    self._stand_in.send(message)
                return
            try:
                self._write(encode_frames(outbox))
            except (FrameError, UnicodeEncodeError, OverflowError) as error:
                self.close(f"a message could not be sent: {error}")

    def close(self, reason: str = "closed") -> None:
        if self.closed:
            return
        self.closed = True
        self.flush()
        self._outbox = []
        if self._stand_in is not None:
            self._stand_in.close(reason)
            return
        self._unsent.clear()
        self._broken = True
        if self.sock is not None:
            self._loop.unwatch(self.sock.fileno())
            self.sock.close()
        self._loop.on_connection_closed(self, reason)

    def _write(self, data: bytes) -> None:
        if self._tls is not None:
            data = self._tls.encrypt(data)
        if self._broken or not data:
            return
        if self._unsent:
            self._unsent += data
            return
        sent = self._try_send(data)
        if sent < len(data):
            self._unsent += memoryview(data)[sent:]
            self._loop.want_writable(self.sock.fileno(), True)  # type: ignore[union-attr]

    def _try_send(self, data: bytes | bytearray) -> int:
        try:
            return self.sock.send(data, _NO_SIGPIPE)  # type: ignore[union-attr]
        except BlockingIOError:
            return 0
        except OSError:
            # The reading side closes the link, once it has what the peer sent before it went.
            self._broken = True
            return len(data)

    def write_backlog(self) -> None:
        if self._unsent:
            del self._unsent[: self._try_send(self._unsent)]
            if not self._unsent:
                self._loop.want_writable(self.sock.fileno(), False)  # type: ignore[union-attr]

    def _on_event(self, events: int) -> None:
        if events & select.EPOLLOUT:
            self.write_backlog()
        if not events & _READABLE:
            return
        scratch = self._loop.scratch
        messages: list[Any] = []
        try:
            size = self.sock.recv_into(scratch)  # type: ignore[union-attr]
            if not size:
                self.close("the peer hung up")
                return
            data = scratch[:size]
            if self._tls is not None:
                data = self._tls.decrypt(data, scratch)
                if not self.established:
                    self._write(b"")
            if self._partial or not self.established:
                self._partial += data
                self._read_partial(messages)
            elif (used := decode_frames(data, messages)) < len(data):
                self._partial += data[used:]
        except BlockingIOError:
            return
        except (OSError, FrameError) as error:
            cause = error if self._handshake is None else self._handshake.explain(error)
            self.close(getattr(cause, "strerror", None) or str(cause))
            return
        if messages:
            try:
                self.receiver.on_messages(self, messages)
            except Exception as error:
                self._loop.on_fault(error, self)

    def _start_tls(self, tls: StartTls) -> None:
        from shoal.wire.tls import TlsLayer

        self._tls = TlsLayer(tls.context, tls.server_side)
        # What came after the last plain byte is TLS's already.
        self._partial[:] = self._tls.decrypt(bytes(self._partial), self._loop.scratch)
        self._write(tls.first_words)

    def _read_partial(self, messages: list[Any]) -> None:
        partial = self._partial
        while (handshake := self._handshake) is not None:
            needed = handshake.needed
            if len(partial) < needed:
                return
            self._write(handshake.step(bytes(partial[:needed])))
            del partial[:needed]
            handshake.raise_if_refused()
            if (tls := handshake.take_tls()) is not None:
                self._start_tls(tls)
            if not handshake.needed:
                self._handshake, self.peer, self.established = None, handshake.peer, True
                self._loop.on_connection_established(self)
                self.flush()
        with memoryview(partial) as view:
            used = decode_frames(view, messages)
        del partial[:used]
