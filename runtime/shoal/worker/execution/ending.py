"""Whether a worker ends, and whether that is by plan. Pure logic.

Every end of a task's worker or of an actor is settled in `Ending.decide`, and nowhere else. After
one that is by plan, `departure.py` hands over what others still need.

    by plan        a `Retire` that is not forced: it is idle or spent, or its node drains
                   an `EndActor` in a drain, or because its last handle or its creator has gone
                   `exit_actor`
    not by plan    a forced `Retire`, or an `EndActor` because its driver or its job is gone
                   `sys.exit`, SIGTERM, a constructor that raised, a fault of Shoal's own
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sized
from functools import partial

from shoal.wire.host import Link
from shoal.wire.messages.processes import Retire, Staying, TidyingUp
from shoal.worker.execution.answers import Answers
from shoal.worker.execution.inbox import Inbox
from shoal.worker.ownership.owner import Owner
from shoal.worker.succession.heir import Heir

_LATE_CALLER_S = 60.0


class Role(enum.Enum):
    TASKS = enum.auto()
    ACTOR = enum.auto()
    SAVED_ACTOR = enum.auto()  # it goes on elsewhere


class Ending:
    def __init__(
        self,
        agent: Link,
        owner: Owner,
        heir: Heir,
        inbox: Inbox,
        answers: Answers,
        pinned: Sized,
        sweep: Callable[[], object],
    ) -> None:
        """`pinned` has the references that the program has pickled for itself."""
        self.is_decided = False  # no call starts any more
        self.is_planned = False
        self.has_left_callers = False  # before they had the references inside their results
        self.role = Role.TASKS
        self.sends_callers_on = False  # to the actor's next incarnation
        self._agent = agent
        self._owner = owner
        self._heir = heir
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
        if not (order.forced or order.bequeath):
            self._sweep()
            if (needed := self.is_needed()) or order.only_ask:
                return Staying(needed)
        self.decide(by_plan=not order.forced)
        return None

    def is_needed(self) -> bool:
        return self._heir.is_needed() or self.owes_callers() or self.has_estate()

    def has_estate(self) -> bool:
        if self.role is Role.ACTOR:
            return self._owner.remains.is_held_by_others
        return bool(self._pinned) or self._owner.is_needed()

    def owes_callers(self) -> bool:
        return any(self._answers.held.values()) or self.has_unsent_replies()

    def give_up_on_callers(self) -> None:
        """Their links do not move, so an estate cannot hear that they have borrowed."""
        if held := self._answers.take_held():
            release = partial(self._owner.references.release, held)
            self._owner.host.call_later(_LATE_CALLER_S, release)
            self.has_left_callers = True

    def has_unsent_replies(self) -> bool:
        return any(link.backlog_bytes for link in self._inbox.callers)
