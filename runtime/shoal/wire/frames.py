"""A frame is a 4-byte length and a MessagePack list of messages."""

from __future__ import annotations

import socket
import struct
from typing import Any

import msgspec

from shoal.model.settings import MAX_FRAME_BYTES, MIB
from shoal.wire.messages import ALL_MESSAGES

_LENGTH = struct.Struct(">I")
_SPLIT_ABOVE_BYTES = 16 * MIB
_pack, _unpack_from = _LENGTH.pack, _LENGTH.unpack_from
_decode = msgspec.msgpack.Decoder(ALL_MESSAGES).decode


class FrameError(ValueError):
    pass


def _plain_text(value: object) -> str:
    """Users' names and labels may be of a subclass of str, such as numpy's."""
    if not isinstance(value, str):
        raise FrameError(f"a {type(value).__name__} cannot be encoded")
    return str.__str__(value)


encode = msgspec.msgpack.Encoder(enc_hook=_plain_text).encode


def encode_frames(messages: list[Any]) -> bytes:
    body = encode(messages)
    if len(body) > _SPLIT_ABOVE_BYTES:
        if (half := len(messages) // 2) > 0:
            return encode_frames(messages[:half]) + encode_frames(messages[half:])
        if len(body) > MAX_FRAME_BYTES:
            raise FrameError(f"a message of {len(body)} bytes is over {MAX_FRAME_BYTES}")
    return _pack(len(body)) + body


def decode_frames(data: memoryview, messages: list[Any]) -> int:
    """Append the messages of the whole frames in `data`. Returns how many bytes those took."""
    start, size = 0, len(data)
    while size - start >= 4:
        (length,) = _unpack_from(data, start)
        end = start + 4 + length
        if end > size:
            if length > MAX_FRAME_BYTES:
                raise FrameError(f"a frame of {length} bytes is over {MAX_FRAME_BYTES}")
            break
        try:
            messages += _decode(data[start + 4 : end])
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise FrameError(f"a frame is malformed: {error}") from None
        start = end
    return start


def read_frame(sock: socket.socket) -> list[Any]:
    """The messages of exactly one frame, from a blocking socket."""
    frame = bytearray()
    size = _LENGTH.size
    while len(frame) < size:
        if not (part := sock.recv(min(size - len(frame), MIB))):
            raise ConnectionError("it hung up")
        frame += part
        if len(frame) == _LENGTH.size:
            decode_frames(memoryview(bytes(frame)), [])  # refuses a length over the limit
            size += _unpack_from(frame)[0]
    messages: list[Any] = []
    decode_frames(memoryview(frame), messages)
    return messages
