"""Whether a worker ends, and whether that is by plan. Pure logic.

Every end of a task's worker or of an actor is settled in `Ending.decide`, and nowhere else.

    by plan        a `Retire` that it may refuse: it is idle or spent, or its node drains
                   an `EndActor` that leaves it time: it moves, or its last handle has gone
                   `exit_actor`
    not by plan    a forced `Retire`, or an orphan's `EndActor`: its job or its owner is gone
                   `sys.exit`, SIGTERM, a constructor that raised, a fault of Shoal's own
"""

from __future__ import annotations

from collections.abc import Callable, Sized

from shoal.wire.host import Link
from shoal.wire.messages.processes import Retire, Staying, TidyingUp
from shoal.worker.execution.answers import Answers
from shoal.worker.execution.inbox import Inbox
from shoal.worker.ownership.owner import Owner


class Ending:
    def __init__(
        self,
        agent: Link,
        owner: Owner,
        inbox: Inbox,
        answers: Answers,
        pinned: Sized,
        sweep: Callable[[], object],
    ) -> None:
        """`pinned` has the references that the program has pickled for itself."""
        self.is_decided = False  # no call starts any more
        self.is_planned = False
        self._agent = agent
        self._owner = owner
        self._inbox = inbox
        self._answers = answers
        self._pinned = pinned
        self._sweep = sweep

    def decide(self, by_plan: bool) -> None:
        """The first decision stands. A signal's handler may call this."""
        if not self.is_decided:
            self.is_planned, self.is_decided = by_plan, True

    def announce(self, last_words: str = "") -> None:
        """The node then sets a deadline, and gives callers the first reason that it has heard."""
        self.decide(by_plan=False)
        self._agent.send(TidyingUp(last_words))

    def consider(self, order: Retire) -> Staying | None:
        """Between tasks. Returns the answer of a worker that stays."""
        if not order.forced and ((needed := self._is_needed()) or order.only_ask):
            return Staying(needed, order.vacate)
        self.decide(by_plan=not order.forced)
        return None

    def _is_needed(self) -> bool:
        self._sweep()
        if self._owner.is_needed or self._pinned or any(self._answers.held.values()):
            return True
        return self.has_unsent_replies()

    def has_unsent_replies(self) -> bool:
        return any(link.backlog_bytes for link in self._inbox.callers)
