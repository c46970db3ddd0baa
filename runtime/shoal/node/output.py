"""What workers print: kept in the node's log folder, and sent to the job's driver by lines."""

from __future__ import annotations

import os
from collections.abc import Callable

from shoal.model.settings import KIB
from shoal.wire.loop import Loop

_READ_BYTES = 64 * KIB
# A line without an end, such as a progress bar, is sent after this long.
_PARTIAL_LINE_S = 0.5
_DRAIN_READS = 32
_TAIL_BYTES = 8 * KIB


class OutputPipe:
    def __init__(
        self,
        loop: Loop,
        fd: int,
        log: Callable[[bytes], object],
        forward: Callable[[bytes], object],
    ) -> None:
        self._loop = loop
        self._fd = fd
        self._log = log
        self._forward = forward
        self._tail = b""
        self._partial = b""
        self._partial_since = 0.0
        self._flush_due = False
        os.set_blocking(fd, False)
        loop.watch(fd, lambda _: self._read())

    def _read(self) -> bool:
        """Returns whether there may be more."""
        try:
            data = os.read(self._fd, _READ_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self._close()
            return False
        self._log(data)
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        if not self._partial or b"\n" in data:
            self._partial_since = self._loop.now()
        lines, newline, self._partial = (self._partial + data).rpartition(b"\n")
        if newline:
            self._forward(lines + newline)
        if len(self._partial) > _READ_BYTES:
            self._flush()
        elif self._partial and not self._flush_due:
            self._flush_due = True
            self._loop.call_later(_PARTIAL_LINE_S, self._flush_if_old)
        return True

    def _flush_if_old(self) -> None:
        """A line that has only just begun is not cut."""
        left_s = self._partial_since + _PARTIAL_LINE_S - self._loop.now()
        if self._partial and left_s > 0:
            self._loop.call_later(left_s, self._flush_if_old)
        else:
            self._flush_due = False
            self._flush()

    def _flush(self) -> None:
        partial, self._partial = self._partial, b""
        if partial:
            self._forward(partial)

    def tail(self) -> str:
        return self._tail.decode(errors="replace").strip()

    def drain(self) -> None:
        for _ in range(_DRAIN_READS):
            if self._fd < 0 or not self._read():
                break
        self._flush()

    def close(self) -> None:
        self.drain()
        self._close()

    def _close(self) -> None:
        if self._fd >= 0:
            self._flush()
            self._loop.unwatch(self._fd)
            os.close(self._fd)
            self._fd = -1
