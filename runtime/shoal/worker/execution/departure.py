"""The last steps of a worker that ends by plan. Pure logic. No user code may run meanwhile.

Its links to its callers and to its agent end with it, so it first sees its results home. Then it
hands over its own estate and those that it has inherited, if anyone needs them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from shoal.wire.host import Host, Link, Receiver
from shoal.wire.messages.hand_over import Bequeathing
from shoal.wire.routing import handles
from shoal.worker.execution.ending import Ending, Role
from shoal.worker.execution.inbox import Inbox
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import Entry
from shoal.worker.succession.bequest import Bequest, WorkersWill
from shoal.worker.succession.heir import Heir

_HASTY_S = 0.25

# A condition to wait for, and for at most how many seconds.
Pause = tuple[Callable[[], object], float | None]


class ListeningHost(Host, Protocol):
    def stop_listening(self) -> None: ...

    def links_of(self, receiver: Receiver) -> Iterable[Link]: ...


class Program(Protocol):
    """What the user's code has left."""

    def pinned(self) -> list[Entry]: ...

    def let_go(self) -> list[bytes]:
        """Give up the count of each of its references, and abandon its generators.

        Returns the ids of its functions that capture references.
        """


class Departure:
    def __init__(
        self,
        host: ListeningHost,
        agent: Link,
        owner: Owner,
        heir: Heir,
        inbox: Inbox,
        ending: Ending,
        program: Program,
    ) -> None:
        self.has_begun = False
        self.has_bequeathed = False
        self._host = host
        self._agent = agent
        self._owner = owner
        self._heir = heir
        self._inbox = inbox
        self._ending = ending
        self._program = program
        self._detached: bool | None = None
        self._waits_for_callers = True

    def hurry(self) -> None:
        """The worker is about to be killed, and may be in the middle of a call."""
        self._ending.decide(by_plan=True)
        self._host.call_later(_HASTY_S, self._give_up_on_callers)

    def _give_up_on_callers(self) -> None:
        self._waits_for_callers = False

    @handles(Bequeathing)
    def on_bequeathing(self, _link: Link, answer: Bequeathing) -> None:
        self._detached = answer.detached

    def steps(self) -> Iterator[Pause]:
        self.has_begun = self._owner.adoption.is_closed = True
        if self._ending.is_needed():
            yield from self._hand_over()
        if self._ending.role is Role.ACTOR and not self.has_bequeathed:
            self._owner.remains.end_unreachable()  # or its tasks' workers would be killed
        if not self.has_bequeathed:
            self._owner.leasing.say_farewell()
        if self._ending.sends_callers_on:
            self._host.stop_listening()
            # No limit but the drain's: a busy caller that missed `Leaving` would lose its calls.
            yield self._callers_have_left, None

    def _hand_over(self) -> Iterator[Pause]:
        ending, borrows = self._ending, self._owner.references.unanswered_borrows
        self._agent.send(Bequeathing())
        yield lambda: self._detached is not None, None
        # Callers hold the arguments that are not yet borrowed, until their links close.
        yield lambda: not (self._waits_for_callers and (ending.owes_callers() or borrows)), None
        detached, bequest = bool(self._detached), None
        if ending.has_estate():
            ending.give_up_on_callers()
            self._leave_program()
            will = WorkersWill(self._owner.job, self._owner.node_id, detached)
            bequest = Bequest(self._owner, self._owner, will, ending.has_estate, self._staying)
        yield lambda: self._heir.pass_on(detached) and (bequest is None or bequest.is_done), None
        self.has_bequeathed = bequest is not None and bequest.is_packed

    def _leave_program(self) -> None:
        remains, role = self._owner.remains, self._ending.role
        remains.keep_code()
        if role is Role.ACTOR:
            remains.is_orphaned = True
        elif not remains.is_orphaned:  # a moving actor may have died by now
            remains.pin(self._program.pinned())
        remains.code_ids = self._program.let_go()
        running = {key for key, each in self._inbox.active.items() if each.started_at}
        if remains.is_orphaned or running:
            remains.end_unreachable(None if remains.is_orphaned else running)

    def _staying(self) -> set[Link]:
        return {self._agent, *self._inbox.callers}

    def _callers_have_left(self) -> bool:
        owner = self._owner
        return not self._inbox.callers and owner.peers.has_heard_on(self._host.links_of(owner))
