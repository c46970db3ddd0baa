"""Hands out ranges of the arena.

Best fit, with the free range at the arena's end as the last resort. That keeps objects at low
offsets, on pages that have been used before, which are several times faster to write than new ones.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable

from shoal.model.settings import MIB

ALIGNMENT_BYTES = 64
CHUNK_BYTES = 2 * MIB  # a huge page: the unit in which memory is taken and given back


def padded(size_bytes: int) -> int:
    return max(size_bytes + -size_bytes % ALIGNMENT_BYTES, ALIGNMENT_BYTES)


class Allocator:
    def __init__(
        self, capacity_bytes: int, may_grow: Callable[[int, int], bool] = lambda *_: True
    ) -> None:
        """`may_grow` is asked before new pages are used: their bytes, and those used so far."""
        self._may_grow = may_grow
        self.capacity_bytes = capacity_bytes
        self.used_bytes = 0
        self._top = 0  # everything from here on is free
        self._holes: list[tuple[int, int]] = []  # (size, start), sorted
        self._end_by_start: dict[int, int] = {}
        self._start_by_end: dict[int, int] = {}
        self._touched = bytearray(-(-capacity_bytes // CHUNK_BYTES))
        self._touched_chunks = 0

    @property
    def largest_hole_bytes(self) -> int:
        return self._holes[-1][0] if self._holes else 0

    def allocate(self, size_bytes: int) -> int | None:
        size = padded(size_bytes)
        index = bisect_left(self._holes, (size, 0))
        if index < len(self._holes):
            start = self._holes[index][1]
            end = self._end_by_start[start]
            self._remove_hole(start, end)
            if start + size < end:
                self._add_hole(start + size, end)
        elif self._top + size <= self.capacity_bytes:
            start = self._top
            self._top += size
        else:
            return None
        self.used_bytes += size
        first, last = start // CHUNK_BYTES, (start + size - 1) // CHUNK_BYTES
        if fresh := self._touched.count(0, first, last + 1):
            if not self._may_grow(fresh * CHUNK_BYTES, self._touched_chunks * CHUNK_BYTES):
                self.free(start, size_bytes)
                return None
            self._touched[first : last + 1] = b"\1" * (last + 1 - first)
            self._touched_chunks += fresh
        return start

    def free(self, start: int, size_bytes: int) -> None:
        end = start + padded(size_bytes)
        self.used_bytes -= end - start
        if (before := self._start_by_end.get(start)) is not None:
            self._remove_hole(before, start)
            start = before
        if (after := self._end_by_start.get(end)) is not None:
            self._remove_hole(end, after)
            end = after
        if end == self._top:
            self._top = start
        else:
            self._add_hole(start, end)

    def take_idle_range(self, most_bytes: int) -> tuple[int, int] | None:
        """The start and size of whole chunks that were used and are free. Each is given once."""
        touched = self._touched
        large_holes = self._holes[bisect_left(self._holes, (CHUNK_BYTES, 0)) :]
        for size, start in [(len(touched) * CHUNK_BYTES - self._top, self._top), *large_holes]:
            stop = (start + size) // CHUNK_BYTES
            if (first := touched.find(1, -(-start // CHUNK_BYTES), stop)) >= 0:
                count = min(stop - first, most_bytes // CHUNK_BYTES)
                self._touched_chunks -= touched.count(1, first, first + count)
                touched[first : first + count] = bytes(count)
                return first * CHUNK_BYTES, count * CHUNK_BYTES
        return None

    def _add_hole(self, start: int, end: int) -> None:
        insort(self._holes, (end - start, start))
        self._end_by_start[start] = end
        self._start_by_end[end] = start

    def _remove_hole(self, start: int, end: int) -> None:
        del self._holes[bisect_left(self._holes, (end - start, start))]
        del self._end_by_start[start], self._start_by_end[end]
