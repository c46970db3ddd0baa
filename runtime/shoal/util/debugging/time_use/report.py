"""A job's time, from the records of its tasks: the split, the critical path and the timeline."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from heapq import nlargest
from math import isfinite
from operator import attrgetter

from msgspec import Struct

from shoal.util.debugging.time_use import attempts as phases
from shoal.util.debugging.time_use.attempts import PHASES, Attempt, attempts_of
from shoal.util.debugging.time_use.critical_path import Stretch, critical_path
from shoal.util.debugging.time_use.lanes import NodeLanes, Window, lanes_of
from shoal.wire.task_reports import TaskRecord

_MOST_NAMES = 100
_OTHERS = "(others)"


class Split(Struct):
    name: str
    attempts: int
    seconds: dict[str, float]  # by phase


class Step(Struct):
    start_s: float  # since the job began
    duration_s: float
    phase: str
    name: str | None  # these are None for the driver
    task_id: str | None


class CriticalPath(Struct):
    seconds: dict[str, float]
    by_name: list[Split]
    steps: list[Step]  # the longest, in order
    more_steps: int


class TimeReport(Struct):
    job: str
    started_at: float
    duration_s: float
    attempts: int
    seconds: dict[str, float]  # summed over all attempts
    by_name: list[Split]
    critical_path: CriticalPath
    window_s: tuple[float, float]
    nodes: list[NodeLanes]


class JobTime:
    """What does not depend on the window is worked out once."""

    def __init__(
        self,
        job: str,
        records: Iterable[TaskRecord],
        begin: float,
        end: float,
        node_names: Mapping[bytes, str],
    ) -> None:
        """`end` is when the job ended, or the present. Both give way to what lies beyond them."""
        self.job, self._node_names = job, node_names
        self._attempts = attempts = attempts_of(records, end)
        self._begin = min(begin, min(map(attrgetter("since"), attempts), default=begin))
        self._end = max(begin, end, max(map(attrgetter("ended"), attempts), default=end))
        self._path = critical_path(attempts, self._begin, self._end)
        self._critical = {each.attempt for each in self._path if each.attempt}
        self._by_name = _of_all(attempts)
        self._path_by_name = _of_path(self._path)

    def report(
        self,
        start_s: float | None = None,
        end_s: float | None = None,
        most_steps: int = 30,
        columns: int = 100,
        most_workers: int = 200,
    ) -> TimeReport:
        """The two times narrow the timeline, and nothing else."""
        duration_s = self._end - self._begin
        low, high = start_s or 0.0, duration_s if end_s is None else end_s
        if (start_s, end_s) != (None, None) and not (isfinite(high) and 0 <= low < high):
            raise ValueError(
                f"The window must start at 0 s or later, and end after that, not run from {low:g} "
                f"to {high:g} s. The job's time is {duration_s:.3g} s."
            )
        window = Window(low, high, columns, most_workers)
        longest = nlargest(most_steps, self._path, key=lambda each: each.end - each.start)
        steps = [self._step(each) for each in sorted(longest, key=attrgetter("start"))]
        by_name, more_steps = self._path_by_name, len(self._path) - len(steps)
        return TimeReport(
            self.job,
            self._begin,
            duration_s,
            len(self._attempts),
            _total(self._by_name),
            self._by_name,
            CriticalPath(_total(by_name), by_name, steps, more_steps),
            (low, high),
            lanes_of(self._attempts, self._begin, window, self._critical, self._node_names),
        )

    def _step(self, stretch: Stretch) -> Step:
        start, end, phase, attempt = stretch
        record = attempt.record if attempt else None
        name, task_id = (record.spec.name, record.id.hex()) if record else (None, None)
        return Step(start - self._begin, end - start, phase, name, task_id)


def _blank() -> dict[str, float]:
    return dict.fromkeys(PHASES, 0.0)


def _total(splits: list[Split]) -> dict[str, float]:
    return {phase: sum(each.seconds[phase] for each in splits) + 0.0 for phase in PHASES}


def _of_all(attempts: list[Attempt]) -> list[Split]:
    by_name: defaultdict[str, dict[str, float]] = defaultdict(_blank)
    for each in attempts:
        seconds = by_name[each.record.spec.name]
        seconds[phases.ARGUMENTS] += each.ready - each.since
        seconds[each.waiting] += each.started - each.pulled
        seconds[phases.FETCHING] += (each.pulled - each.ready) + (each.loaded - each.started)
        seconds[phases.RUNNING] += each.ended - each.loaded
    return _splits(by_name, Counter(each.record.spec.name for each in attempts))


def _of_path(path: list[Stretch]) -> list[Split]:
    by_name: defaultdict[str, dict[str, float]] = defaultdict(_blank)
    for start, end, phase, attempt in path:
        by_name[attempt.record.spec.name if attempt else "(driver)"][phase] += end - start
    attempts = {each.attempt for each in path if each.attempt}
    return _splits(by_name, Counter(each.record.spec.name for each in attempts))


def _splits(by_name: dict[str, dict[str, float]], counts: Counter[str]) -> list[Split]:
    splits = [Split(name, counts[name], seconds) for name, seconds in by_name.items()]
    splits.sort(key=lambda each: -sum(each.seconds.values()))
    if rest := splits[_MOST_NAMES:]:
        splits[_MOST_NAMES:] = [Split(_OTHERS, sum(each.attempts for each in rest), _total(rest))]
    return splits
