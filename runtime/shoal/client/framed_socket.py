"""Frames over a socket that does not block, each after its length. Both ends of a lane use this."""

from __future__ import annotations

import socket
import ssl
import struct
from collections.abc import Callable

from shoal.client.frames import Part
from shoal.client.sequencing import Sequencer

LENGTH = struct.Struct(">I")
WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
RECORD_BYTES = 16 * 1024  # the most that one read of TLS returns

# Sees the start of a frame and its size. It may give a stand-in for it, and room for the rest.
Divert = Callable[[bytes, int], "tuple[bytes, memoryview] | None"]


class FramedSocket:
    """For one thread at a time."""

    def __init__(self, sock: socket.socket, divert: Divert = lambda *_: None) -> None:
        self._divert = divert
        self.sock = sock
        self.has_heard = False  # any byte, since its user last cleared this
        self.unsent: list[Part] = []
        # What TLS has decrypted and kept, which no poll would show.
        self._pending = sock.pending if isinstance(sock, ssl.SSLSocket) else None
        self._length_so_far = b""
        self._frame: bytes | bytearray = b""
        self._missing = memoryview(b"")

    def read(self) -> list[bytes | bytearray]:
        """Few frames, to be acted on while they are in the cache. Raises OSError at the end."""
        frames: list[bytes | bytearray] = []
        try:
            while not frames or (self._pending and self._pending()):
                if self._missing:
                    count = self.sock.recv_into(self._missing)
                    self._missing = self._missing[count:]
                    if not self._missing:
                        frames.append(self._frame)
                        self._frame, self._missing = b"", memoryview(b"")
                else:
                    count = len(data := self.sock.recv(RECORD_BYTES))
                    self._split(self._length_so_far + data, frames)
                if not count:
                    raise ConnectionResetError("the connection was closed")
                self.has_heard = True
        except WOULD_BLOCK:
            pass
        return frames

    def _split(self, data: bytes, frames: list[bytes | bytearray]) -> None:
        start, size_bytes = 0, len(data)
        while (body := start + LENGTH.size) <= size_bytes:
            start = body + LENGTH.unpack_from(data, start)[0]
            if start <= size_bytes:
                frames.append(data[body:start])
            elif not frames and (diverted := self._divert(data[body:], start - body)):
                self._frame, self._missing = diverted
            else:
                self._frame = bytearray(start - body)
                self._frame[: size_bytes - body] = data[body:]
                self._missing = memoryview(self._frame)[size_bytes - body :]
        self._length_so_far = data[start:]

    def write(self, sequencer: Sequencer) -> bool:
        """Returns whether there was anything to write. With no room for all, `unsent` has some."""
        unsent, had_any = self.unsent, False
        try:
            while True:
                if not unsent:
                    if (parts := sequencer.next_parts()) is None:
                        break
                    start, rest = parts
                    unsent.append(LENGTH.pack(len(start) + len(rest)) + start)
                    if rest:
                        unsent.append(rest)
                had_any = True
                if (count := self.sock.send(unsent[0])) == len(unsent[0]):
                    del unsent[0]
                else:
                    unsent[0] = memoryview(unsent[0])[count:]
        except WOULD_BLOCK:
            pass
        return had_any
