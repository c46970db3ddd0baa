"""`Frame` of client.proto, written and read without copying its messages.

The protobuf library takes longer over a large frame than the network does. With every field
present and of a fixed size, a frame is one header and then its messages, and is valid protobuf.
"""

from __future__ import annotations

import struct
from functools import lru_cache

Part = bytes | memoryview

_HEADER = struct.Struct("<BQBQB5s")
HEADER_BYTES = _HEADER.size
_SEQUENCE, _ACKNOWLEDGED, _MESSAGES = 0x09, 0x11, 0x1A  # a field's number, and its type


@lru_cache(1024)
def _length(n: int) -> bytes:
    """A varint, padded to five bytes."""
    low = n & 0x7F, n >> 7 & 0x7F, n >> 14 & 0x7F, n >> 21 & 0x7F
    return bytes([*(0x80 | bits for bits in low), n >> 28])


def frame_header(sequence: int, acknowledged: int, messages_bytes: int) -> bytes:
    length = _length(messages_bytes)
    return _HEADER.pack(_SEQUENCE, sequence, _ACKNOWLEDGED, acknowledged, _MESSAGES, length)


def numbers_of(start: bytes) -> tuple[int, int]:
    """The sequence number and the acknowledgement, of a frame that begins with `frame_header`."""
    _, sequence, _, acknowledged, _, _ = _HEADER.unpack_from(start)
    return sequence, acknowledged


def read_frame(data: bytes | bytearray) -> tuple[int, int, memoryview]:
    if len(data) >= _HEADER.size:
        first, sequence, second, acknowledged, third, length = _HEADER.unpack_from(data)
        usual = _SEQUENCE, _ACKNOWLEDGED, _MESSAGES, _length(len(data) - _HEADER.size)
        if (first, second, third, length) == usual:
            return sequence, acknowledged, memoryview(data)[_HEADER.size :]
    # Only now, since a session starts sooner without them.
    from google.protobuf.message import DecodeError

    from shoal.protocol.client_pb2 import Frame

    try:
        frame = Frame.FromString(bytes(data))
    except DecodeError:
        raise ValueError("a frame is malformed") from None
    return frame.sequence, frame.acknowledged, memoryview(frame.messages)
