"""A program may have made SIGPIPE fatal, and a socket with TLS takes no MSG_NOSIGNAL."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` turns every result into an enum
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def without_sigpipe(step: Callable[..., T], *args: Any) -> T:
    if _signal.getsignal(number := _signal.SIGPIPE) == _signal.SIG_IGN:
        return step(*args)
    usual = _signal.pthread_sigmask(_signal.SIG_BLOCK, [number])
    try:
        return step(*args)
    finally:
        if number in _signal.sigpending():
            _signal.sigwait([number])
        _signal.pthread_sigmask(_signal.SIG_SETMASK, usual)
