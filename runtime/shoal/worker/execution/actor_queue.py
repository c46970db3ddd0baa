"""Which of an actor's calls goes to which lane, and whether it may start. Pure logic."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial

from shoal.model.ids import ObjectId
from shoal.model.specs import SYSTEM_GROUP, ActorSpec
from shoal.model.values import Value
from shoal.wire.host import Host, Link
from shoal.worker.execution.answers import Answers
from shoal.worker.execution.ending import Ending
from shoal.worker.execution.inbox import Invocation
from shoal.worker.execution.lull import Lull
from shoal.worker.execution.set_aside import SetAside

# Takes the calls of one concurrency group, and runs each that `begin` allows.
Lane = Callable[[Invocation], object]


class ActorQueue:
    def __init__(
        self,
        host: Host,
        spec: ActorSpec,
        answers: Answers,
        ending: Ending,
        open_lane: Callable[[str, int], Lane],
    ) -> None:
        """`open_lane` is given a group, and how many of its calls may run at once."""
        self.main: deque[Invocation] = deque()  # for the main thread, which runs them in order
        self.limits = {SYSTEM_GROUP: 1, **spec.concurrency_groups, "": spec.max_concurrency}
        self.lull: Lull | None = None  # while it is set, it decides which calls start
        self._host = host
        self._now = host.wall_time
        self._answers = answers
        self._ending = ending
        self._open_lane = open_lane
        self._aside = SetAside()
        self._lanes: dict[str, Lane] = {}
        if spec.max_concurrency == 1 and not spec.is_async:
            self._lanes[""] = self.main.append

    def group_of(self, invocation: Invocation) -> str:
        group = invocation.target.spec.concurrency_group
        return group if group in self.limits else ""  # it fails when it is run

    def put(self, invocation: Invocation) -> None:
        target = invocation.target
        if target.lane is None:
            if (group := self.group_of(invocation)) not in self._lanes:
                self._lanes[group] = self._open_lane(group, self.limits[group])
            target.lane = self._lanes[group]
        target.lane(invocation)

    def begin(self, invocation: Invocation) -> bool:
        """Whether to run it: it may have been cancelled, or the actor may be ending."""
        if self.lull is not None and not self.lull.admits(invocation):
            return False
        if invocation.cancelled or self._ending.is_decided:
            return False
        if self._aside.calls and self._is_in_order(invocation):
            if self._aside.holds_back(invocation):
                return False
        invocation.started_at = self._now()
        return True

    def stalled_callers(self) -> set[Link]:
        return {each.link for each in self._aside.calls}

    def _is_in_order(self, invocation: Invocation) -> bool:
        return bool(invocation.target.lane == self.main.append)

    def interrupt(self, invocation: Invocation) -> None:
        """A running method is cancelled only if it is a coroutine; others can ask `is_canceled`."""
        if not invocation.started_at:
            self._host.call_soon(partial(self._answers.send_cancelled, invocation))
        elif invocation.abort is not None:
            invocation.abort()

    def set_aside(self, invocation: Invocation) -> bool:
        """An argument of it is lost. Returns whether it now waits for `resume`."""
        if invocation.cancelled:
            self._answers.send_cancelled(invocation)
            return False
        self._aside.add(invocation)
        return True

    def resume(self, invocation: Invocation, object_id: ObjectId, value: Value) -> None:
        invocation.call.dependencies = [
            (place, each, value if each == object_id else old)
            for place, each, old in invocation.call.dependencies or ()
        ]
        calls = self._aside.resume(invocation)
        if self._is_in_order(invocation):
            self.main.extendleft(reversed(calls))
        else:
            self.main.extendleft(reversed(calls[1:]))
            self.put(invocation)
