"""Keeps signal handlers out of Shoal's bookkeeping.

Python runs a handler between any two bytecodes of the main thread. One that raises there, as
Ctrl-C's and a cancel's do, would leave a message half handled or a count half changed, and inside a
finalizer its exception would be lost. One that waits there, as a SIGTERM handler that saves a
checkpoint does, could wait for ever. So handlers are wrapped, and a signal is put off

    while the process's lock is held                        for as long as that takes
    in `worker/*.py`, `client/`, and `@uninterrupted` code  for up to a second, as they may run
    in any finalizer                                        users' code, such as a `__reduce__`

The innermost frame that says anything decides, and those that sleep are `@interruptible`. All this
is read off the stack when a signal comes, so calls pay nothing for it.

A signal that is put off is handled at the first call or return where that is safe, which a profile
hook finds. A thread sends it again in case no call follows, or a profiler has the hook. The thread
alone would not do: it tends to get the GIL at system calls, which is where the lock is held.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` turns every result into an enum
import _thread
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

CANNOT_WAIT_HERE = (
    "This code has interrupted Shoal's own, as a __del__ method or a signal handler can, so it "
    "cannot wait here. Calls that it has made will still run."
)

_GUARDED = (_signal.SIGINT, _signal.SIGALRM, _signal.SIGTERM, _signal.SIGUSR1)
_BOOKKEEPING_PACKAGES = ("shoal.worker", "shoal.client")
_FINALIZING_MODULES = ("weakref", "_weakrefset")
_PATIENCE_S = 1.0
_RESEND_S = 0.005
_HANDLER_FRAMES = 60
_getsignal = _signal.getsignal

_may_be_interrupted: dict[CodeType, bool] = {}
_put_off: dict[int, _Guard] = {}  # whoever takes a signal out of here delivers it


def interruptible(function: _Function) -> _Function:
    """Marks bookkeeping that an exception may leave at any point."""
    _may_be_interrupted[function.__code__] = True
    return function


def uninterrupted(function: _Function) -> _Function:
    """Marks bookkeeping that lies outside the packages which are all bookkeeping."""
    _may_be_interrupted[function.__code__] = False
    return function


@interruptible
def sleep_on(bell: _thread.LockType, timeout_s: float) -> None:
    """Until another thread releases `bell`. With -1 there is no limit."""
    bell.acquire(timeout=timeout_s)


def has_stack_to_spare() -> bool:
    """Messages are handled on the caller's stack, and must not run out of it half way."""
    try:
        sys._getframe(sys.getrecursionlimit() - _HANDLER_FRAMES)
    except ValueError:
        return True
    return False


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_delicate(innermost: FrameType | None) -> bool:
    for frame in frames_from(innermost):
        if (marked := _may_be_interrupted.get(frame.f_code)) is not None:
            return not marked
        module = str(frame.f_globals.get("__name__"))
        if (
            module.rpartition(".")[0] in _BOOKKEEPING_PACKAGES
            or module in _FINALIZING_MODULES
            or frame.f_code.co_name == "__del__"
        ):
            return True
    return False


class _Guard:
    def __init__(self, handler: Callable[[int, FrameType | None], Any], lock: Any) -> None:
        self.handler = handler
        self.lock = lock
        self._give_up_at = 0.0  # while a signal is put off

    def __call__(self, number: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        self._give_up_at = self._give_up_at or now + _PATIENCE_S
        if not self.lock._is_owned() and (now > self._give_up_at or not _is_delicate(frame)):
            self.deliver(number, frame)
        elif number not in _put_off:
            _put_off[number] = self
            if sys.getprofile() is None:
                sys.setprofile(_deliver_when_safe)
            try:
                _thread.start_new_thread(_resend, (threading.get_ident(), number))
            except RuntimeError:  # the interpreter is exiting
                pass

    @interruptible
    def deliver(self, number: int, frame: FrameType | None) -> None:
        self._give_up_at = 0.0
        _put_off.pop(number, None)
        self.handler(number, frame)

    def __eq__(self, other: object) -> bool:
        return other is self or other == self.handler

    def __hash__(self) -> int:
        return hash(self.handler)


def _deliver_when_safe(frame: FrameType, event: str, _arg: object) -> None:
    if not _put_off:
        sys.setprofile(None)
    # Not round a built-in, which may be the `__exit__` that releases a lock of the program's.
    elif event in ("call", "return") and not _is_delicate(frame):
        for number, guard in list(_put_off.items()):
            if not guard.lock._is_owned() and _put_off.pop(number, None) is not None:
                guard.deliver(number, frame)


def _resend(thread_id: int, number: int) -> None:
    time.sleep(_RESEND_S)
    if _put_off.pop(number, None) and callable(_getsignal(number)):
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
