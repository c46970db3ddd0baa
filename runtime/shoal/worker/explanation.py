"""Why a reference has no value yet."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shoal.model import ids
from shoal.model.values import Failed
from shoal.wire.messages.head import ExplainWait
from shoal.wire.messages.references import Explained, ExplainObject
from shoal.wire.routing import handles
from shoal.worker.ownership.actor_calls import ActorChannel
from shoal.worker.ownership.records import BORROWED, SENT, WAITING, Entry, Task

if TYPE_CHECKING:
    from collections.abc import Callable
    from threading import RLock

    from shoal.wire.host import Link
    from shoal.worker.head_requests import HeadRequests
    from shoal.worker.ownership.owner import Owner
    from shoal.worker.waiting import Waiter

_MAX_STEPS = 8
_OWNER_PATIENCE_S = 5.0


class Explainer:
    """The owner follows the waiting back to its root, and the head says what that root lacks."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._asked: dict[bytes, list[Callable[[Explained], object]]] = {}

    def explain(self, object_id: bytes, done: Callable[[Explained], object]) -> None:
        if ids.owner_of(object_id) == self._owner.id:
            done(self._trace(object_id))
        else:
            self._asked.setdefault(object_id, []).append(done)
            self._owner.peers.owner_link(ids.owner_of(object_id)).send(ExplainObject(object_id))

    @handles(ExplainObject)
    def on_explain(self, link: Link, message: ExplainObject) -> None:
        link.send(self._trace(message.id))

    @handles(Explained)
    def on_explained(self, _link: Link, message: Explained) -> None:
        for done in self._asked.pop(message.id, ()):
            done(message)

    def _trace(self, object_id: bytes) -> Explained:
        answer = Explained(object_id, "")
        entry = self._owner.references.entries.get(object_id)
        if entry is None or entry.value is not None:
            failed = entry is not None and type(entry.value) is Failed
            answer.text = "It has failed: `get` raises its error." if failed else "It is ready."
            return answer
        steps = []
        while entry is not None:
            text, entry = self._step(entry, answer)
            steps.append(text)
        if len(steps) > _MAX_STEPS:
            steps[_MAX_STEPS - 2 : -1] = [
                f"({len(steps) - _MAX_STEPS + 1} more tasks wait in turn.)"
            ]
        answer.text = "\n".join(steps)
        return answer

    def _step(self, entry: Entry, answer: Explained) -> tuple[str, Entry | None]:
        """What this object waits for, and the object to look at next."""
        task = entry.task
        if entry.kind == BORROWED:
            answer.borrowed = entry.id
            return f"Object {entry.id.hex()} belongs to another process.", None
        if task is None:
            return "It waits for a placement group. Explain the group to see why.", None
        name = f"Task {task.callee.spec.name}"
        if task.attempt:
            name += f" (attempt {task.attempt + 1})"
        if task.state == SENT:
            link = task.line.link if task.line else None
            where = f" on node {ids.node_of(link.peer).hex()}" if link else ""
            return f"{name} has been sent to a worker{where}: it runs, or is in line there.", None
        if task.state == WAITING:
            for place, argument in task.dependencies or ():
                if argument.value is None:
                    return f"{name} waits for its argument {place!r}.", argument
            return f"{name} is about to be tried again.", None
        if isinstance(task.route, ActorChannel):
            return self._actor_step(name, task, task.route, answer)
        answer.demand = task.callee.spec.demand
        return f"{name} waits for a worker.", None

    def _actor_step(
        self, name: str, task: Task, channel: ActorChannel, answer: Explained
    ) -> tuple[str, Entry | None]:
        first = channel.unsent[0] if channel.unsent else task
        if first.state == WAITING:
            blocker = self._owner.references.entries.get(first.id) or Entry(first.id, first)
            return f"{name} keeps its place behind an earlier call to its actor.", blocker
        answer.actor_id = channel.id
        return f"{name} waits for its actor.", None


class Explanations:
    """The whole answer, for a thread that can wait: each owner's part, and then the head's."""

    def __init__(
        self, lock: RLock, waiter: Waiter, explainer: Explainer, head: HeadRequests
    ) -> None:
        self._lock = lock
        self._waiter = waiter
        self._explainer = explainer
        self._head = head

    def of(self, object_id: bytes) -> str:
        answers: list[Explained] = []
        with self._lock:
            self._explainer.explain(object_id, answers.append)
        if not self._waiter.wait(answers.__len__, _OWNER_PATIENCE_S):
            return "Its owner does not answer: it is dead, or its code is holding the GIL."
        (answer,) = answers
        if answer.borrowed is not None:
            return f"{answer.text}\n{self.of(answer.borrowed)}"
        question = question_for_head(answer)
        return f"{answer.text}\n{self._head.ask(question, str)}" if question else answer.text


def question_for_head(answer: Explained) -> ExplainWait | None:
    if answer.actor_id is None and answer.demand is None:
        return None
    return ExplainWait(answer.actor_id, answer.demand)
