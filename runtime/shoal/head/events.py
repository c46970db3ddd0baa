"""The list of what has happened in the cluster: journalled, and bounded.

A part of the head adds an event in the same commit as the change that it tells of, so a restart
neither loses nor repeats it. An agent sends its own until they are answered (`node/events.py`).
"""

from __future__ import annotations

from shoal.head.answers import answers
from shoal.head.ended import Ended
from shoal.head.journal import Journal
from shoal.model.events import ERROR, LONGEST_MESSAGE, Event
from shoal.model.ids import NodeId
from shoal.wire.host import Host, Link
from shoal.wire.messages.events import AddEvent, GetLastError, ListEvents

REMEMBERED = 5000


class EventLog:
    def __init__(self, host: Host, journal: Journal) -> None:
        self.last_error = 0  # its number
        self._host = host
        self._journal = journal
        self._events: dict[bytes, Event] = {}
        self._reported: set[tuple[NodeId | None, int]] = set()
        self._ages = Ended(REMEMBERED)
        self._last_number = 0
        for key, event in sorted(journal.load("event", Event).items()):
            self._keep(key, event)

    def add(self, event: Event) -> None:
        event.number, event.time = self._last_number + 1, event.time or self._host.wall_time()
        if len(event.message) > LONGEST_MESSAGE:
            event.message = f"{event.message[: LONGEST_MESSAGE - 3]}..."
        key = event.number.to_bytes(8, "big")
        self._keep(key, event)
        self._journal.put("event", key, event)
        if (oldest := self._ages.take_surplus()) is not None:
            forgotten = self._events.pop(oldest)
            self._reported.discard((forgotten.reporter, forgotten.serial))
            self._journal.put("event", oldest, None)

    def _keep(self, key: bytes, event: Event) -> None:
        self._events[key], self._last_number = event, event.number
        self._ages.add(key, event.severity == ERROR)
        if event.severity == ERROR:
            self.last_error = event.number
        if event.reporter is not None:
            self._reported.add((event.reporter, event.serial))

    @answers(AddEvent)
    def on_add(self, _link: Link, request: AddEvent) -> None:
        if (request.event.reporter, request.event.serial) not in self._reported:
            self.add(request.event)

    @answers(GetLastError)
    def on_get_last_error(self, _link: Link, _request: GetLastError) -> int:
        return self.last_error

    @answers(ListEvents)
    def on_list(self, _link: Link, request: ListEvents) -> list[Event]:
        return [
            event
            for event in self._events.values()
            if event.number > request.after and request.severity in ("", event.severity)
        ][: request.limit]
