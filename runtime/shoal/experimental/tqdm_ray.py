"""Progress bars for tasks and actors. The driver draws them all, so none garbles another."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Sized
from itertools import count
from time import monotonic
from typing import Any

from shoal.wire.messages.calls import Progress
from shoal.worker.progress_bars import bars
from shoal.worker.session import session

_numbers = count()


class tqdm:
    """The common part of `tqdm.tqdm`. `position` orders the bars of one process."""

    def __init__(
        self,
        iterable: Iterable[Any] | None = None,
        desc: str | None = None,
        total: float | None = None,
        unit: str | None = None,
        position: int | None = None,
        flush_interval_s: float | None = None,
    ) -> None:
        self.n: float = 0
        self.total = len(iterable) if total is None and isinstance(iterable, Sized) else total
        self._iterable = iterable
        self._description = desc or ""
        self._unit = unit or "it"
        self._position = int(position or 0)
        self._interval_s = 1.0 if flush_interval_s is None else flush_interval_s
        self._number = next(_numbers)
        self._due_at = 0.0
        self._closed = False

    def __iter__(self) -> Iterator[Any]:
        if self._iterable is None:
            raise ValueError("This bar was made without an iterable. Call update instead.")
        with self:
            for item in self._iterable:
                yield item
                self.update()

    def __enter__(self) -> tqdm:
        self.refresh()
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def set_description(self, desc: str | None) -> None:
        self._description = desc or ""
        self.refresh()

    def update(self, n: float = 1) -> None:
        self.n += n
        self.refresh()

    def refresh(self) -> None:
        """At most once in `flush_interval_s`."""
        if (now := monotonic()) >= self._due_at and not self._closed:
            self._due_at = now + self._interval_s
            self._report()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._report()

    def _report(self) -> None:
        backend = session.backend
        if backend is None or backend.node_access is None or not backend.execution.is_worker:
            bars.show(None, self._progress(""))
        elif backend.job.log_to_driver:
            backend.node_access.tell_driver(self._progress(f"(pid={os.getpid()}) "))

    def _progress(self, prefix: str) -> Progress:
        return Progress(
            self._number,
            f"{prefix}{self._description}".encode(errors="replace").decode(),
            float(self.n),
            None if self.total is None else float(self.total),
            str(self._unit),
            self._position,
            self._closed,
        )


def safe_print(*values: Any, **options: Any) -> None:
    """`print`, above the bars and not through them."""
    if options.get("file") not in (None, sys.stdout, sys.stderr):
        print(*values, **options)
        return
    with bars.hidden():
        print(*values, **options)
