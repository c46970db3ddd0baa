"""An owner's `Host`, whose timers can be stopped in one process and run out in another."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from shoal.wire.host import Host

Callback = Callable[[], object]


class _Timer:
    def __init__(self, due: float, callback: Callback) -> None:
        self.due = due
        self.callback: Callback | None = callback

    def cancel(self) -> None:
        self.callback = None


class MovableHost:
    def __init__(self, host: Host) -> None:
        self._timers: dict[_Timer, None] = {}
        self._use(host)

    def _use(self, host: Host) -> None:
        """Its own methods, so that the call path takes no step more."""
        self.real = host
        self.now, self.wall_time, self.flush = host.now, host.wall_time, host.flush
        self.connect, self.hollow_out = host.connect, host.hollow_out
        self.call_soon = host.call_soon
        self._is_halted = False

    def call_later(self, delay_s: float, callback: Callback) -> _Timer:
        self._arm(timer := _Timer(self.now() + delay_s, callback))
        return timer

    def _arm(self, timer: _Timer) -> None:
        self._timers[timer] = None
        if not self._is_halted:
            self.real.call_later(max(timer.due - self.now(), 0.0), partial(self._fire, timer))

    def _fire(self, timer: _Timer) -> None:
        if not self._is_halted:
            del self._timers[timer]
            if timer.callback is not None:
                timer.callback()

    def halt(self) -> None:
        self._is_halted, self.call_soon = True, lambda callback: None

    def resume(self) -> None:
        self._use(self.real)
        for timer in self._timers:
            timer.due += self.now() - self._packed_at
            self._arm(timer)

    def __getstate__(self) -> tuple[Host, dict[_Timer, None], float]:
        return self.real, self._timers, self.now()

    def __setstate__(self, state: tuple[Host, dict[_Timer, None], float]) -> None:
        host, self._timers, self._packed_at = state
        self._use(host)
        self.halt()
