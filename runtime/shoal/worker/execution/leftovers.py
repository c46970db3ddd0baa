"""A worker's streams, and undoing what one task has done to its process that fails the next.

Variables, imports and the working folder stay as a task leaves them, as in Ray: a module may set
them as it is imported, which happens only once.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` turns every result into an enum
import io
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from fcntl import F_GETFL, F_SETFL, fcntl
from time import time
from typing import Any

# A look costs a few system calls, so one of many quick calls in a row is not followed by one.
_LOOK_S = 0.001
# Flags that mean nothing to a pipe. They tell ours from other files more cheaply than `fstat`.
_MARKS = {1: os.O_NOATIME, 2: os.O_NOATIME | os.O_APPEND}


class _Lasting:
    """Logging's handlers, and an actor's later calls, go on using a stream that a call closes."""

    def close(self) -> None:
        pass


class _Bytes(_Lasting, io.FileIO):
    pass


class _Text(_Lasting, io.TextIOWrapper):
    def detach(self) -> Any:
        return self.buffer


def open_streams() -> None:
    """Unbuffered: output shows while a task runs, and none is lost when its worker is killed."""
    nothing = io.BufferedReader(_Bytes(0, closefd=False))
    sys.stdin = sys.__stdin__ = _Text(nothing, "utf-8")  # type: ignore[misc]
    sys.stdout = sys.__stdout__ = _stream(1)  # type: ignore[misc]
    sys.stderr = sys.__stderr__ = _stream(2)  # type: ignore[misc]


def _stream(fd: int) -> Any:
    return _Text(_Bytes(fd, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)


class Leftovers:
    """Takes the process as it is now for the right state."""

    def __init__(self, give_up: Callable[[], object]) -> None:
        self.stdout, self.stderr = sys.stdout, sys.stderr
        self.look_at = 0.0
        self._give_up = give_up
        self._pause_s = _LOOK_S
        self._pipes = [(fd, os.dup(fd), _mark(fd)) for fd in _MARKS]
        self._on_sigint = _signal.getsignal(_signal.SIGINT)
        self._folder = _folder()

    def clear(self) -> None:
        self.look_at = time() + self._pause_s
        if sys.stdout is not self.stdout or sys.stderr is not self.stderr:
            self._restore_streams()  # first: one that is dropped may close its descriptor
        for fd, copy, flags in self._pipes:
            try:
                is_intact = fcntl(fd, F_GETFL) == flags
            except OSError:
                is_intact = False
            if not is_intact:
                self._restore_pipe(fd, copy)
        if _signal.getsignal(_signal.SIGINT) is not self._on_sigint:  # a cancel comes by it
            _signal.signal(_signal.SIGINT, self._on_sigint)
        if self._folder and not _folder():  # it went into a temporary one, which is gone
            with suppress(OSError):
                os.chdir(self._folder)

    def _restore_streams(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        sys.stdout, sys.stderr = self.stdout, self.stderr

    def _restore_pipe(self, fd: int, copy: int) -> None:
        self.look_at = self._pause_s = 0.0  # its next call will do the same
        with suppress(OSError):
            # It was closed, and its number has gone to a link or to a file that is still in use.
            if not os.get_inheritable(fd) or stat.S_ISSOCK(os.fstat(fd).st_mode):
                self._give_up()
                return
        os.dup2(copy, fd)
        _mark(fd)


def _mark(fd: int) -> int:
    """This makes it block, too."""
    with suppress(PermissionError):  # a task has changed its user
        fcntl(fd, F_SETFL, _MARKS[fd])
    return fcntl(fd, F_GETFL)


def _folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return ""
