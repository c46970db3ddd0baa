"""Receiving a chunk of a large value where it belongs, and not into a frame that is then copied."""

from __future__ import annotations

import re
from collections.abc import Callable

from msgspec import msgpack

from shoal.client.frames import HEADER_BYTES, frame_header, numbers_of
from shoal.client.messages import Chunk
from shoal.client.sequencing import Sequencer

# By a chunk's request, offset and size.
RoomFor = Callable[[int, int, int], "memoryview | None"]

# In MessagePack, as `Sequencer` writes it: a list of one `Chunk`, up to its data.
_NUMBER = rb"([\x00-\x7f]|\xcc.|\xcd.{2}|\xce.{4}|\xcf.{8})"
_LONE_CHUNK = re.compile(rb"\xdd\0\0\0\x01\x94\x01%b%b\xc6(.{4})" % (_NUMBER, _NUMBER), re.DOTALL)


class Landing:
    def __init__(self, sequencer: Sequencer, room_for: RoomFor) -> None:
        self._sequencer = sequencer
        self._room_for = room_for
        self.stand_in: bytes | None = None  # for the frame that is landing: it has no messages
        self._chunk: Chunk | None = None

    def divert(self, start: bytes, frame_bytes: int) -> tuple[bytes, memoryview] | None:
        """For `FramedSocket`. All earlier frames must have been acted on."""
        if (found := _LONE_CHUNK.match(start, HEADER_BYTES)) is None:
            return None
        size_bytes, (sequence, acknowledged) = int.from_bytes(found[3], "big"), numbers_of(start)
        # One that is sent again may be of a value that has been rebuilt since.
        if found.end() + size_bytes != frame_bytes or not self._sequencer.is_next(sequence):
            return None
        request, offset = msgpack.decode(found[1]), msgpack.decode(found[2])
        if (room := self._room_for(request, offset, size_bytes)) is None or len(room) != size_bytes:
            return None
        room[: len(start) - found.end()] = start[found.end() :]
        self.stand_in = frame_header(sequence, acknowledged, 0)
        self._chunk = Chunk(request, offset, room)
        return self.stand_in, room[len(start) - found.end() :]

    def take(self) -> Chunk:
        """Once the stand-in has been read."""
        chunk, self._chunk = self._chunk, None
        assert chunk is not None
        self._sequencer.beat()  # the session holds the value until it hears
        return chunk
