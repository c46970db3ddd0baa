"""A job's time, from plain records."""

import random

import msgspec
import pytest

from made_up_tasks import EPOCH, NODES, record, task_id
from shoal.util.debugging.time_use.report import JobTime


def report(records, end, **options):
    return JobTime("job", records, EPOCH, EPOCH + end, {NODES[0]: "first"}).report(**options)


def path(records, end):
    steps = report(records, end).critical_path.steps
    return [(step.name, step.phase, round(step.duration_s, 3)) for step in steps]


def test_the_path_follows_the_last_argument_and_splits_each_wait():
    records = [
        record(1, "quick", 1, 1, 2),
        record(2, "slow", 1, 3, 7, worker=1),
        record(3, "join", 1, 8, 12, after=2, ready=7, fetch=3),
    ]
    assert path(records, 13) == [
        (None, "driver", 1), ("slow", "resources", 2), ("slow", "running", 4),
        ("join", "resources", 1), ("join", "fetching", 3), ("join", "running", 1),
        (None, "driver", 1),
    ]  # fmt: skip
    seconds = {phase: s for phase, s in report(records, 13).seconds.items() if s}
    assert seconds == {"arguments": 6, "resources": 3, "fetching": 3, "running": 6}


def test_the_time_in_which_its_node_pulls_its_arguments_is_no_wait_for_resources():
    assert path([record(1, "f", 0, 5, 6, pull=3)], 6) == [
        ("f", "fetching", 3), ("f", "resources", 2), ("f", "running", 1),
    ]  # fmt: skip


def test_it_goes_into_a_parent_s_children_and_through_the_driver_s_rounds():
    records = [
        record(1, "parent", 0, 0, 6),
        record(2, "child", 1, 1, 5, parent=1, worker=1),
        record(3, "other child", 1, 1, 2, parent=1, worker=2),
        record(4, "next round", 8, 8, 9),
    ]
    assert path(records, 9) == [
        ("parent", "running", 1), ("child", "running", 4), ("parent", "running", 1),
        (None, "driver", 2), ("next round", "running", 1),
    ]  # fmt: skip


def test_a_call_waits_for_those_ahead_of_it_and_the_first_for_the_actor():
    records = [record(1, "first", 0, 2, 5, actor=9), record(2, "second", 0, 5, 6, actor=9)]
    assert path(records, 6) == [
        ("first", "actor", 2), ("first", "running", 3), ("second", "running", 1),
    ]  # fmt: skip


def test_a_retry_begins_where_the_crash_was_noticed():
    records = [
        record(1, "f", 0, 5, 6, attempt=1),
        record(1, "f", 0, None, 4, error="WorkerCrashedError: killed"),
    ]
    assert path(records, 6) == [("f", "cut_off", 4), ("f", "resources", 1), ("f", "running", 1)]


def test_a_job_that_is_stuck_is_held_by_what_cannot_start():
    records = [
        record(1, "huge", 1, None, None, worker=None, state="PENDING_NODE_ASSIGNMENT"),
        record(2, "after", 1, None, None, worker=None, state="PENDING_ARGS_AVAIL"),
    ]
    assert path(records, 9) == [(None, "driver", 1), ("huge", "resources", 8)]


def test_a_driver_that_is_busy_submitting_is_not_taken_to_wait():
    records = [record(n, "f", n / 1e4, n / 1e4, (n + 5.5) / 1e4) for n in range(1, 10_001)]
    assert report(records, 1).critical_path.seconds["driver"] == pytest.approx(1, abs=0.01)


def test_a_worker_s_clock_that_is_behind_keeps_its_task_s_length():
    assert report([record(1, "f", 5, 2, 4)], 8).seconds["running"] == 2


@pytest.mark.parametrize("seed", range(5))
def test_whatever_the_records_say_the_steps_cover_the_job_exactly(seed):
    chance = random.Random(seed)
    for _ in range(100):
        time = lambda: chance.choice([None, *range(10)])  # noqa: E731
        other = lambda: chance.choice([None, None, *range(1, 9)])  # noqa: E731
        records = [
            record(
                chance.randint(1, 8), "f", chance.randrange(10), time(), time(), parent=other(),
                after=other(), ready=time() or 0, fetch=time() or 0, attempt=chance.randrange(3),
                actor=chance.choice([None, 20]), worker=chance.randrange(3),
            )
            for _ in range(chance.randrange(12))
        ]  # fmt: skip
        found, reached = report(records, 10, most_steps=1000), 0
        for step in found.critical_path.steps:
            assert step.start_s == reached and step.duration_s > 0
            reached += step.duration_s
        assert reached == found.duration_s
        assert min(found.seconds.values()) >= 0


def test_a_window_has_what_ran_in_it_by_node_and_worker():
    records = [record(1, "a", 0, 0, 4), record(2, "b", 0, 3, 8, worker=2), record(3, "c", 0, 9, 10)]
    (node,) = report(records, 10, start_s=2, end_s=6, columns=4).nodes
    assert (node.name, node.busy, node.busy_s) == ("first", [1, 2, 1, 1], 5)
    spans = [[span.task_id for span in lane.spans] for lane in node.workers]
    assert spans == [[task_id(1).hex()], [task_id(2).hex()]]


@pytest.mark.parametrize(
    "window", [(2, 1), (-1, 1), (0, float("inf")), (float("nan"), 1), (9, None)]
)
def test_a_window_that_is_none_is_refused(window):
    with pytest.raises(ValueError, match="The window must"):
        report([], 5, start_s=window[0], end_s=window[1])


def test_a_chain_of_100_000_on_400_workers_gives_a_small_report_that_counts_them_all():
    records = [
        record(n, f"step {n % 500}", 0, n - 1, n, worker=n % 400, after=n - 1, ready=n - 1)
        for n in range(1, 100_001)
    ]
    found = report(records, 100_000)
    assert found.critical_path.seconds["running"] == 100_000
    assert sum(each.attempts for each in found.by_name) == 100_000
    assert sum(node.busy_s for node in found.nodes) == pytest.approx(100_000)
    assert sum(len(node.workers) + node.more_workers for node in found.nodes) == 400
    assert len(msgspec.json.encode(found)) < 4 * 2**20
