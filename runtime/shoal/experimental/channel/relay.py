"""Values on their way to another node. They cross once, into a ring that its readers share."""

from __future__ import annotations

import queue
import socket
import struct
import threading
from collections.abc import Callable

from shoal.experimental.channel.extents import HEADER_BYTES
from shoal.experimental.channel.link import interrupt
from shoal.experimental.channel.ring import INLINE_BYTES, RingReader, RingWriter
from shoal.model.errors import RayChannelError

_FRAME = struct.Struct(">BQ")  # flags, size
VALUE = 1  # a flag that every value has


class Sender:
    """Stands for another node in the writer's ring, so values can wait there until it connects."""

    def __init__(self, writer: RingWriter, seat: int, acknowledged: bool) -> None:
        self.relay: bytes | None = None
        self._writer = writer
        self._reader = RingReader(writer.ring, seat)
        self._placed = 0
        self._keep_flags = VALUE if acknowledged else 0
        self._sock: socket.socket | None = None
        self._lock = threading.Lock()
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()

    def run(self, sock: socket.socket) -> None:
        """On a thread of its own, until the channel ends. Raises OSError."""
        self._sock = sock
        try:
            while not self._writer.ring.state[0]:
                with self._lock:
                    while self._reader.position < self._writer.position:
                        self._send_next(sock)
                self._bell.get()
        except RayChannelError:
            pass
        finally:
            with self._lock:
                sock.close()

    def on_written(self, small: bool) -> None:
        """A small value is sent by the thread that wrote it: waking another costs more."""
        if (sock := self._sock) is None:
            return
        # Behind values that the relay has no room for, a send could outlast the write's timeout.
        sent = self._placed if self._keep_flags else self._reader.position
        if small and sent + 1 == self._writer.position and self._lock.acquire(False):
            try:
                if self._reader.position == sent:
                    self._send_next(sock)
            except BaseException as error:
                interrupt(sock)  # half a frame may have gone. The relay ends the channel.
                if not isinstance(error, OSError):
                    raise
            finally:
                self._lock.release()
        else:
            self._bell.put(None)

    def on_placed(self) -> None:
        self._placed += 1
        self._reader.release()

    def _send_next(self, sock: socket.socket) -> None:
        flags, data = self._reader.take(None, self._keep_flags)
        header = _FRAME.pack(flags, len(data))
        if type(data) is bytes:
            sock.sendall(header + data)
        else:
            sock.sendall(header)
            sock.sendall(data)

    def stop(self) -> None:
        self._bell.put(None)
        if self._sock is not None:
            interrupt(self._sock)


def receive(sock: socket.socket, writer: RingWriter, on_placed: Callable[[], object]) -> None:
    """Fill a ring from a sender, until either ends. Raises OSError or RayChannelError."""
    with sock, sock.makefile("rb") as stream:
        while len(header := stream.read(_FRAME.size)) == _FRAME.size:
            flags, size_bytes = _FRAME.unpack(header)
            if size_bytes <= INLINE_BYTES:
                if len(data := stream.read(size_bytes)) < size_bytes:
                    return
                writer.reserve(None)
                writer.publish(flags, size_bytes, 0, data)
            else:
                writer.reserve(None)
                extent = writer.extents.allocate(size_bytes)
                with writer.ring.file.mapping.view(extent + HEADER_BYTES, size_bytes) as place:
                    if stream.readinto(place) < size_bytes:
                        return
                writer.publish(flags, size_bytes, extent)
            on_placed()
