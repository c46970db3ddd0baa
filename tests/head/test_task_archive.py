from msgspec.msgpack import encode

from manual_clock import ManualClock
from shoal.head.task_archive import TaskArchive
from shoal.model import ids
from shoal.model.specs import TaskSpec
from shoal.wire.messages.inspection import Batch, TaskNews
from shoal.wire.task_reports import TaskRecord, TaskReport, kind_of, pack
from shoal.wire.task_search import TaskSelection

NODE = ids.new_node_id("127.0.0.1", 1)


def batch(name, count, error=""):
    """One row stands for them all."""
    spec, state = TaskSpec(name, name, b"code"), "FAILED" if error else "FINISHED"
    record = TaskRecord(b"job!", state, b"id", spec, 0, None, None, b"", 1, 2, 3, error)
    return Batch(count, 3.0, encode(pack([record])))


def news(name, count, owner=None, **more):
    totals = [(kind_of(b"job!", TaskSpec(name, name, b"code"), "FINISHED"), count)]
    owner = owner or ids.new_process_id(NODE, 1)
    return TaskNews(owner, encode(TaskReport(totals=totals)), **more)


def answer(archive, selection):
    work = archive.select(selection, lambda _: True)
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value


def names(archive):
    reports = answer(archive, TaskSelection(limit=1000))
    return sorted(record.spec.name for report in reports for record in report.records())


def total(archive):
    reports = answer(archive, TaskSelection(counting=True))
    return sum(each[-1] for report in reports for each in report.counts)


def test_successes_push_out_older_successes_but_no_failure_and_no_count():
    archive = TaskArchive(clock := ManualClock(), 50_000)
    archive.add(news("early", 1, failures=[batch("early", 1, "ValueError")], ended=True))
    for name in "abc":
        archive.add(news(name, 40_000, successes=[batch(name, 40_000)], ended=True))
    assert (names(archive), total(archive)) == (["b", "c", "early"], 120_001)
    clock.advance(3600)
    assert total(archive) == 120_001


def test_one_owner_takes_only_its_share_and_keeps_its_first_failures():
    archive, owner = TaskArchive(ManualClock(), 300), ids.new_process_id(NODE, 1)
    for name in "abcdef":
        rows = {"successes": [batch(name, 100)], "failures": [batch(name.upper(), 100, "Error")]}
        archive.add(news(name, 1, owner, **rows))
    assert names(archive) == ["A", "E", "F", "d", "e", "f"]


def test_what_is_sent_anew_is_not_kept_twice():
    archive, owner = TaskArchive(ManualClock(), 300), ids.new_process_id(NODE, 1)
    archive.add(news("a", 1, owner, successes=[batch("a", 1)]))
    archive.add(news("a", 1, owner, successes=[batch("a", 1)], anew=True))
    assert (names(archive), total(archive)) == (["a"], 1)


def test_the_total_stays_exact_over_more_names_than_are_kept():
    archive = TaskArchive(clock := ManualClock(), 10)
    for number in range(12_000):
        archive.add(news(str(number), 2, ended=True))
    clock.advance(3600)
    kinds = dict(archive.totals(lambda _: True))
    assert (len(kinds), sum(kinds.values())) == (10_000, 24_000)
    assert {"(others)", "11999"} <= {kind.name for kind in kinds}
