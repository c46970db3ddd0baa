"""Large copies on several threads, since one core cannot use all of the memory's bandwidth."""

from __future__ import annotations

import _thread
import os
from collections.abc import Callable

from shoal.model.settings import MIB

_LEAST_PART_BYTES = 8 * MIB
_MOST_THREADS = 4


def in_parts(size_bytes: int, copy: Callable[[int, int], object]) -> None:
    """Calls `copy` with the start and the size of each part. None runs on once this has ended."""
    count = size_bytes // _LEAST_PART_BYTES
    if count < 2 or (count := min(count, _MOST_THREADS, len(os.sched_getaffinity(0)))) < 2:
        copy(0, size_bytes)
        return
    step = -(-size_bytes // count)
    parts = [(start, min(step, size_bytes - start)) for start in range(0, size_bytes, step)]
    helpers = [_Helper(copy, part) for part in parts[1:]]
    try:
        for helper in helpers:
            helper.start()
        copy(*parts[0])
    finally:
        _stop(helpers)
    for helper in helpers:
        if not helper.has_copied:  # it got no core in time, or no thread at all
            copy(*helper.part)


class _Helper:
    def __init__(self, copy: Callable[[int, int], object], part: tuple[int, int]) -> None:
        self.part = part
        self.has_copied = False
        self.is_wanted = True
        self.copying = _thread.allocate_lock()
        self._copy = copy

    def start(self) -> None:
        try:
            _thread.start_new_thread(self._run, ())
        except RuntimeError:
            pass

    def _run(self) -> None:
        with self.copying:
            if self.is_wanted:
                self._copy(*self.part)
                self.has_copied = True


def _stop(helpers: list[_Helper]) -> None:
    """Even through an interrupt, after which the memory may be given to another object."""
    try:
        for helper in helpers:
            with helper.copying:
                helper.is_wanted = False
    except BaseException:
        _stop(helpers)
        raise
