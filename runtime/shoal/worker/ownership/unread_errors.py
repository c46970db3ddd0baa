"""Errors that tasks raised and no one read, which would otherwise pass in silence."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable

from shoal.model.values import Failed

_SWITCHES = ("SHOAL_IGNORE_UNHANDLED_ERRORS", "RAY_IGNORE_UNHANDLED_ERRORS")
_REPORTED_NAMES = 1000


class UnreadErrors:
    """One error is the value of all its task's results, and of those of the tasks that follow."""

    def __init__(self) -> None:
        self.report: Callable[[str], object] | None = None
        self._holders: dict[int, tuple[Failed, int]] = {}
        self._reported: set[str] = set()

    def add(self, error: Failed) -> None:
        """It comes with one holder, which the caller drops."""
        if error.from_task and self.report is not None:
            self._holders[id(error)] = error, 1

    def hold(self, error: Failed) -> None:
        if (held := self._holders.get(id(error))) is not None:
            self._holders[id(error)] = error, held[1] + 1

    def forget(self, error: Failed) -> None:
        self._holders.pop(id(error), None)

    def drop(self, error: Failed) -> None:
        if (held := self._holders.pop(id(error), None)) is None:
            return
        if held[1] > 1:
            self._holders[id(error)] = error, held[1] - 1
        elif not any(os.environ.get(name) == "1" for name in _SWITCHES):
            name, text, _ = pickle.loads(error.data)
            if self.report and name not in self._reported and len(self._reported) < _REPORTED_NAMES:
                self._reported.add(name)
                self.report(
                    f"Unhandled error: {name} raised, and nothing got its result. Its later errors "
                    f"are not shown, and with {_SWITCHES[0]}=1 none is.\n{text}"
                )
