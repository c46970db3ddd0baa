"""An agent's events, on their way to the head's list."""

from __future__ import annotations

from functools import partial

from shoal.model.events import ERROR, Event
from shoal.model.ids import NodeId
from shoal.wire.head_client import HeadClient
from shoal.wire.host import Host, Link
from shoal.wire.messages.events import AddEvent, PassOnEvents
from shoal.wire.messages.head import Answer
from shoal.wire.routing import handles

# How many wait for a head that is away. Errors have as much room again.
MOST_WAITING = 500


class EventReporter:
    def __init__(self, host: Host, head: HeadClient, node_id: NodeId) -> None:
        self._host = host
        self._head = head
        self._node_id = node_id
        self._last_serial = 0
        self._waiting: dict[tuple[NodeId | None, int], Event] = {}

    def add(self, event: Event) -> None:
        self._last_serial += 1
        event.reporter, event.serial = self._node_id, self._last_serial
        event.time = self._host.wall_time()
        self._send(event)

    def pass_on(self, link: Link) -> None:
        link.send(PassOnEvents(list(self._waiting.values())))

    @handles(PassOnEvents)
    def on_passed_on(self, _link: Link, message: PassOnEvents) -> None:
        for event in message.events:
            self._send(event)

    def _send(self, event: Event) -> None:
        if len(self._waiting) < MOST_WAITING * (2 if event.severity == ERROR else 1):
            self._waiting[key := (event.reporter, event.serial)] = event
            self._head.request(AddEvent(event), partial(self._on_answer, key))

    def _on_answer(self, key: tuple[NodeId | None, int], _answer: Answer) -> None:
        self._waiting.pop(key, None)
