"""The worker's side of the lease protocol, which `node/leases.py` describes. Pure logic."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sized

from shoal.model.claims import RECALLED
from shoal.model.settings import Settings
from shoal.wire.host import Link
from shoal.wire.messages.processes import (
    Blocked,
    Construct,
    EndLease,
    Hurry,
    Idle,
    LeaseDone,
    Retire,
    Spent,
)
from shoal.wire.routing import handles
from shoal.worker.execution.inbox import Inbox, Invocation

# A wait shorter than this is not worth telling the agent about.
_BRIEF_WAIT_S = 0.002


class WorkerLease:
    def __init__(
        self,
        settings: Settings,
        inbox: Inbox,
        lease_requests: Sized,
        claim: Callable[[], int],
        tell_agent: Callable[[object], object],
    ) -> None:
        """`claim` adds one to the counter of `model/claims.py`, and returns that."""
        # Calls and the agent's orders, in order of arrival.
        self.queue: deque[Invocation | EndLease | Retire | Construct] = deque()
        self.id = 0  # of the last call, until the agent is told that it is idle
        self.linger_s = settings.worker_lease_timeout_milliseconds / 1000
        self.tell_agent = tell_agent
        self._inbox = inbox
        self._lease_requests = lease_requests
        self._claim = claim
        self._hurried_id = 0
        self._calls: dict[bytes, int] = {}
        self._spent = False
        self._blocked_threads = 0

    def begin(self, invocation: Invocation) -> bool:
        """Whether to run it. If not, its caller takes it back when the agent says so."""
        # One atomic step decides between this worker and a recall.
        if (
            self._spent
            or invocation.lease_id <= self._inbox.ended_lease_id
            or self._claim() >= RECALLED
        ):
            return False
        self.id = invocation.lease_id
        if (spec := invocation.target.spec).max_calls:
            count = self._calls[spec.code_id] = self._calls.get(spec.code_id, 0) + 1
            if count >= spec.max_calls:
                self.spend()
        return True

    def spend(self) -> None:
        """The running call is this worker's last."""
        if not self._spent:
            self._spent = True
            self.tell_agent(Spent())

    def has_work_or_hurry(self) -> object:
        """With nothing to do, a worker keeps its lease until this, or for `linger_s`."""
        return self.queue or self._hurried_id == self.id

    def go_idle(self) -> None:
        self.tell_agent(Idle(self.id))
        self.id = 0

    def end(self, order: EndLease) -> None:
        self._inbox.ended_lease_id, self.id = order.lease_id, 0
        self.tell_agent(LeaseDone(order.lease_id))

    def brief_wait_s(self) -> float:
        """How long a task waits before it lends its CPU. Not at all, if its own tasks want one."""
        return 0.0 if self._lease_requests else _BRIEF_WAIT_S

    def count_blocked(self, change: int, code_id: bytes) -> None:
        """The CPU is lent while any of the task's threads waits."""
        self._blocked_threads += change
        if self._blocked_threads == max(change, 0):
            self.tell_agent(Blocked(change > 0, code_id))

    @handles(Hurry)
    def on_hurry(self, _link: Link, message: Hurry) -> None:
        self._hurried_id = message.lease_id

    @handles(EndLease)
    def on_end_lease(self, _link: Link, message: EndLease) -> None:
        self.queue.append(message)

    @handles(Retire)
    def on_retire(self, _link: Link, message: Retire) -> None:
        self.queue.append(message)

    @handles(Construct)
    def on_construct(self, _link: Link, message: Construct) -> None:
        self.queue.append(message)
