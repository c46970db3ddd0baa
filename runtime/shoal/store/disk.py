"""Spill files and fallback files. Everything here blocks, and runs on threads.

A node keeps its files in a folder of its own in each spill directory, and holds a lock on that
folder for as long as it lives. A spill file is the bytes of its objects, end to end. Offsets and
checksums stay in the object table: only the agent that wrote a file ever reads it.
"""

from __future__ import annotations

import errno
import fcntl
import itertools
import os
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from shoal.model.settings import MIB
from shoal.store.disk_room import DiskRoom
from shoal.store.table import Extent, Slot, SpillFile

FOLDER_PREFIX = "shoal-objects-v1-"
STEP_BYTES = MIB  # small enough to be still in the cache when it is checksummed
_PUNCH_HOLE_AND_KEEP_SIZE = 0x03
_PASSING_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)

_Result = TypeVar("_Result")


class DamagedError(Exception):
    """A spill file does not hold what was written to it."""


class Disk:
    def __init__(self, directories: list[str], node_id: bytes, room: DiskRoom) -> None:
        self.directories = [os.path.abspath(directory) for directory in directories]
        self._folder_name = FOLDER_PREFIX + node_id[:8].hex()
        self._room = room
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._folder_locks: dict[str, int] = {}
        self._closed = False

    def spill(self, objects: list[tuple[Slot, memoryview]]) -> dict[Slot, Extent]:
        """Write one file. Objects that are freed meanwhile are left out."""

        def fill(fd: int, path: str) -> dict[Slot, Extent]:
            file, offset, written = SpillFile(path), 0, {}
            for slot, data in objects:
                checksum = 0
                for start in range(0, len(data), STEP_BYTES):
                    if slot.entry is None:
                        break
                    step = data[start : start + STEP_BYTES]
                    checksum = zlib.crc32(step, checksum)
                    write_all(fd, step, offset + start)
                else:
                    written[slot] = Extent(file, offset, checksum)
                    offset += len(data)
            if not written:
                os.unlink(path)
            return written

        return self._new_file("spill", sum(len(data) for _, data in objects), fill)

    def create_fallback(self, size_bytes: int) -> str:
        def fill(fd: int, path: str) -> str:
            os.posix_fallocate(fd, 0, max(size_bytes, 1))
            return path

        return self._new_file("fallback", size_bytes, fill)

    def remove_abandoned(self) -> None:
        """Remove the folders of nodes that were killed."""
        for directory in self.directories:
            try:
                names = [name for name in os.listdir(directory) if name.startswith(FOLDER_PREFIX)]
            except OSError:
                continue
            for folder in (os.path.join(directory, name) for name in names):
                try:
                    fd = _lock_folder(folder, fcntl.LOCK_NB)
                except OSError:
                    continue
                _remove_folder(folder, fd)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._folder_locks:
                _remove_folder(*self._folder_locks.popitem())

    def _new_file(self, kind: str, size_bytes: int, fill: Callable[[int, str], _Result]) -> _Result:
        """Directories take turns. Raises OSError if none can take the file."""
        number, refusals = next(self._numbers), []
        first = number % len(self.directories)
        for directory in self.directories[first:] + self.directories[:first]:
            path = os.path.join(directory, self._folder_name, f"{kind}-{number}")
            try:
                fd = self._create(path)
                try:
                    with self._room.reserve(directory, size_bytes):
                        return fill(fd, path)
                finally:
                    os.close(fd)
            except OSError as error:
                remove_files([path])
                refusals.append(f"{directory}: {error.strerror}")
        raise OSError("; ".join(refusals))

    def _create(self, path: str) -> int:
        folder = os.path.dirname(path)
        with self._lock:
            if self._closed:
                raise OSError(errno.ESHUTDOWN, "the node is stopping")
            # The folder may be swept away: by a starting node before it is locked, or by a person.
            while folder not in self._folder_locks or not os.path.isdir(folder):
                if folder in self._folder_locks:
                    os.close(self._folder_locks.pop(folder))
                os.makedirs(folder, 0o700, exist_ok=True)
                try:
                    self._folder_locks[folder] = _lock_folder(folder, 0)
                except FileNotFoundError:
                    continue
            return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)


def _lock_folder(folder: str, flags: int) -> int:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | flags)
    except OSError:
        # Where a file system has no locks, the owner does without and nobody sweeps.
        if flags & fcntl.LOCK_NB:
            os.close(fd)
            raise
    return fd


def _remove_folder(folder: str, lock_fd: int) -> None:
    try:
        for name in os.listdir(lock_fd):
            try:
                os.unlink(name, dir_fd=lock_fd)
            except FileNotFoundError:
                pass
        os.rmdir(folder)
    except OSError:
        pass
    finally:
        os.close(lock_fd)


def remove_files(paths: list[str]) -> None:
    for path in paths:
        try:
            os.unlink(path)
        except OSError:
            pass


def punch_holes(ranges: dict[str, list[tuple[int, int]]]) -> None:
    """Give back the blocks of these offsets and sizes, where the file system can."""
    import ctypes

    fallocate = ctypes.CDLL(None).fallocate
    fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]
    for path, holes in ranges.items():
        try:
            with open(path, "r+b", 0) as file:
                for offset, size_bytes in holes:
                    fallocate(file.fileno(), _PUNCH_HOLE_AND_KEEP_SIZE, offset, size_bytes)
        except OSError:
            pass


def write_all(fd: int, data: memoryview, offset: int) -> None:
    while data:
        count = os.pwrite(fd, data, offset)
        data, offset = data[count:], offset + count


def read_extent(extent: Extent, buffers: Iterator[memoryview]) -> Iterator[memoryview]:
    """Fill and yield each buffer in turn. The bytes can be trusted only once this has ended."""
    path, offset, checksum = extent.file.path, extent.offset, 0
    try:
        fd = os.open(path, os.O_RDONLY)
    except OSError as error:
        if error.errno in _PASSING_ERRORS:
            raise
        raise DamagedError(f"its spill file {path} cannot be opened: {error.strerror}") from None
    try:
        for buffer in buffers:
            rest = buffer
            while rest:
                try:
                    count = os.preadv(fd, [rest], offset)
                except OSError as error:
                    raise DamagedError(f"its spill file {path} is unreadable: {error}") from None
                if not count:
                    raise DamagedError(f"its spill file {path} has been cut short")
                rest, offset = rest[count:], offset + count
            checksum = zlib.crc32(buffer, checksum)
            yield buffer
    finally:
        os.close(fd)
    if checksum != extent.checksum:
        raise DamagedError(f"its spill file {path} has been changed")
