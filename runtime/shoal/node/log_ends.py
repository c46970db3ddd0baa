"""Sending the head the ends of this node's logs, which a node that is killed cannot do later.

Nothing runs while nothing is printed. The first line after a silence goes almost at once.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

from shoal.model import ids
from shoal.wire.head_client import HeadClient
from shoal.wire.host import Host
from shoal.wire.kept_logs import FILE_BYTES, NODE_BYTES, LogEnds
from shoal.wire.messages.logs import Author, LogNews

_GATHER_S = 0.02
_PAUSE_S = 0.5
_OWN_LOG_S = 2.0
_BACKLOG_BYTES = 4 * NODE_BYTES


class LogEndSender:
    def __init__(self, host: Host, head: HeadClient, authors: Callable[[], list[Author]]) -> None:
        self._host = host
        self._head = head
        self._authors = authors
        self._ends = LogEnds()
        self._unsent: dict[str, int] = {}  # how many bytes at the end of each
        self._is_due = False
        self._sent_at = -_PAUSE_S
        self._own_path = ""
        self._own_bytes = 0
        head.on_connect.append(self._send_all)

    def on_written(self, name: str, start: int, data: bytes) -> None:
        self._ends.add(name, start, data)
        self._unsent[name] = self._unsent.pop(name, 0) + len(data)
        self._send_soon()

    def follow_own_log(self, path: str) -> None:
        """The node's own processes write to it directly."""
        self._own_path = path
        self._read_own_log()
        self._host.call_later(_OWN_LOG_S, lambda: self.follow_own_log(path))

    def _read_own_log(self) -> None:
        with suppress(OSError):
            if self._own_path and (size_bytes := os.stat(self._own_path).st_size) > self._own_bytes:
                with open(self._own_path, "rb") as file:
                    start = file.seek(max(self._own_bytes, size_bytes - FILE_BYTES))
                    data = file.read(FILE_BYTES)
                self._own_bytes = start + len(data)
                self.on_written(os.path.basename(self._own_path), start, data)

    def flush(self) -> None:
        self._read_own_log()
        self._send()

    def _send_all(self) -> None:
        """A head that has restarted has none of it."""
        self._unsent = dict.fromkeys(self._ends.files, FILE_BYTES)
        if self._unsent:
            self._send_soon()

    def _send_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            wait_s = max(self._sent_at + _PAUSE_S - self._host.now(), _GATHER_S)
            self._host.call_later(wait_s, self._send_on_time)

    def _send_on_time(self) -> None:
        self._is_due, self._sent_at, link = False, self._host.now(), self._head.link
        if link is not None and link.backlog_bytes > _BACKLOG_BYTES:  # heartbeats come first
            self._trim()
            self._send_soon()
        else:
            self._send()

    def _trim(self) -> None:
        self._ends.trim(NODE_BYTES)
        self._unsent = {name: n for name, n in self._unsent.items() if name in self._ends.files}

    def _send(self) -> None:
        self._trim()
        pieces = []
        for name, size_bytes in self._unsent.items():
            start, kept = self._ends.files[name]
            piece = kept[-size_bytes:]
            pieces.append((name, start + len(kept) - len(piece), piece))
        stems, self._unsent = {name.partition(".")[0] for name in self._unsent}, {}
        if pieces:
            authors = [a for a in self._authors() if ids.log_stem(a[1], a[2]) in stems]
            self._head.send(LogNews(pieces, authors))
