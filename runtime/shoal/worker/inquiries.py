"""Where the state API's questions come in. What answers them is loaded at the first."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from shoal.model.ids import ProcessId
from shoal.wire.host import Link
from shoal.wire.messages.inspection import FAREWELL, Findings, Found, Inquire, unanswered
from shoal.wire.routing import handles

if TYPE_CHECKING:
    from shoal.worker.inspection import Inspector


class Inquiries:
    def __init__(
        self,
        process_id: ProcessId,
        hand_over: Callable[[], object],
        make_inspector: Callable[[], Inspector],
    ) -> None:
        self._process_id = process_id
        self._hand_over = hand_over
        self._make_inspector = make_inspector

    @handles(Inquire)
    def on_inquire(self, link: Link, inquiry: Inquire) -> None:
        def reply(findings: Findings) -> None:
            link.send(Found(inquiry.serial, findings))

        try:
            if inquiry.question.topic == FAREWELL:
                self._hand_over()
                reply(Findings())
            else:
                self._make_inspector().answer(inquiry.question, reply)
        except Exception as error:  # being looked at must not end a job
            reply(unanswered(self._process_id, error))
