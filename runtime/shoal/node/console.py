"""Submitted jobs' output on the node's own standard output, where log collectors look.

A thread writes it, so the agent never waits for the reader. A reader that falls far behind misses
the oldest output, and is told so. Lines are left as they are, for collectors that parse them, and
a heading says whose they are whenever that changes.
"""

from __future__ import annotations

import fcntl
import os
import select
import stat
import sys
import termios
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress

from shoal.model.settings import KIB, MIB

BACKLOG_BYTES = 16 * MIB
_ENTRY_BYTES = 128  # what a chunk costs beside its text
_WRITE_BYTES = 16 * KIB
_SHARED_PIPE_BYTES = MIB
_LAST_WORDS_S = 3.0


class Console:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._changed = threading.Condition()
        self._backlog: deque[tuple[str, bytes]] = deque()
        self._backlog_bytes = 0
        self._dropped_bytes = 0
        self._closing = False
        self._writer: threading.Thread | None = None

    def write(self, job: str, text: bytes) -> None:
        with self._changed:
            self._backlog.append((job, text))
            self._backlog_bytes += len(text) + _ENTRY_BYTES
            while self._backlog_bytes > BACKLOG_BYTES:
                self._dropped_bytes += len(self._pop()[1])
            self._changed.notify()
        if self._writer is None:
            self._writer = threading.Thread(target=self._run, name="shoal-console", daemon=True)
            self._writer.start()

    def close(self) -> None:
        """Gives the reader a moment to take the rest."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        if self._writer is not None:
            self._writer.join(_LAST_WORDS_S)

    def _pop(self) -> tuple[str, bytes]:
        job, text = self._backlog.popleft()
        self._backlog_bytes -= len(text) + _ENTRY_BYTES
        return job, text

    def _run(self) -> None:
        speaker, mid_line = None, False
        most_unread_bytes = self._share_of_pipe()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog or self._closing)
                if not self._backlog:
                    return
                job, text = self._pop()
                dropped_bytes, self._dropped_bytes = self._dropped_bytes, 0
            notes = ""
            if dropped_bytes:
                notes += f"shoal: {dropped_bytes} bytes of output came too fast to be shown here.\n"
            if job != speaker:
                notes += f"shoal: output of job {job!r}:\n"
            if notes:
                text = b"\n" * mid_line + notes.encode() + text
            speaker, mid_line = job, not text.endswith(b"\n")
            with suppress(OSError):  # the reader has gone, or the disk is full
                self._send(text, most_unread_bytes)

    def _share_of_pipe(self) -> int | None:
        """After `2>&1`, a pipe that is full would block whoever writes the node's own messages."""
        try:
            if not (
                stat.S_ISFIFO(os.fstat(self._fd).st_mode) and os.path.sameopenfile(self._fd, 2)
            ):
                return None
            with suppress(PermissionError):
                fcntl.fcntl(self._fd, fcntl.F_SETPIPE_SZ, _SHARED_PIPE_BYTES)
            return fcntl.fcntl(self._fd, fcntl.F_GETPIPE_SZ) // 4  # its pages may be half empty
        except OSError:
            return None

    def _send(self, text: bytes, most_unread_bytes: int | None) -> None:
        rest = memoryview(text)
        while rest:
            while most_unread_bytes is not None and self._unread_bytes() > most_unread_bytes:
                time.sleep(0.005)
            try:
                size_bytes = len(rest) if most_unread_bytes is None else _WRITE_BYTES
                rest = rest[os.write(self._fd, rest[:size_bytes]) :]
            except BlockingIOError:
                select.select([], [self._fd], [])

    def _unread_bytes(self) -> int:
        return int.from_bytes(fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4)), sys.byteorder)


class JobEcho:
    """One job's output on its way to the console, with the tokens cut out."""

    def __init__(self, console: Console, job: str, tokens: Callable[[], Collection[str]]) -> None:
        self._console, self._job, self._tokens = console, job, tokens
        self._held = b""  # what may be the start of a token
        self._mid_line = False

    def write(self, text: bytes) -> None:
        tokens = [os.fsencode(token) for token in self._tokens()]
        text = self._held + text
        for token in tokens:
            text = text.replace(token, b"[token]")
        starts = (n for each in tokens for n in range(len(each)) if text.endswith(each[:n]))
        cut = len(text) - max(starts, default=0)
        text, self._held = text[:cut], text[cut:]
        if text:
            self._mid_line = not text.endswith(b"\n")
            self._console.write(self._job, text)

    def close(self) -> None:
        """Ends the last line, as a container runtime shows none that has no end."""
        if self._held or self._mid_line:
            self._console.write(self._job, self._held + b"\n")
        self._held, self._mid_line = b"", False
