"""An entrypoint's output, on its way to the head."""

from __future__ import annotations

import threading
from collections.abc import Callable

from shoal.wire.job_records import LOG_PAGE_BYTES, LOG_PAGES_KEPT, page_key
from shoal.wire.messages.head import KvDelete, KvPut, Request


class OutputPages:
    """The end of the output. Writing never waits for the head, so a job runs on without one."""

    def __init__(self, space: str) -> None:
        self._space = space
        self._lock = threading.Lock()
        self._pages = {0: b""}
        self._last = 0
        self._changed: set[int] = set()
        self._stored: set[int] = set()

    def write(self, data: bytes) -> None:
        with self._lock:
            while data:
                if not (room := LOG_PAGE_BYTES - len(self._pages[self._last])):
                    self._last += 1
                    self._pages[self._last] = b""
                    self._pages.pop(self._last - LOG_PAGES_KEPT, None)
                    self._changed.discard(self._last - LOG_PAGES_KEPT)
                    continue
                self._pages[self._last] += data[:room]
                self._changed.add(self._last)
                data = data[room:]

    def tail(self, size_bytes: int) -> bytes:
        with self._lock:
            return (self._pages.get(self._last - 1, b"") + self._pages[self._last])[-size_bytes:]

    def send(self, ask: Callable[[Request], object]) -> str:
        """Brings the head's copy up to date. Returns why it refused a page, which is then kept."""
        with self._lock:
            changed, gone = sorted(self._changed), self._stored - self._pages.keys()
            self._changed, self._stored = set(), (self._stored - gone).union(changed)
            pages = [self._pages[number] for number in changed]
        for number in gone:
            ask(KvDelete(self._space, page_key(number)))
        for index, page in enumerate(pages):
            try:
                ask(KvPut(self._space, page_key(changed[index]), page))
            except ValueError as error:
                with self._lock:
                    self._changed.update(self._pages.keys() & changed[index:])
                return str(error)
        return ""
