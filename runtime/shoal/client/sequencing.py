"""Messages that arrive once and in order, over streams that break. Both ends use this.

Frames are numbered, and kept until the other side has acted on them. A new stream starts again
from the oldest that is kept, and the receiver drops what it has seen. No more is sent while
WINDOW_BYTES are unacknowledged, which bounds the memory of every process on the way. Large values
use only the room that other messages leave, so they hold up no call for long.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator

from shoal.client.frames import Part, frame_header, read_frame
from shoal.client.messages import Chunk, Message
from shoal.model.settings import KIB, MIB
from shoal.wire.frames import encode

WINDOW_BYTES = 32 * MIB
FRAME_BYTES = MIB
BEAT_S = 5.0  # a session sends a frame this often, even with nothing to say
_CHUNK_BYTES = FRAME_BYTES
_ACKNOWLEDGE_BYTES = 256 * KIB

# For both ends. With gRPC's own small frames and window, a large value costs thrice the CPU.
GRPC_OPTIONS = {
    "grpc.http2.max_frame_size": 2 * FRAME_BYTES,
    "grpc.http2.lookahead_bytes": WINDOW_BYTES // 2,
    "grpc.http2.bdp_probe": 0,
    "grpc.experimental.tcp_min_read_chunk_size": 256 * KIB,
}

# What is yet to be framed, the frames that are kept, the last confirmed, and the last acted on.
SavedSequence = tuple[list[bytes], list[bytes], int, int]

_ARRAY, _BINARY = b"\xdd", b"\xc6"  # MessagePack's marks, each followed by a length
_ARRAY_OF_ONE = b"\x91"


def chunks(request: int, parts: Iterable[tuple[int, bytes | memoryview]]) -> Iterator[Chunk]:
    for offset, part in parts:
        view = memoryview(part)
        for start in range(0, view.nbytes, _CHUNK_BYTES):
            yield Chunk(request, offset + start, view.cast("B")[start : start + _CHUNK_BYTES])


def _array_of(encoded: list[bytes]) -> bytes:
    return b"".join([_ARRAY, len(encoded).to_bytes(4, "big"), *encoded])


class Sequencer:
    """Any thread may send at any time. The other methods need one lock."""

    def __init__(self) -> None:
        self.outbox: deque[bytes] = deque()
        self._bulk: deque[Iterator[Message]] = deque()
        self._kept: deque[tuple[bytes, Part]] = deque()  # messages, and a last `Chunk`'s data
        self._kept_bytes = 0
        self._confirmed = 0  # the frame before the first that is kept
        self._written = 0  # the last frame on this stream
        self._received = 0
        self._acted_on = 0
        self._owed_bytes = 0  # acted on, and not acknowledged

    def send(self, message: Message) -> None:
        self.outbox.append(encode(message))

    def send_bulk(self, messages: Iterator[Message]) -> None:
        """They are made as there is room, after those of earlier calls."""
        self._bulk.append(messages)

    def restart(self) -> None:
        """For a new stream, which begins with a frame even if there is nothing to say."""
        self._written, self._owed_bytes = self._confirmed, _ACKNOWLEDGE_BYTES

    def beat(self) -> None:
        """There will be a frame, even if there is nothing to say."""
        self._owed_bytes = _ACKNOWLEDGE_BYTES

    def next_frame(self) -> bytes | None:
        return None if (parts := self.next_parts()) is None else b"".join(parts)

    def next_parts(self) -> tuple[bytes, Part] | None:
        """The next frame's start, and its rest: any part of a large value, which is not copied."""
        kept, position = self._kept, self._written - self._confirmed
        if position == len(kept) and self._kept_bytes < WINDOW_BYTES:
            if self._bulk or len(self.outbox) > 1:
                self._pack()
            elif self.outbox:
                kept.append((alone := _ARRAY_OF_ONE + self.outbox.popleft(), b""))
                self._kept_bytes += len(alone)
        if position < len(kept):
            sequence = self._written = self._written + 1
            messages, lent = kept[position]
        elif self._owed_bytes >= _ACKNOWLEDGE_BYTES:
            sequence, messages, lent = 0, b"", b""
        else:
            return None
        self._owed_bytes = 0
        return frame_header(sequence, self._acted_on, len(messages) + len(lent)) + messages, lent

    def _pack(self) -> None:
        outbox, encoded, size_bytes = self.outbox, [], 0
        lent: Part = b""
        while outbox and size_bytes < FRAME_BYTES:
            encoded.append(outbox.popleft())
            size_bytes += len(encoded[-1])
        while self._bulk and size_bytes < FRAME_BYTES and not lent:
            if (message := next(self._bulk[0], None)) is None:
                self._bulk.popleft()
            elif type(message) is Chunk and len(message.data) >= _ACKNOWLEDGE_BYTES:
                # Not copied. Such a frame is acknowledged at once, so the loan is short.
                empty = encode(Chunk(message.request, message.offset, memoryview(b"")))
                encoded.append(empty[:-2] + _BINARY + len(message.data).to_bytes(4, "big"))
                lent = message.data
            else:
                encoded.append(encode(message))
                size_bytes += len(encoded[-1])
        if encoded:
            self._kept.append((messages := _array_of(encoded), lent))
            self._kept_bytes += len(messages) + len(lent)

    def is_next(self, sequence: int) -> bool:
        return sequence == self._received + 1

    def accept(self, frame: bytes | bytearray) -> memoryview | None:
        """Its messages, unless they have been seen. Call `acted_on` once they are dealt with."""
        sequence, acknowledged, messages = read_frame(frame)
        if acknowledged > self._confirmed + len(self._kept):
            raise ValueError(f"frame {acknowledged} is acknowledged, and was never sent")
        while self._confirmed < acknowledged:
            self._confirmed += 1
            start, lent = self._kept.popleft()
            self._kept_bytes -= len(start) + len(lent)
        if self._written < acknowledged:
            self._written = acknowledged
        if sequence <= self._received:
            return None
        if sequence != self._received + 1:
            raise ValueError(f"frame {sequence} follows frame {self._received}")
        self._received += 1
        return messages

    def acted_on(self, messages: memoryview) -> None:
        self._acted_on += 1
        self._owed_bytes += len(messages)

    def unconfirmed(self) -> list[bytes]:
        """Lists of the messages that the other side is not known to have acted on."""
        return [*map(b"".join, self._kept), _array_of(list(self.outbox))]

    def save(self) -> SavedSequence:
        """Without bulk that is yet to be made, or frames that have not been acted on."""
        return list(self.outbox), [*map(b"".join, self._kept)], self._confirmed, self._acted_on

    def restore(self, saved: SavedSequence) -> None:
        outbox, kept, self._confirmed, self._acted_on = saved
        self.outbox, self._kept = deque(outbox), deque((frame, b"") for frame in kept)
        self._kept_bytes, self._received = sum(map(len, kept)), self._acted_on
        self.restart()

    @property
    def has_work(self) -> bool:
        """Whether `next_frame` may have something."""
        if self._owed_bytes >= _ACKNOWLEDGE_BYTES:
            return True
        return bool(self.outbox or self._bulk) and self._kept_bytes < WINDOW_BYTES
