"""Drawing the progress bars of all of a job's processes, each on a line of its own."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from shoal.wire.messages.calls import Progress
from shoal.worker.printing import write_safely


class ProgressBars:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        # By the process that reports them, then by position and number.
        self._bars: dict[object, dict[tuple[int, int], Any]] = {}
        self._has_complained = False

    def show(self, source: object, progress: Progress) -> None:
        try:
            with self._lock:
                self._show(source, progress)
        except Exception as error:  # no tqdm, or a stream that is closed: the job goes on
            if not self._has_complained:
                self._has_complained = True
                write_safely(sys.stderr, f"shoal: Progress bars cannot be drawn: {error}.\n")

    def _show(self, source: object, progress: Progress) -> None:
        from tqdm import tqdm

        key = progress.position, progress.number
        if (bar := self._bars.get(source, {}).get(key)) is None:
            if progress.closed:
                return
            self._bars.setdefault(source, {})[key] = bar = tqdm(
                desc=progress.description,
                total=progress.total,
                initial=progress.done,
                unit=progress.unit,
                unit_scale=True,
                dynamic_ncols=True,
                leave=False,
            )
            if self._in_order()[-1] is not bar:  # tqdm has given it the last line
                with self.hidden():
                    pass
            return
        bar.desc, bar.n, bar.total = progress.description, progress.done, progress.total
        bar.refresh()
        if progress.closed:
            self._close(source, [key])

    def forget(self, source: object) -> None:
        """Its process has ended."""
        if source in self._bars:
            with self._lock, suppress(Exception):
                self._close(source, list(self._bars[source]))

    def _close(self, source: object, keys: list[tuple[int, int]]) -> None:
        with self.hidden():
            closed = [self._bars[source].pop(key) for key in keys]
            if not self._bars[source]:
                del self._bars[source]
            for bar in closed:
                bar.close()

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Afterwards they are drawn again, in order, below what was written meanwhile."""
        if not self._bars:
            yield
            return
        with self._lock:
            with suppress(Exception):
                for bar in self._in_order():
                    bar.clear()
            try:
                yield
            finally:
                with suppress(Exception):
                    for line, bar in enumerate(self._in_order()):
                        bar.pos = -line  # tqdm does not move a bar whose position is negative
                        bar.refresh()

    def _in_order(self) -> list[Any]:
        return [own[key] for own in self._bars.values() for key in sorted(own)]


bars = ProgressBars()
