"""Where the state API's questions come in. What answers them is loaded at the first."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from shoal.model.ids import ProcessId
from shoal.wire.host import Link
from shoal.wire.messages import inspection as wire
from shoal.wire.messages.inspection import FAREWELL, Findings, Found, Inquire, unanswered
from shoal.wire.routing import handles

if TYPE_CHECKING:
    from shoal.worker.inspection import Inspector
    from shoal.worker.introspection.answers import Introspector

_INTROSPECTIVE = (
    wire.STACKS,
    wire.PROFILE,
    wire.UNFINISHED,
    wire.STOPS,
    wire.DEBUGGER,
    wire.HOLDINGS,
)


class Inquiries:
    def __init__(
        self,
        process_id: ProcessId,
        hand_over: Callable[[], object],
        make_inspector: Callable[[], Inspector],
        make_introspector: Callable[[], Introspector],
    ) -> None:
        self._process_id = process_id
        self._hand_over = hand_over
        self._make_inspector = make_inspector
        self._make_introspector = make_introspector

    @handles(Inquire)
    def on_inquire(self, link: Link, inquiry: Inquire) -> None:
        def reply(findings: Findings) -> None:
            link.send(Found(inquiry.serial, findings))

        try:
            if inquiry.question.topic == FAREWELL:
                self._hand_over()
                reply(Findings())
            elif inquiry.question.topic in _INTROSPECTIVE:
                self._make_introspector().answer(inquiry.question, reply)
            else:
                self._make_inspector().answer(inquiry.question, reply)
        except Exception as error:  # being looked at must not end a job
            reply(unanswered(self._process_id, error))
