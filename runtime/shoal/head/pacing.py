"""Large answers take turns, or a hundred nodes that fetch at once would each cost the head one."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from functools import partial

from shoal.wire.host import Host, Link

AT_ONCE = 8
# After so long, a peer that does not take its answer no longer holds up the others.
LONGEST_TURN_S = 2.0

_LOOK_S = 0.005

# Sends an answer, now or later, and then calls what it is given.
Serve = Callable[[Callable[[], None]], None]


class _Turn:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.sent_at = math.inf


class Pacing:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._waiting: deque[tuple[Link, Serve]] = deque()
        self._turns: list[_Turn] = []

    def add(self, link: Link, serve: Serve) -> None:
        self._waiting.append((link, serve))
        if len(self._waiting) == 1:  # else a timer is set
            self._start_turns()

    def _start_turns(self) -> None:
        self._turns = [turn for turn in self._turns if not self._is_over(turn)]
        while self._waiting and len(self._turns) < AT_ONCE:
            link, serve = self._waiting.popleft()
            if not link.closed:
                self._turns.append(turn := _Turn(link))
                serve(partial(self._on_sent, turn))
        if self._waiting:
            self._host.call_later(_LOOK_S, self._start_turns)

    def _on_sent(self, turn: _Turn) -> None:
        turn.sent_at = self._host.now()

    def _is_over(self, turn: _Turn) -> bool:
        age_s = self._host.now() - turn.sent_at
        return age_s >= (LONGEST_TURN_S if turn.link.backlog_bytes else 0)
