"""The two ends of a channel, which turn values into bytes in a ring and back."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from pickle import dumps, loads
from typing import Any

from shoal.experimental.channel.extents import HEADER_BYTES
from shoal.experimental.channel.relay import VALUE, Sender
from shoal.experimental.channel.ring import INLINE_BYTES, RingReader, RingWriter
from shoal.model.errors import RaySystemError
from shoal.model.settings import KIB
from shoal.worker.serialization import PLAIN_TYPES, Serialized, deserialize, serialize

_PLAIN = VALUE | 2
_HAS_REFS = 4
# A smaller value is copied out, so that a reader that keeps many does not pin an extent for each.
_IN_PLACE_BYTES = 64 * KIB
_SMALL_TYPES = PLAIN_TYPES - {bytes, str}


class UnreadableValue(RaySystemError):
    """It has been taken from the channel, and the next can be read."""


def encode(value: Any) -> bytes | Serialized:
    kind = type(value)
    if kind in _SMALL_TYPES or (kind in PLAIN_TYPES and len(value) < INLINE_BYTES):
        data = dumps(value, 5)
        if len(data) <= INLINE_BYTES:
            return data
    return serialize(value)


class Outlet:
    """For one thread at a time: those that share it take `lock`."""

    def __init__(self, writer: RingWriter, senders: list[Sender]) -> None:
        self.writer = writer
        self.lock = threading.Lock()
        self._senders = senders
        # References stay alive here until every reader must have borrowed them: until the value
        # has left this ring, and the ring of a relay too.
        self._lent: deque[tuple[int, object]] = deque()
        self._lent_for = writer.ring.depth * (2 if senders else 1)

    def write(self, encoded: bytes | Serialized, timeout_s: float | None) -> None:
        writer, small = self.writer, True
        writer.reserve(timeout_s)
        if isinstance(encoded, bytes):
            writer.publish(_PLAIN, len(encoded), 0, encoded)
        else:
            flags, size_bytes = VALUE | _HAS_REFS if encoded.refs else VALUE, encoded.size_bytes
            if small := size_bytes <= INLINE_BYTES:
                writer.publish(flags, size_bytes, 0, encoded.to_bytes())
            else:
                extent = writer.extents.allocate(size_bytes)
                mapping = writer.ring.file.mapping
                for offset, part in encoded.parts:
                    if view := memoryview(part):
                        mapping.write(extent + HEADER_BYTES + offset, view.cast("B"))
                writer.publish(flags, size_bytes, extent)
            if encoded.refs:
                self._lent.append((writer.position + self._lent_for, encoded.refs))
        for sender in self._senders:
            sender.on_written(small)
        while self._lent and self._lent[0][0] <= writer.position:
            self._lent.popleft()


class Inlet:
    """For one thread at a time: those that share it take `lock`."""

    def __init__(
        self, reader: RingReader, after_borrows: Callable[[Callable[[], object]], None]
    ) -> None:
        self.reader = reader
        self.lock = threading.Lock()
        self._after_borrows = after_borrows

    def read(self, timeout_s: float | None) -> Any:
        flags, data = self.reader.take(timeout_s, _HAS_REFS)
        if flags == _PLAIN:
            return loads(data)
        try:
            return deserialize(bytes(data) if len(data) < _IN_PLACE_BYTES else data)
        except Exception as error:
            text = f"A value from a channel cannot be unpickled in this process: {error!r}"
            raise UnreadableValue(text) from error
        finally:
            if flags & _HAS_REFS:
                reader = self.reader
                self._after_borrows(lambda: reader.release())  # keeps the ring mapped
