import pytest

import shoal
from shoal.lifecycle import connected
from shoal.wire.messages.inspection import (
    LOG_TEXT,
    STORES,
    TASKS,
    Findings,
    Question,
    Survey,
)


def test_a_malformed_question_ends_no_one(local):
    def ask(*question):
        return connected().ask(Survey(Question(*question)), Findings)

    for question in (("nonsense",), (LOG_TEXT, b"\xc1")):
        ((_, why),) = ask(*question).gaps
        assert "could not answer" in why
    with pytest.raises(ValueError, match="malformed"):
        ask(TASKS, b"\xc1")
    assert ask(STORES, b"", 1.0, [b"", b"x" * 99], [b"y"], {b"z": b""}) == Findings()
    assert shoal.get(shoal.remote(lambda: 1).remote()) == 1
