"""Taking workers from those who have them, for those who wait.

A lease lasts as long as its holder has tasks, so without this one long queue would keep a node to
itself. Nothing is interrupted: a recalled lease ends when its running task does.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from shoal.model.ids import ProcessId
from shoal.model.resources import Demand
from shoal.node.leases import Lease, Leases
from shoal.node.waiting import Ask, Waiting
from shoal.wire.host import Host
from shoal.wire.ticker import Ticker

_SLICE_S = 0.1
# Small tasks would take each CPU as it comes free, and a large one never find them free together.
# So now and then the node is held for the large one, less often the longer that does not help.
_HOLD_AFTER_S = 0.5
_HOLD_S = 0.3
_LONGEST_HOLD_PAUSE_S = 8.0
_NO_TASK = Demand((("", 1),))


class Claim:
    """The head wants room for an actor or for bundles. It goes ahead of every task."""

    def __init__(
        self, demands: list[Demand], try_book: Callable[[], bool], on_refused: Callable[[], object]
    ) -> None:
        self.demands = demands
        self.try_book = try_book
        self.on_refused = on_refused


class Sharing:
    def __init__(self, host: Host, leases: Leases, waiting: Waiting) -> None:
        self._host = host
        self._leases = leases
        self._waiting = waiting
        self._claims: dict[object, Claim] = {}
        self._ticker = Ticker(host, _SLICE_S, self._tick)
        self._hold_at = 0.0
        self._hold_pause_s = _HOLD_AFTER_S
        self._freed: set[ProcessId] = set()  # workers, since the last `serve`
        waiting.on_wait, leases.on_worker_free = self._on_wait, self._freed.add

    def serve(self) -> None:
        for key, claim in list(self._claims.items()):
            if claim.try_book():
                del self._claims[key]
        self._waiting.serve()
        if self._freed and self._waiting.shapes:
            # Their tasks have ended, so what they leased for those tasks' children is idle.
            for lease in self._leases.all:
                if lease.holder.peer in self._freed:
                    self._leases.hurry(lease)
        self._freed.clear()

    def claim(self, key: object, claim: Claim, patience_s: float) -> None:
        if claim.try_book():
            return
        if not patience_s:
            claim.on_refused()
            return
        self._claims[key] = claim
        self._host.call_later(patience_s, partial(self._expire, key, claim))
        for lease in self._rivals(claim.demands):
            self._leases.recall(lease)
        self._ticker.arm()

    def _expire(self, key: object, claim: Claim) -> None:
        if self._claims.get(key) is claim:
            del self._claims[key]
            claim.on_refused()

    def withdraw(self, key: object) -> bool:
        return self._claims.pop(key, None) is not None

    def withdraw_all(self) -> list[Claim]:
        claims, self._claims = self._claims, {}
        return list(claims.values())

    def _rivals(self, demands: list[Demand]) -> list[Lease]:
        """The leases that hold something that these demands need."""
        names = {name for demand in demands for name, _ in demand.amounts}
        return [
            lease
            for lease in self._leases.all
            if lease.started is None
            and lease.request.demand.group_id == demands[0].group_id
            and any(name in names for name, _ in lease.request.demand.amounts)
        ]

    def _on_wait(self, ask: Ask) -> None:
        if ask.line not in self._leases.by_line:
            for lease in self._rivals([ask.request.demand]):
                self._leases.hurry(lease)
        self._ticker.arm()

    def _tick(self) -> None:
        now = self._host.now()
        starving: Demand | None = None
        for claim in self._claims.values():
            for lease in self._rivals(claim.demands):
                self._leases.recall(lease)
                starving = _NO_TASK
        for demand, lines in self._waiting.shapes.items():
            key = min(lines, key=self._leases.by_line.__getitem__)
            waited_s = now - next(iter(lines[key])).since
            if waited_s >= _SLICE_S and self._recall_for(demand, self._leases.by_line[key], key):
                if waited_s >= _HOLD_AFTER_S:
                    starving = starving or demand
        if starving is not None and now >= self._hold_at:
            self._hold(starving)
        if self._claims or self._waiting.shapes:
            self._ticker.arm()
        else:
            self._hold_pause_s = _HOLD_AFTER_S

    def _recall_for(self, demand: Demand, held: int, line: object) -> bool:
        """Returns whether it has nothing, while work of another size keeps getting workers."""
        now, outrun = self._host.now(), False
        for lease in self._rivals([demand]):
            theirs = self._leases.by_line[lease.line]
            if lease.line != line and (not held or theirs > held + 1):
                outrun = outrun or (not held and lease.request.demand != demand)
                if now - lease.granted_at >= _SLICE_S / 2:
                    self._leases.recall(lease)
                    if held:
                        break
        return outrun

    def _hold(self, demand: Demand) -> None:
        self._hold_pause_s = min(2 * self._hold_pause_s, _LONGEST_HOLD_PAUSE_S)
        self._hold_at = self._host.now() + _HOLD_S + self._hold_pause_s
        self._waiting.held_for = demand
        self._host.call_later(_HOLD_S, self._end_hold)

    def _end_hold(self) -> None:
        self._waiting.held_for = None
        self.serve()
