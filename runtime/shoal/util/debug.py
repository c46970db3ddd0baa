"""Saying a thing once."""

from collections.abc import Hashable

_seen: set[Hashable] = set()


def log_once(key: Hashable) -> bool:
    """True the first time that this process asks about `key`."""
    first = key not in _seen
    _seen.add(key)
    return first


def reset_log_once(key: Hashable) -> None:
    _seen.discard(key)
