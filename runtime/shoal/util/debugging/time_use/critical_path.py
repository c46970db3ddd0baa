"""The chain of work that a job's end waited for, found by walking back from that end.

| Walking back through | It goes on to |
|---|---|
| A driver's or a task's own code | The last of its tasks that it seems to have waited for |
| A call's wait for its actor | The call that ended there just before it started |
| A task's wait for arguments | The task that made the last of them |
| The start of a retry | The attempt before |
| A submission | The code that submitted it |

Only the first is a guess, since `get` records nothing. A wait for resources is not followed to the
tasks that held them: more resources would have ended it. The steps cover the job's time exactly.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from operator import attrgetter
from typing import NamedTuple

from shoal.util.debugging.time_use.attempts import (
    ACTOR,
    ARGUMENTS,
    DRIVER,
    FETCHING,
    RUNNING,
    Attempt,
)

# Code that submits again within this time was busy submitting, whatever ended meanwhile.
_SHORTEST_WAIT_S = 0.01

_ended = attrgetter("ended")


class Stretch(NamedTuple):
    start: float
    end: float
    phase: str
    attempt: Attempt | None


def critical_path(attempts: list[Attempt], begin: float, end: float) -> list[Stretch]:
    return _Walk(attempts, begin, end).run()


def _by_end(attempt: Attempt) -> tuple[float, bool, float, float]:
    """Of the unfinished, one that runs comes last, or else the one that is ready for longest."""
    return attempt.ended, attempt.has_run, -attempt.started, -attempt.ready


class _Walk:
    def __init__(self, attempts: list[Attempt], begin: float, end: float) -> None:
        self._begin, self._time = begin, end
        self._stretches: list[Stretch] = []
        self._passed: set[Attempt] = set()
        self._latest = {each.record.id: each for each in attempts}
        self._children: defaultdict[bytes | None, list[Attempt]] = defaultdict(list)
        self._calls: defaultdict[bytes, list[Attempt]] = defaultdict(list)  # by actor
        self._submissions: dict[bytes | None, list[float]] = {}
        for each in sorted(attempts, key=_by_end):
            record = each.record
            self._children[record.parent if record.parent in self._latest else None].append(each)
            if record.actor_id and each.has_run:
                self._calls[record.actor_id].append(each)

    def run(self) -> list[Stretch]:
        """Each turn enters a child or leaves an attempt, and neither happens twice to one."""
        entered: set[Attempt] = set()
        at: Attempt | None = None
        while True:
            phase, floor = (RUNNING, at.loaded) if at else (DRIVER, self._begin)
            child = self._waited_for(at.record.id if at else None, floor, entered)
            self._back_to(child.ended if child else floor, phase, at)
            if child is not None:
                entered.add(at := child)
            elif at is None:
                return self._stretches[::-1]
            else:
                at = self._leave(at)

    def _back_to(self, time: float, phase: str, attempt: Attempt | None) -> None:
        if (time := max(time, self._begin)) < self._time:
            self._stretches.append(Stretch(time, self._time, phase, attempt))
            self._time = time

    def _waited_for(self, who: bytes | None, floor: float, entered: set[Attempt]) -> Attempt | None:
        if not (children := self._children.get(who)):
            return None
        if (submissions := self._submissions.get(who)) is None:
            submissions = sorted(each.record.submitted_at for each in children)
            self._submissions[who] = submissions
        for index in range(bisect_right(children, self._time, key=_ended) - 1, -1, -1):
            if (child := children[index]).ended <= floor:
                break
            if child in entered or child in self._passed:
                continue
            after = bisect_right(submissions, child.ended)
            last, then = submissions[after - 1], min([*submissions[after : after + 1], self._time])
            if child.record.submitted_at >= last or then - last >= _SHORTEST_WAIT_S:
                return child
        return None

    def _leave(self, attempt: Attempt) -> Attempt | None:
        """Back through all that came before its code ran. Returns whose code is next."""
        if attempt in self._passed:  # clocks that disagree have made a circle
            return None
        self._passed.add(attempt)
        self._back_to(attempt.started, FETCHING, attempt)
        if attempt.waiting == ACTOR and (ahead := self._ahead_of(attempt)) is not None:
            self._back_to(ahead.ended, ACTOR, attempt)
            return ahead
        self._back_to(attempt.pulled, attempt.waiting, attempt)
        self._back_to(attempt.ready, FETCHING, attempt)
        if (maker := self._attempt_now(attempt.awaited)) is not None:
            self._back_to(maker.ended, ARGUMENTS, attempt)
            return maker
        self._back_to(attempt.since, ARGUMENTS, attempt)
        if attempt.earlier is not None and attempt.earlier.ended >= attempt.since:
            return attempt.earlier
        parent = self._attempt_now(attempt.record.parent)
        if parent is not None:  # its thread may have gone on submitting after it had returned
            self._back_to(parent.ended, RUNNING, parent)
        return parent

    def _ahead_of(self, attempt: Attempt) -> Attempt | None:
        calls = self._calls.get(attempt.record.actor_id or b"", [])
        for index in range(bisect_right(calls, self._time, key=_ended) - 1, -1, -1):
            if (call := calls[index]).ended <= attempt.ready:
                break
            if call not in self._passed:
                return call
        return None

    def _attempt_now(self, task_id: bytes | None) -> Attempt | None:
        attempt = self._latest.get(task_id or b"")
        while attempt and attempt.earlier and attempt.since >= self._time:
            attempt = attempt.earlier
        return attempt
