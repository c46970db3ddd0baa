"""The arithmetic by which Serve autoscales. In a series, each value holds until the next one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from math import floor, inf
from typing import Protocol

_TICKS_PER_S = 100


class Point(Protocol):
    timestamp: float
    value: float


def merge_instantaneous_total_cython(
    all_series: Sequence[Sequence[Point]],
) -> list[tuple[float, float]]:
    """Their sum, with a point for each hundredth of a second in which any of them changes."""
    changes: defaultdict[int, float] = defaultdict(float)
    for series in all_series:
        before = 0.0
        for point in series:
            if point.value != before:
                changes[floor(point.timestamp * _TICKS_PER_S + 0.5)] += point.value - before
                before = point.value
    ticks = sorted(changes)
    totals = accumulate(changes[tick] for tick in ticks)
    return [(tick / _TICKS_PER_S, total) for tick, total in zip(ticks, totals, strict=True)]


def time_weighted_average_cython(
    series: Sequence[Point], start: float, end: float, last_s: float
) -> float | None:
    """It is 0 before its first point. A bound of -inf is that point, or `last_s` after the last."""
    if not series:
        return None
    start = series[0].timestamp if start == -inf else start
    end = series[-1].timestamp + last_s if end == -inf else end
    if end <= start:
        return None
    ends = [*(point.timestamp for point in series[1:]), end]
    area = sum(
        point.value * max(0.0, min(until, end) - max(point.timestamp, start))
        for point, until in zip(series, ends, strict=True)
    )
    return area / (end - start)
