"""How the room on the journal's disk is shared.

    the free room, down to the headroom     large values, such as uploads
    the headroom and most of the reserve    small values too, such as jobs' output
    the rest of the reserve                 only what the head needs in order to go on

The reserve is a file, so that nothing else can take its room. It is given up bit by bit as commits
need it, and taken again when there is room.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

from shoal.model.settings import KIB, MIB

RESERVE_NAME = "journal.reserve"

_HEADROOM_BYTES = 64 * MIB
_RESERVE_BYTES = 16 * MIB
_LEAST_RELEASE_BYTES = 64 * KIB

# The bytes that may yet be written, where something other than the disk's size bounds them.
Allowance = Callable[[], float]


class Disk:
    def __init__(self, folder: str, keeps_reserve: bool, allowance: Allowance) -> None:
        self._allowance = allowance
        self._folder = folder
        self._path = os.path.join(folder, RESERVE_NAME)
        stat = os.statvfs(folder)
        total_bytes = stat.f_blocks * stat.f_frsize
        self._headroom_bytes = min(_HEADROOM_BYTES, total_bytes // 8)
        reserve_bytes = min(_RESERVE_BYTES, total_bytes // 16)
        self._floor_bytes = reserve_bytes // 4
        self._wanted_bytes = reserve_bytes if keeps_reserve else 0
        self._held_bytes = os.path.getsize(self._path) if os.path.exists(self._path) else 0

    def free_bytes(self) -> int:
        stat = os.statvfs(self._folder)
        # A file system that has no fixed size reports none.
        return stat.f_bavail * stat.f_frsize if stat.f_blocks else 2**62

    def room_for_large(self) -> int:
        return int(min(self.free_bytes() - self._headroom_bytes, self._allowance()))

    def room_for_small(self) -> int:
        return self.free_bytes() + self._held_bytes - self._floor_bytes

    def fill_reserve(self) -> None:
        missing_bytes = self._wanted_bytes - self._held_bytes
        if missing_bytes > 0 and self.free_bytes() > missing_bytes + self._wanted_bytes:
            with suppress(OSError), open(self._path, "ab") as file:
                os.posix_fallocate(file.fileno(), 0, self._wanted_bytes)
                self._held_bytes = self._wanted_bytes

    def release_reserve(self, attempt: int) -> bool:
        """Twice as much at each attempt. False if none is left."""
        if not self._held_bytes:
            return False
        self._held_bytes = max(self._held_bytes - (_LEAST_RELEASE_BYTES << attempt), 0)
        with suppress(OSError):
            os.truncate(self._path, self._held_bytes)
        return True
