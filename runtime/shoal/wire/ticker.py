"""A timer that runs only while there is work, so that an idle process never wakes."""

from __future__ import annotations

from collections.abc import Callable

from shoal.wire.host import Host


class Ticker:
    def __init__(self, host: Host, delay_s: float, tick: Callable[[], object]) -> None:
        self.is_armed = False
        self._host = host
        self._delay_s = delay_s
        self._tick = tick

    def arm(self) -> None:
        """One tick follows, however often this is called before it. The tick may arm the next."""
        if not self.is_armed:
            self.is_armed = True
            self._host.call_later(self._delay_s, self._fire)

    def _fire(self) -> None:
        self.is_armed = False
        self._tick()
