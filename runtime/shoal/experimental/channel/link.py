"""A connection between two processes of a channel. Its end tells each that the other has died."""

from __future__ import annotations

import os
import socket
import struct
import threading

from msgspec import msgpack

from shoal.experimental.channel.spec import Message

_LENGTH = struct.Struct(">I")
_decode = msgpack.Decoder(Message).decode


class ChannelLink:
    """Its peer has proved the token. It blocks for the opening exchange, and never after."""

    def __init__(self, sock: socket.socket, peer: bytes) -> None:
        self.sock = sock
        self.peer = peer
        self._lock = threading.Lock()  # TLS cannot read and write at once
        self._unread = b""

    def send(self, message: Message, fd: int | None = None) -> None:
        body = msgpack.encode(message)
        frame = _LENGTH.pack(len(body)) + body
        with self._lock:
            if fd is None:
                self.sock.sendall(frame)
            else:
                socket.send_fds(self.sock, [frame], [fd])

    def receive(self) -> tuple[Message, list[int]]:
        """One message, and any descriptor that came with it."""
        start, fds = b"", list[int]()
        if self.sock.family == socket.AF_UNIX:
            start, fds, _, _ = socket.recv_fds(self.sock, _LENGTH.size, 1)
            for fd in fds:
                os.set_inheritable(fd, False)
        (length,) = _LENGTH.unpack(self._complete(start, _LENGTH.size))
        return _decode(self._complete(b"", length)), fds

    def _complete(self, data: bytes, size_bytes: int) -> bytes:
        while len(data) < size_bytes:
            if not (part := self.sock.recv(size_bytes - len(data))):
                raise ConnectionError("it hung up")
            data += part
        return data

    def poll(self) -> tuple[list[Message], bool]:
        """The messages that have come, and whether more can."""
        with self._lock:
            try:
                part = self.sock.recv(65536)  # more than a TLS record, so none is left half read
            except OSError as error:
                return [], _would_block(error)
        messages, data = [], self._unread + part
        while len(data) >= _LENGTH.size:
            if len(data) < (end := _LENGTH.size + _LENGTH.unpack_from(data)[0]):
                break
            messages.append(_decode(data[_LENGTH.size : end]))
            data = data[end:]
        self._unread = data
        return messages, bool(part)

    def close(self) -> None:
        with self._lock:
            self.sock.close()


def _would_block(error: OSError) -> bool:
    # By name, so that `ssl` is not imported where TLS is off.
    return type(error).__name__ in ("BlockingIOError", "SSLWantReadError", "SSLWantWriteError")


def interrupt(sock: socket.socket) -> None:
    """Wake the thread that is blocked on it. A TLS socket's own `shutdown` would race with that."""
    try:
        socket.socket.shutdown(sock, socket.SHUT_RDWR)
    except OSError:
        pass
