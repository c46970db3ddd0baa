"""The head's list of events: its bounds, and what a restart leaves of it."""

from types import SimpleNamespace

import msgspec
import pytest

from manual_clock import ManualClock
from shoal.head import events
from shoal.head.events import EventLog
from shoal.head.journal import Journal
from shoal.model.events import ERROR, INFO, LONGEST_MESSAGE, NODE_DIED, Event
from shoal.wire.messages.events import AddEvent, ListEvents
from simulator.daemons import MemoryJournal


class Head:
    def __init__(self):
        self.storage, self.answers = MemoryJournal(), []
        self.link = SimpleNamespace(send=self.answers.append)
        self.journal = Journal(self.storage, lambda _: None)
        self.restart()

    def restart(self):
        self.journal.commit()
        self.log = EventLog(ManualClock(), self.journal)

    def list(self, **which):
        self.log.on_list(self.link, ListEvents(**which))
        return msgspec.msgpack.decode(self.answers[-1].result, type=list[Event])


@pytest.fixture
def head(monkeypatch):
    monkeypatch.setattr(events, "REMEMBERED", 10)
    return Head()


def test_a_flood_of_lesser_events_pushes_out_no_error_and_stays_bounded(head):
    head.log.add(Event(ERROR, NODE_DIED, "grave"))
    for number in range(100):
        head.log.add(Event(INFO, NODE_DIED, "slight"))
        if number % 30 == 0:
            head.restart()
    head.restart()
    assert [event.number for event in head.list()] == [1, *range(93, 102)]
    assert len(head.storage.keys("event")) == 10 and head.log.last_error == 1


def test_an_agent_s_event_is_added_once_though_the_head_restarts_before_it_answers(head):
    for reporter, serial in [(b"a", 1), (b"a", 1), (b"b", 1), (b"a", 2), (b"b", 1)]:
        event = Event(INFO, NODE_DIED, "", reporter=reporter, serial=serial, time=5.0)
        head.log.on_add(head.link, AddEvent(event))
        head.restart()
    assert len(head.answers) == 5
    found = [(event.number, event.reporter, event.serial, event.time) for event in head.list()]
    assert found == [(1, b"a", 1, 5), (2, b"b", 1, 5), (3, b"a", 2, 5)]


def test_a_reader_goes_on_from_where_it_was(head):
    for severity in (ERROR, INFO, ERROR, ERROR):
        head.log.add(Event(severity, NODE_DIED, ""))
    assert [event.number for event in head.list(after=1, severity=ERROR, limit=1)] == [3]


def test_a_long_message_is_cut(head):
    head.log.add(Event(INFO, NODE_DIED, "x" * 10**6))
    assert len(head.list()[0].message) == LONGEST_MESSAGE
