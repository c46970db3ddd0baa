"""Where objects lie in the arena, for every process of the node to read with no help.

The index is a table of buckets behind the arena's objects. A record is written by the object's
writer or by the agent, and only while its slot lives. Records that collide replace each other, and
a torn one fails its checksum: either way the reader asks the agent, which lists the object again.

    a reader                              the agent, before it reuses a listed place
    1. finds the place                    1. removes the record
    2. locks that byte of the file        2. asks whether that byte is locked
    3. finds the same place again         3. waits for as long as it is

So whichever comes first, one of them sees the other. The kernel ends a dead reader's locks.
"""

from __future__ import annotations

import struct
from zlib import crc32

INDEX_BYTES = 2**20

_RECORD = struct.Struct("=QI52p")  # the place, a checksum and the key
_FACTS = struct.Struct("<QQ")  # what the checksum covers beside the key: the place and the size
_BUCKETS = INDEX_BYTES // _RECORD.size
_EMPTY = bytes(_RECORD.size)


class Index:
    def __init__(self, memory: memoryview) -> None:
        self._memory = memory

    def add(self, key: bytes, size_bytes: int, place: int) -> None:
        digest = crc32(key)
        at, checksum = digest % _BUCKETS * _RECORD.size, _checksum(digest, place, size_bytes)
        # Not `pack_into`, which clears the record first, even if it stays the same.
        self._memory[at : at + _RECORD.size] = _RECORD.pack(place, checksum, key)

    def find(self, key: bytes, size_bytes: int) -> int | None:
        digest = crc32(key)
        place: int
        place, checksum, listed = _RECORD.unpack_from(
            self._memory, digest % _BUCKETS * _RECORD.size
        )
        return place if listed == key and checksum == _checksum(digest, place, size_bytes) else None

    def remove(self, key: bytes, place: int) -> None:
        self._clear_if(crc32(key) % _BUCKETS, place)

    def remove_place(self, place: int) -> None:
        """Whatever its key. This reads the whole table."""
        places = self._memory.cast("Q")[:: _RECORD.size // 8].tolist()
        for bucket in [bucket for bucket, each in enumerate(places) if each == place]:
            self._clear_if(bucket, place)

    def _clear_if(self, bucket: int, place: int) -> None:
        at = bucket * _RECORD.size
        if _RECORD.unpack_from(self._memory, at)[0] == place:
            self._memory[at : at + _RECORD.size] = _EMPTY


def _checksum(key_digest: int, place: int, size_bytes: int) -> int:
    return crc32(_FACTS.pack(place, size_bytes), key_digest)
