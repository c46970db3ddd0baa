"""What a worker sends to its callers, and what it holds for them. Pure logic.

`replies.py` turns results and exceptions into the values that are sent here.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from shoal.model import ids
from shoal.model.errors import ActorUnavailableError, TaskCancelledError, as_value
from shoal.model.ids import ObjectId
from shoal.model.values import Failed, Value
from shoal.wire.host import Host, Link
from shoal.wire.messages.calls import ArgsDone, Outcome, Reply, ResultsDone, Yielded
from shoal.wire.routing import handles
from shoal.worker.execution.inbox import Inbox, Invocation
from shoal.worker.ownership.records import Entry
from shoal.worker.ownership.references import References

_ERROR_TEXT_CHARS = 4000


class Answers:
    def __init__(self, host: Host, inbox: Inbox, references: References) -> None:
        # References inside results, for each attempt, until their caller has borrowed them.
        self.held: dict[Link, dict[ObjectId, list[list[Entry]]]] = {}
        self.evicted: dict[Invocation, ActorUnavailableError] = {}  # cancelled by a move
        self._now = host.wall_time
        self._active = inbox.active
        self._references = references
        self._borrows = references.unanswered_borrows

    def hold(self, link: Link, object_id: ObjectId, inside: list[Entry]) -> None:
        if inside and not link.closed:
            for entry in inside:
                entry.count += 1
            self.held.setdefault(link, {}).setdefault(object_id, []).append(inside)

    def send_item(self, invocation: Invocation, value: Value) -> None:
        invocation.yielded += 1
        invocation.link.send(Yielded(invocation.call.task_id, invocation.yielded, value))

    def send_result(self, invocation: Invocation, value: Value) -> None:
        """The call path: a call's only result."""
        if type(value) is bytes and not self._borrows:
            self._active.pop(task_id := invocation.call.task_id, None)
            invocation.link.send(Reply(task_id, value, invocation.started_at, self._now()))
        else:
            self.send_outcome(invocation, [value])

    def send_error(
        self,
        invocation: Invocation,
        error: Failed,
        inside: list[Entry],
        text: str,
        retry: bool,
        made: Sequence[Value] = (),
    ) -> None:
        """What a generator has `made` so far stays good."""
        link, task_id = invocation.link, invocation.call.task_id
        held = self.held.get(link, {})
        for index in range(len(made), invocation.target.spec.num_returns):  # never to be sent
            self._let_go(held.pop(ids.result_id(task_id, index), []))
        self.hold(link, task_id, inside)
        self.send_outcome(invocation, [*made, error], text[-_ERROR_TEXT_CHARS:], retry)

    def send_cancelled(self, invocation: Invocation) -> None:
        if (why := self.evicted.pop(invocation, None)) is not None:
            text = f"ActorUnavailableError: {why}"
            self.send_outcome(invocation, [as_value(why)], text, retry=True)
            return
        name, task_id = invocation.target.spec.name, invocation.call.task_id
        text = f"Task {name} ({task_id.hex()}) was cancelled."
        error = as_value(TaskCancelledError(text))
        self.send_outcome(invocation, [error], f"TaskCancelledError: {text}")

    def send_outcome(
        self, invocation: Invocation, values: list[Value], error: str = "", retry: bool = False
    ) -> None:
        call, link, now = invocation.call, invocation.link, self._now()
        outcome = Outcome(call.task_id, values, invocation.started_at or now, now, error, retry)
        outcome.yielded = invocation.yielded
        if self._borrows and (type(call.args) is not bytes or call.dependencies):
            outcome.keep_args = True
            self._references.after_borrows(partial(link.send, ArgsDone(call.task_id)))
        link.send(outcome)
        self._active.pop(call.task_id, None)

    def take_held(self) -> list[Entry]:
        """Each with its count, which no `ResultsDone` gives back any more."""
        lists = [each for held in self.held.values() for each in held.values()]
        self.held.clear()
        return [entry for attempts in lists for inside in attempts for entry in inside]

    def _let_go(self, attempts: list[list[Entry]]) -> None:
        for inside in attempts:
            self._references.release(inside)

    @handles(ResultsDone)
    def on_results_done(self, link: Link, message: ResultsDone) -> None:
        held = self.held.get(link, {})
        if attempts := held.get(message.object_id):
            self._references.release(attempts.pop(0))
            if not attempts:
                del held[message.object_id]

    def on_closed(self, link: Link, _reason: str) -> None:
        for attempts in self.held.pop(link, {}).values():
            self._let_go(attempts)
