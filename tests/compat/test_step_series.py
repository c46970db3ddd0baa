from math import inf
from typing import NamedTuple

import pytest

from shoal.compat.private.step_series import (
    merge_instantaneous_total_cython,
    time_weighted_average_cython,
)


class Point(NamedTuple):
    timestamp: float
    value: float


def test_a_sum_has_a_point_where_any_series_changes():
    first = [Point(1.001, 2), Point(2, 2), Point(3, 0)]
    second = [Point(0.999, 1), Point(3.004, 3)]
    assert merge_instantaneous_total_cython([first, second]) == [(1, 3), (3, 3)]


@pytest.mark.parametrize(
    ("start", "end", "average"), [(-inf, -inf, 3), (0, 4, 2.25), (3.5, 9, 5), (9, -inf, None)]
)
def test_each_value_counts_for_as_long_as_it_held(start, end, average):
    assert time_weighted_average_cython([Point(1, 2), Point(3, 5)], start, end, 1) == average
