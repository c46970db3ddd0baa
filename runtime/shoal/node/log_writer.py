"""Workers' log files. Where they could get the pod evicted, new lines displace the oldest files."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

from shoal.model.settings import MIB
from shoal.store.disk_room import DiskRoom

_FILE_BYTES = 64 * MIB
_LIMIT_SHARE = 0.05
_LEAST_KEPT_BYTES = 16 * MIB  # on a node whose disk is short
_BLOCK_BYTES = 4096


class LogWriter:
    def __init__(self, folder: str, room: DiskRoom) -> None:
        # Takes a file's name, where the data begins in it, and the data.
        self.on_written: Callable[[str, int, bytes], object] = lambda *_: None
        self._folder = folder
        self._room = room
        self._is_watched = room.is_watched(folder)
        self._sizes: dict[str, int] = {}  # least recently written first
        self._total_bytes = 0
        self._most_bytes: float | None = None
        self._unchecked_bytes = 0

    def write(self, name: str, data: bytes) -> None:
        path = f"{self._folder}/{name}"
        with suppress(OSError), open(path, "ab", 0) as file:  # a full disk must not stop the node
            file.write(data)
            size_bytes = file.tell()
            self.on_written(name, size_bytes - len(data), data)
            self._unchecked_bytes += len(data)
            if self._most_bytes is None or self._unchecked_bytes > MIB:
                self._most_bytes, self._unchecked_bytes = self._allowance(), 0
            if size_bytes > min(_FILE_BYTES, self._most_bytes / 4):
                os.replace(path, f"{path}.1")
                self._total_bytes -= self._sizes.pop(path, 0)
                path = f"{path}.1"
            if self._is_watched:
                self._note(path, size_bytes + -size_bytes % _BLOCK_BYTES)
            while self._total_bytes > self._most_bytes:
                self._total_bytes -= self._sizes.pop(oldest := next(iter(self._sizes)))
                os.unlink(oldest)

    def _note(self, path: str, size_bytes: int) -> None:
        self._total_bytes += size_bytes - self._sizes.pop(path, 0)
        self._sizes[path] = size_bytes

    def _allowance(self) -> float:
        room, folder = self._room, self._folder
        most_bytes = (room.limit_bytes(folder) or float("inf")) * _LIMIT_SHARE
        if self._is_watched and room.disk_refusal(folder, 0):
            held_bytes = max(self._total_bytes, _LEAST_KEPT_BYTES)
            return min(most_bytes, held_bytes, self._most_bytes or held_bytes)
        return most_bytes
