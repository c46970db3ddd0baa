"""Knowing how long a forked child may read the shared memory that it inherits.

A child has copies of its parent's views, but no link on which to pin them. So for each fork the
parent locks a new byte of the shared file, and leaves the lock to the child alone. The lock belongs
to a mapping and not to a descriptor, so it lasts just as the views do: through further forks and
the closing of all files, until the last heir exits or starts another program. What was pinned at
the fork stays pinned until then.

`subprocess` and `posix_spawn` run none of this.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from shoal.store.arena import is_locked, lock_arena
from shoal.store.mapping import Mapping, keep_open


class Fork:
    """Made just before it happens. Without a `lock_byte`, nothing will tell of the child's end."""

    def __init__(self, fd: int, then: Callable[[], object] | None = None) -> None:
        self.has_happened = False
        self.lock_byte: int | None = None
        self._lock: Mapping | None = None
        self._then = then
        with suppress(OSError):
            own_fd, lock_byte = lock_arena(os.dup(fd))
            try:
                self._lock, self.lock_byte = keep_open(own_fd), lock_byte
            finally:
                os.close(own_fd)

    def leave_to_child(self) -> None:
        self._lock, self.has_happened = None, True
        if self._then is not None:
            self._then()

    def has_heirs(self, fd: int) -> bool:
        return self.lock_byte is None or is_locked(fd, self.lock_byte)


class Watcher(Protocol):
    def before_fork(self) -> Fork | None:
        """Any thread may be anywhere, so it takes no lock."""


_watchers: set[weakref.ref[Watcher]] = set()
_underway: dict[int, list[Fork]] = {}  # by thread
_inherited: list[Fork] = []


def watch_forks(watcher: Watcher) -> None:
    """For as long as it lives."""
    _watchers.add(weakref.ref(watcher, _watchers.discard))


def _before() -> None:
    forks = _underway[threading.get_ident()] = []
    for reference in list(_watchers):
        if (watcher := reference()) is not None and (fork := watcher.before_fork()) is not None:
            forks.append(fork)


def _in_parent() -> None:
    for fork in _underway.pop(threading.get_ident(), ()):
        fork.leave_to_child()


def _in_child() -> None:
    _inherited.extend(_underway.pop(threading.get_ident(), ()))
    _watchers.clear()


os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
