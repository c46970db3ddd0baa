"""Sitting out the time in which a cluster's head is replaced. Its jobs run on meanwhile."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import TypeVar

from shoal.model.errors import AuthenticationError

PATIENCE_S = 300.0
PAUSE_S = 0.2
_QUIET_S = 2.0

T = TypeVar("T")


class Outage:
    def __init__(self) -> None:
        self.end()

    def end(self) -> None:
        self._began: float | None = None
        self._said = False

    def bear(self, error: ConnectionError) -> None:
        """Raises the error if another try is of no use."""
        now = time.monotonic()
        began = self._began = now if self._began is None else self._began
        if isinstance(error, AuthenticationError) or now - began >= PATIENCE_S:
            raise error from None
        if now - began >= _QUIET_S and not self._said:
            self._said = True
            print(f"shoal: {error} Trying again for {PATIENCE_S:.0f} s.", file=sys.stderr)


def patiently(call: Callable[[], T]) -> T:
    """For a call that is harmless to repeat, to a cluster that has answered before."""
    outage = Outage()
    while True:
        try:
            return call()
        except ConnectionError as error:
            outage.bear(error)
        time.sleep(PAUSE_S)
