"""Remembers what failed, so that it is reported and is tried again ever more slowly."""

from __future__ import annotations

from dataclasses import dataclass

from shoal_operator.plan.pods import Problem

LONGEST_DELAY_S = 60


@dataclass(frozen=True)
class Setback:
    problem: Problem
    count: int
    retry_at: float


class Backoff:
    def __init__(self) -> None:
        self._setbacks: dict[str, Setback] = {}

    def fail(self, key: str, problem: Problem, now: float) -> None:
        count = self._setbacks[key].count + 1 if key in self._setbacks else 1
        self._setbacks[key] = Setback(problem, count, now + delay_s(count))

    def clear(self, key: str) -> None:
        self._setbacks.pop(key, None)

    def allows(self, key: str, now: float) -> bool:
        return key not in self._setbacks or now >= self._setbacks[key].retry_at

    def problem(self, key: str) -> Problem | None:
        return self._setbacks[key].problem if key in self._setbacks else None

    def next_retry(self, now: float) -> float | None:
        times = [each.retry_at for each in self._setbacks.values() if each.retry_at > now]
        return min(times, default=None)


def delay_s(failures: int) -> float:
    return min(2.0 ** min(failures - 1, 10), LONGEST_DELAY_S)
