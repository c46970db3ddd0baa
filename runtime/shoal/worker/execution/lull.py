"""Finding a moment at which an actor runs no call, so that it can move. Pure logic.

Holding new calls back is not enough: a running `get` may be waiting for a `put` that is held. So
the gate goes round three phases, each round longer than the last, until nothing runs.

    shut        no call starts
    ajar        only calls of other methods than those that are running still, and calls from
                actors that this one is waiting for, which may be calling it back
    open        any call, briefly

Meanwhile calls wait here and not in their lanes, and each caller's start in their order.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterator
from itertools import repeat
from math import inf
from typing import Protocol

from shoal.model.ids import ProcessId
from shoal.wire.host import Host, Link
from shoal.worker.execution.inbox import Inbox, Invocation

_FIRST_PHASE_S = 0.05
_GROWTH = 4
_LONGEST_OPENING_S = 0.25
_LOOK_S = 0.002
_LOOK_PER_CALL_S = 2e-6

# Which methods may not start, or None for all; and for how long.
_Phase = tuple[set[str] | None, float]


class Lanes(Protocol):
    limits: dict[str, int]

    def group_of(self, invocation: Invocation) -> str: ...

    def put(self, invocation: Invocation) -> None: ...

    def stalled_callers(self) -> set[Link]:
        """Those with a call that waits for a lost argument."""


class Lull:
    def __init__(
        self,
        host: Host,
        inbox: Inbox,
        lanes: Lanes,
        awaited: Callable[[], Container[ProcessId | None]],
        patience_s: float,
        on_lull: Callable[[], object],
        on_overdue: Callable[[list[Invocation]], object],
    ) -> None:
        """After `patience_s` the gate stays shut, and `on_overdue` gets the calls that run."""
        self._host = host
        self._active = inbox.active
        self._before_moving = inbox.before_moving
        self._lanes = lanes
        self._awaited = awaited
        self._on_lull = on_lull
        self._on_overdue = on_overdue
        self._overdue_at = host.now() + patience_s
        self._in_lanes = {each for each in self._active.values() if not each.started_at}
        self._admitted: set[Invocation] = set()
        self._running: list[Invocation] = []
        self._longest_s = patience_s / 6
        self._phases = self._rounds()
        self._barred: set[str] | None = None
        self._phase_ends_at = host.now() + _FIRST_PHASE_S
        host.call_soon(self._look)

    def hurry(self, patience_s: float) -> None:
        """The deadline has been brought forward."""
        now = self._host.now()
        if now + patience_s < self._overdue_at < inf:
            self._overdue_at, self._longest_s = now + patience_s, patience_s / 6
            self._phase_ends_at = min(self._phase_ends_at, now + self._longest_s)

    def admits(self, invocation: Invocation) -> bool:
        """For a call that its lane is about to start. If not, it is held."""
        self._in_lanes.discard(invocation)
        if is_admitted := invocation in self._admitted:
            self._admitted.remove(invocation)
        return is_admitted

    def _rounds(self) -> Iterator[_Phase]:
        length_s = _FIRST_PHASE_S
        while True:
            yield {each.target.spec.target for each in self._running}, length_s
            yield set(), min(length_s, _LONGEST_OPENING_S)
            length_s = min(_GROWTH * length_s, max(self._longest_s, _FIRST_PHASE_S))
            yield None, length_s

    def _look(self) -> None:
        now, calls = self._host.now(), list(self._active.values())
        self._running = [each for each in calls if each.started_at]
        answers = [ask() for ask in self._before_moving.copy()]
        if not self._running and all(answers):
            self._on_lull()
            return
        self._host.call_later(_LOOK_S + _LOOK_PER_CALL_S * len(calls), self._look)
        if now >= self._overdue_at:
            self._overdue_at, self._barred = inf, None
            self._phases = repeat((None, self._overdue_at))
            self._on_overdue(self._running)
        if len(calls) > len(self._running):  # a round that holds no one up need not end
            if now >= self._phase_ends_at:
                self._barred, length_s = next(self._phases)
                self._phase_ends_at = now + length_s
            if self._barred is not None:
                self._admit([each for each in calls if not each.started_at], self._barred)

    def _admit(self, waiting: list[Invocation], barred: set[str]) -> None:
        lanes = self._lanes
        busy = Counter(map(lanes.group_of, (*self._running, *self._admitted)))
        stalled, awaited = lanes.stalled_callers(), self._awaited()
        behind: set[tuple[Link, str]] = set()
        for call in waiting:
            group = lanes.group_of(call)
            if call in self._admitted or call.link in stalled or (call.link, group) in behind:
                continue
            is_full = busy[group] >= lanes.limits[group]
            is_barred = call.target.spec.target in barred and call.link.peer not in awaited
            if is_full or is_barred or call in self._in_lanes:
                behind.add((call.link, group))
            else:
                busy[group] += 1
                self._admitted.add(call)
                lanes.put(call)
