"""A link to the head that outlives the head's restarts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shoal.wire.host import HEAD_ID, Address, Host, Link
from shoal.wire.messages.head import Answer, Request
from shoal.wire.routing import Handler, deliver

_FIRST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 1.0

OnAnswer = Callable[[Answer], object]


class HeadClient:
    """Connects on first use. Requests are sent again until answered; other messages are not.

    Whoever needs more than that adds to `on_connect`, which runs ahead of the repeats.
    """

    def __init__(self, host: Host, address: Address) -> None:
        self.address = address
        self.routes: dict[type, Handler] = {Answer: self._on_answer}
        self.on_connect: list[Callable[[], object]] = []
        self.lost_at: float | None = None
        self.lost_reason = ""
        self.unanswered: dict[int, tuple[Request, OnAnswer | None]] = {}
        self.link: Link | None = None
        self._host = host
        self._started = self._stopped = False
        self._last_id = 0
        self._pause_s = _FIRST_PAUSE_S

    def start(self) -> None:
        if not self._started:
            self._started = True
            self._connect()

    def stop(self) -> None:
        """For good."""
        self._started = self._stopped = True
        self.reconnect()

    def reconnect(self) -> None:
        if self.link is not None:
            self.link.close("the head has changed")

    def send(self, message: Any) -> None:
        if self.link is not None:
            self.link.send(message)
        else:
            self.start()  # `on_connect` says what this message would have

    def request(self, request: Request, on_answer: OnAnswer | None = None) -> None:
        request.request_id = self._last_id = self._last_id + 1
        self.unanswered[request.request_id] = request, on_answer
        self.send(request)

    def _connect(self) -> None:
        if self._stopped:
            return
        link = self.link = self._host.connect(HEAD_ID, self, self.address)
        for callback in self.on_connect:
            callback()
        for request, _ in self.unanswered.values():
            link.send(request)

    def on_messages(self, link: Link, messages: list[Any]) -> None:
        self.lost_at, self._pause_s = None, _FIRST_PAUSE_S
        deliver(self.routes, link, messages)

    def on_closed(self, link: Link, reason: str) -> None:
        self.link, self.lost_reason = None, reason
        if self.lost_at is None or link.established:
            self.lost_at = self._host.now()
        self._host.call_later(self._pause_s, self._connect)
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    def _on_answer(self, _link: Link, answer: Answer) -> None:
        _, on_answer = self.unanswered.pop(answer.request_id, (None, None))
        if on_answer is not None:
            on_answer(answer)
