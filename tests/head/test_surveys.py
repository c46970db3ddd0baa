import pytest
from msgspec.msgpack import encode

import shoal
from shoal.lifecycle import connected
from shoal.model.specs import TaskSpec
from shoal.util import state
from shoal.wire.messages.inspection import (
    LOG_TEXT,
    STORES,
    TASKS,
    Findings,
    HandOver,
    Question,
    Survey,
)
from shoal.wire.task_reports import TaskRecord, pack
from steering import eventually


def leave_with_head(name, count):
    core = connected()
    spec = TaskSpec(name, name, b"code")
    record = TaskRecord(
        core.job.id, "FINISHED", core.new_id(), spec, 0, None, None, b"", 1, 2, 3, ""
    )
    with core.turns.lock:
        core.agent.send(HandOver(core.process_id, count, encode(pack([record]))))
        core.turns.tend()


def test_the_oldest_of_what_was_left_with_the_head_makes_room(local):
    for name in "abc":
        leave_with_head(name, 40_000)
    eventually(lambda: sorted(row.name for row in state.list_tasks()) == ["b", "c"])


def test_a_malformed_question_ends_no_one(local):
    def ask(*question):
        return connected().ask(Survey(Question(*question)), Findings)

    for question in (("nonsense",), (LOG_TEXT, b"\xc1")):
        ((_, why),) = ask(*question).gaps
        assert "could not answer" in why
    leave_with_head("a", 1)
    with pytest.raises(ValueError, match="malformed"):
        ask(TASKS, b"\xc1")
    assert ask(STORES, b"", 1.0, [b"", b"x" * 99], [b"y"], {b"z": b""}) == Findings()
    assert shoal.get(shoal.remote(lambda: 1).remote()) == 1
