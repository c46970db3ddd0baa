"""POSIX semaphores that lie in shared memory. One that no one sleeps on costs no system call."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from functools import partial

SEMAPHORE_BYTES = 128  # room for glibc's and musl's, and a cache line of its own on any processor

_holding_gil = ctypes.PyDLL(None)
_releasing_gil = ctypes.CDLL(None)
_has_clockwait = hasattr(_releasing_gil, "sem_clockwait")
_Timespec = ctypes.c_long * 2

# `os.sched_yield` keeps the GIL in older Pythons, and the awaited value may need another thread.
give_way: Callable[[], int] = _releasing_gil.sched_yield


class Semaphore:
    """Its user keeps the memory mapped. As in C, a result of 0 is success."""

    __slots__ = ("post", "try_take", "_pointer")

    def __init__(self, address: int) -> None:
        self._pointer = pointer = ctypes.c_void_p(address)
        self.post: Callable[[], int] = partial(_holding_gil.sem_post, pointer)
        self.try_take: Callable[[], int] = partial(_holding_gil.sem_trywait, pointer)

    def initialize(self, count: int) -> None:
        _holding_gil.sem_init(self._pointer, 1, count)

    def take(self, timeout_s: float, outcomes: list[int]) -> None:
        """Sleep, and add the result to `outcomes`.

        `map` and `extend` run no bytecode, so the result is kept even if Ctrl-C ended the sleep.
        """
        clock = time.CLOCK_MONOTONIC if _has_clockwait else time.CLOCK_REALTIME
        until = _Timespec(*divmod(time.clock_gettime_ns(clock) + int(timeout_s * 1e9), 10**9))
        if _has_clockwait:
            outcomes.extend(map(_releasing_gil.sem_clockwait, [self._pointer], [clock], [until]))
        else:
            outcomes.extend(map(_releasing_gil.sem_timedwait, [self._pointer], [until]))
