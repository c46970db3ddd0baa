"""Saying a thing once."""

import math
import time
from collections.abc import Hashable

_PERIOD_S = 60.0

_said_at: dict[Hashable, float] = {}
_repeat_after_s = math.inf
_silenced = False


def log_once(key: Hashable) -> bool:
    """True the first time that this process asks about `key`."""
    now = time.monotonic()
    if _silenced or (key in _said_at and now - _said_at[key] < _repeat_after_s):
        return False
    _said_at[key] = now
    return True


def reset_log_once(key: Hashable) -> None:
    _said_at.pop(key, None)


def disable_log_once_globally() -> None:
    """From now on `log_once` is never true in this process."""
    global _silenced
    _silenced = True


def enable_periodic_logging() -> None:
    """From now on `log_once` is true again for a key a minute after it last was."""
    global _repeat_after_s
    _repeat_after_s = _PERIOD_S
