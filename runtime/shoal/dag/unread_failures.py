"""Errors of a compiled graph's steps that no one read, which would otherwise pass in silence."""

from __future__ import annotations

import sys
import weakref

from shoal.dag.stage import Failure
from shoal.worker.ownership.unread_errors import ignores_unread_errors


class UnreadFailures:
    """A step's failure is printed as it is dropped, unless one of that step is already known."""

    def __init__(self) -> None:
        self._known_steps: set[str] = set()

    def watch(self, failure: Failure) -> None:
        weakref.finalize(failure, self._on_dropped, failure.step, failure.text)

    def on_read(self, failure: Failure) -> None:
        self._known_steps.add(failure.step)

    def _on_dropped(self, step: str, text: str) -> None:
        if step not in self._known_steps and not ignores_unread_errors():
            self._known_steps.add(step)
            print(
                f"shoal: Unhandled error: {step} failed in a compiled graph, and nothing read the "
                f"error. Repeats are not shown.\n{text}",
                file=sys.stderr,
            )
