"""Keeps signal handlers out of the sections that hold the process's lock.

Python runs a handler between any two bytecodes of the main thread. One that raises there, as
Ctrl-C's does, would leave a message half handled, and one that waits there, as a SIGTERM handler
that saves a checkpoint does, would wait for ever. So handlers are wrapped: a signal that finds the
lock held is sent again a moment later.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` turns every result into an enum
import _thread
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

_GUARDED = (_signal.SIGINT, _signal.SIGALRM, _signal.SIGTERM, _signal.SIGUSR1)
_RESEND_S = 0.0005
_getsignal = _signal.getsignal


class _Guard:
    def __init__(self, handler: Callable[[int, FrameType | None], Any], lock: Any) -> None:
        self.handler = handler
        self.lock = lock

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.lock._is_owned():
            _thread.start_new_thread(_resend, (threading.get_ident(), number))
        else:
            self.handler(number, frame)

    def __eq__(self, other: object) -> bool:
        return other is self or other == self.handler

    def __hash__(self) -> int:
        return hash(self.handler)


def _resend(thread_id: int, number: int) -> None:
    time.sleep(_RESEND_S)
    if callable(_getsignal(number)):
        _signal.pthread_kill(thread_id, number)


def guard_handlers(lock: object) -> None:
    """Cheap when they are guarded already. A program may set new ones at any time."""
    for number in _GUARDED:
        handler = _getsignal(number)
        if type(handler) is _Guard:
            handler.lock = lock
        elif callable(handler) and threading.current_thread() is threading.main_thread():
            # asyncio acts later, on its loop, and would hear a signal that is sent again twice.
            if getattr(handler, "__module__", None) != "asyncio.unix_events":
                _signal.signal(number, _Guard(handler, lock))


def restore_handlers() -> None:
    if threading.current_thread() is threading.main_thread():
        for number in _GUARDED:
            if type(handler := _getsignal(number)) is _Guard:
                _signal.signal(number, handler.handler)
