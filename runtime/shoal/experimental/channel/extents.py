"""Room for values that do not fit a slot, in the part of a ring's file that grows.

Readers use such a value in place. Each posts the extent's semaphore when its last view is gone, and
until all have, the writer uses other extents. So an array that a reader keeps never changes, and
never holds the writer up.
"""

from __future__ import annotations

import os
import threading
from collections import defaultdict, deque

from shoal.experimental.channel.semaphores import SEMAPHORE_BYTES, Semaphore
from shoal.model.memory_files import create_memory_file
from shoal.store.allocator import CHUNK_BYTES
from shoal.store.forks import Fork, watch_forks
from shoal.store.mapping import ArenaMapping

HEADER_BYTES = SEMAPHORE_BYTES
_OLD_CHECKS = 2  # for each value written, however many the readers keep


def _in_chunks(size_bytes: int) -> int:
    return size_bytes + -size_bytes % CHUNK_BYTES


class SharedFile:
    """A sparse memory file with no name. It ends with the last process that maps it."""

    def __init__(self, fd: int) -> None:
        self.mapping = ArenaMapping(fd)

    @classmethod
    def create(cls, ring_bytes: int, buffer_bytes: int) -> SharedFile:
        fd = create_memory_file("shoal-channel")
        os.ftruncate(fd, _in_chunks(ring_bytes) + _in_chunks(buffer_bytes))
        return cls(fd)

    def covering(self, end: int) -> ArenaMapping:
        """An older, shorter mapping lasts as long as its views."""
        if end > (mapping := self.mapping).size_bytes:
            mapping = self.mapping = ArenaMapping(mapping.reopen())
        return mapping

    def grow_to(self, end: int) -> None:
        if end > self.mapping.size_bytes:
            os.ftruncate(self.mapping.fd, _in_chunks(2 * end))
            self.covering(end)


class HeldExtents:
    """A reader's side. A child that it forks holds what it held, until the child ends."""

    def __init__(self, file: SharedFile) -> None:
        self._file = file
        self._pid = os.getpid()
        self._held: dict[int, list[Fork]] = {}  # by offset
        self._left_to_children: deque[tuple[int, list[Fork]]] = deque()
        self._last_fork: Fork | None = None
        self._has_viewed = False
        watch_forks(self)

    def view(self, offset: int, size_bytes: int) -> memoryview:
        self._has_viewed = True
        for _ in range(min(_OLD_CHECKS, len(self._left_to_children))):
            self._give_back(*self._left_to_children.popleft())
        mapping = self._file.covering(offset + HEADER_BYTES + size_bytes)
        forks = self._held[offset] = []
        if (fork := self._last_fork) is not None and not fork.has_happened:
            forks.append(fork)
        return mapping.pinned_view(offset + HEADER_BYTES, size_bytes, offset, self._on_release)

    def before_fork(self) -> Fork | None:
        if not self._has_viewed:
            return None
        fd = self._file.mapping.fd
        fork = self._last_fork = Fork(fd)
        for forks in list(self._held.values()):
            forks[:] = *(each for each in forks if each.has_heirs(fd)), fork
        return fork

    def _on_release(self, offset: int) -> None:
        if os.getpid() == self._pid and (forks := self._held.pop(offset, None)) is not None:
            self._give_back(offset, forks)

    def _give_back(self, offset: int, forks: list[Fork]) -> None:
        mapping = self._file.mapping
        if forks and any(fork.has_heirs(mapping.fd) for fork in forks):
            self._left_to_children.append((offset, forks))
        else:
            Semaphore(mapping.address + offset).post()


class _Extent:
    __slots__ = ("offset", "capacity_bytes", "readers")

    def __init__(self, offset: int, capacity_bytes: int) -> None:
        self.offset = offset
        self.capacity_bytes = capacity_bytes
        self.readers = 0


class Extents:
    """The writer's side. Sizes are powers of two: only the pages that are written cost memory."""

    def __init__(self, file: SharedFile, ring_bytes: int, readers: int, warm_limit: int) -> None:
        self._file = file
        self._end = _in_chunks(ring_bytes)
        self._readers = readers
        self._warm_limit = warm_limit
        self._lock = threading.Lock()
        self._recent: list[_Extent] = []
        self._kept: deque[_Extent] = deque()  # by a reader, for longer than a turn of the ring
        self._warm: list[_Extent] = []
        self._cold: defaultdict[int, list[_Extent]] = defaultdict(list)
        self._page_returns = 0

    def allocate(self, size_bytes: int) -> int:
        """The offset of an extent. Its value starts HEADER_BYTES in."""
        with self._lock:
            self._collect(_OLD_CHECKS)
            extent = self._choose(1 << (size_bytes + HEADER_BYTES - 1).bit_length())
            self._cool(self._warm_limit)
            mapping = self._file.mapping
            mapping.prepare(extent.offset, HEADER_BYTES + size_bytes)
            Semaphore(mapping.address + extent.offset).initialize(0)
            extent.readers = self._readers
            self._recent.append(extent)
            if len(self._recent) > self._warm_limit:
                self._kept.append(self._recent.pop(0))
            return extent.offset

    def trim(self) -> None:
        """Give back all that no reader holds, since one kept array keeps the file itself."""
        with self._lock:
            self._collect(len(self._kept))
            self._cool(0)

    def _collect(self, old_checks: int) -> None:
        self._recent = [extent for extent in self._recent if not self._reclaim(extent)]
        for _ in range(min(old_checks, len(self._kept))):
            if not self._reclaim(extent := self._kept.popleft()):
                self._kept.append(extent)

    def _reclaim(self, extent: _Extent) -> bool:
        released = Semaphore(self._file.mapping.address + extent.offset)
        while extent.readers and not released.try_take():
            extent.readers -= 1
        if not extent.readers:
            self._warm.append(extent)
        return not extent.readers

    def _choose(self, capacity_bytes: int) -> _Extent:
        for extent in reversed(self._warm):
            if extent.capacity_bytes == capacity_bytes:
                self._warm.remove(extent)
                return extent
        if cold := self._cold[capacity_bytes]:
            return cold.pop()
        offset = self._end + -self._end % min(capacity_bytes, CHUNK_BYTES)
        self._file.grow_to(offset + capacity_bytes)
        self._end = offset + capacity_bytes
        return _Extent(offset, capacity_bytes)

    def _cool(self, limit: int) -> None:
        while len(self._warm) > limit:
            extent = self._warm.pop(0)
            self._file.mapping.return_pages(extent.offset, extent.capacity_bytes)
            self._cold[extent.capacity_bytes].append(extent)
            if extent.capacity_bytes >= CHUNK_BYTES:
                self._page_returns += 1
                self._file.mapping.note_page_returns(self._page_returns)
