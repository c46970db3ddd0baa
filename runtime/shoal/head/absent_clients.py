"""The grace period of sessions whose clients are away.

The head keeps it, and not the session: with no head there is no gateway for a client to come back
to, so that time must not count. Ticks are counted and not timed, for a head that was frozen.
The session has the last word, and ignores an order that a reconnection has overtaken.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from shoal.head.nodes import Nodes
from shoal.wire.host import Host
from shoal.wire.messages.sessions import CloseSession, SessionRow
from shoal.wire.ticker import Ticker

_TICK_S = 0.25
# The least that a client gets to find a new session, a session that has moved, or a new head.
_FIRST_CONNECTION_S = 30.0
_BLINK_S = 1.5  # a client that lives is back sooner when only its stream has broken
_HALF_OPEN_S = 60.0  # the gateway has noticed by then that a client has vanished


@dataclass
class Absence:
    row: SessionRow
    limit_s: float
    away_s: float = 0.0
    reason: str = "the client was away for too long"


class AbsentClients:
    def __init__(self, host: Host, nodes: Nodes) -> None:
        self.absences: dict[bytes, Absence] = {}
        self.on_tick: Callable[[], object] = lambda: None
        self._host = host
        self._nodes = nodes
        self._ticker = Ticker(host, _TICK_S, self._tick)
        self._replaced: dict[bytes, tuple[int, float, str]] = {}  # which connection, until, why

    def on_status(self, row: SessionRow, could_not_connect: bool) -> None:
        self.absences.pop(row.id, None)
        if not row.connected:
            limit_s = max(row.grace_s, _FIRST_CONNECTION_S) if could_not_connect else row.grace_s
            self.absences[row.id] = Absence(
                row, limit_s if row.connections else _FIRST_CONNECTION_S
            )
            self._ticker.arm()

    def replace(self, row: SessionRow, reason: str) -> None:
        """Its client is said to be gone for good. One that reconnects has shown otherwise."""
        self._replaced[row.id] = row.connections, self._host.now() + _HALF_OPEN_S, reason
        self._end_those_due()

    def forget(self, row: SessionRow) -> None:
        self.absences.pop(row.id, None)
        self._replaced.pop(row.id, None)

    def away_s(self, row: SessionRow) -> float:
        return absence.away_s if (absence := self.absences.get(row.id)) else 0.0

    def _tick(self) -> None:
        for absence in self.absences.values():
            absence.away_s += _TICK_S
        self._end_those_due()
        self.on_tick()
        if self.absences:
            self._ticker.arm()

    def _end_those_due(self) -> None:
        for absence in list(self.absences.values()):
            row = absence.row
            connections, until, reason = self._replaced.get(row.id, (-1, 0.0, ""))
            if row.connections == connections > 0 and self._host.now() < until:
                absence.limit_s, absence.reason = min(absence.limit_s, _BLINK_S), reason
            if absence.away_s > absence.limit_s:
                del self.absences[row.id]
                self._nodes.send(row.node_id, CloseSession(row.id, absence.reason, row.connections))
