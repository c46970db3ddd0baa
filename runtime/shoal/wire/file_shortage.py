"""A process that is out of file descriptors.

Its connections are put off and not failed, since a broken link is taken for the peer's death. So
nothing is lost if descriptors are freed. Meanwhile the process says what is wrong.
"""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

CODES = (errno.EMFILE, errno.ENFILE)

_OVER_S = 1.0  # well over the pause between attempts
_LASTING_S = 1.0
_REPEAT_S = 60.0


class FileShortage:
    def __init__(self) -> None:
        self.listeners: list[Callable[[str], object]] = [_say]
        self._code = 0
        self._began_at = self._noted_at = self._told_at = float("-inf")

    def note(self, code: int) -> None:
        """A connection has just been put off."""
        now = monotonic()
        if now - self._noted_at > _OVER_S:
            self._began_at = now
        self._code, self._noted_at = code, now
        if now - self._told_at > _REPEAT_S:
            self._told_at = now
            for listener in self.listeners:
                listener(self._describe())

    def check(self) -> None:
        """Raises OSError if it has lasted, for a wait that might otherwise never end."""
        if monotonic() - _OVER_S < self._noted_at > self._began_at + _LASTING_S:
            raise OSError(self._code, self._describe())

    def _describe(self) -> str:
        return (
            f"{os.strerror(self._code)}: process {os.getpid()} is out of file descriptors (its "
            f"limit is {os.sysconf('SC_OPEN_MAX')}), so Shoal cannot open a connection. Close "
            "files, or raise the limit with `ulimit -n`."
        )


def _say(text: str) -> None:
    with suppress(Exception):  # the program may have closed the stream
        print(f"shoal: {text}", file=sys.stderr, flush=True)
