"""Calls as they arrive at a worker. Pure logic: whoever runs them sets the two hooks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from shoal.model.ids import ObjectId
from shoal.model.specs import Scope, TaskSpec
from shoal.model.values import Value
from shoal.wire.host import Link
from shoal.wire.messages.calls import Call, Cancel, Consumed, Define, Forget, UseLease
from shoal.wire.routing import handles
from shoal.worker.ownership.tasks import Tasks


class Target:
    """A function or a method as one caller has defined it."""

    __slots__ = ("spec", "code", "function", "scope", "lane")

    def __init__(self, spec: TaskSpec, code: Value | None) -> None:
        self.spec = spec
        self.code = code
        self.function: Callable[..., Any] | None = None  # these three are set at its first call
        self.scope: Scope | None = None
        self.lane: Any = None


class Invocation(Struct, gc=False, eq=False):
    link: Link
    target: Target
    call: Call
    lease_id: int
    started_at: float = 0.0
    cancelled: bool = False
    yielded: int = 0
    consumed: int = 0
    on_change: Callable[[], object] | None = None  # cancelled, or more items consumed
    abort: Callable[[], object] | None = None


class _Caller:
    __slots__ = ("targets", "lease_id")

    def __init__(self) -> None:
        self.targets: dict[int, Target] = {}
        self.lease_id = 0


class Inbox:
    def __init__(self, tasks: Tasks) -> None:
        self.active: dict[ObjectId, Invocation] = {}  # queued or running
        self.callers: dict[Link, _Caller] = {}
        self.functions: dict[bytes, Callable[..., Any]] = {}
        self.ended_lease_id = -1
        self.accept: Callable[[Invocation], object] = lambda _: None
        self.interrupt: Callable[[Invocation], object] = lambda _: None
        # Asked again and again once the actor is to move, so none may block. Each ends work that
        # would go on for ever, and says whether it has left the instance alone.
        self.before_moving: set[Callable[[], bool]] = set()
        self._tasks = tasks

    def _caller(self, link: Link) -> _Caller:
        return self.callers.get(link) or self.callers.setdefault(link, _Caller())

    @handles(Define)
    def on_define(self, link: Link, message: Define) -> None:
        self._caller(link).targets[message.slot] = Target(message.spec, message.code)

    @handles(UseLease)
    def on_use_lease(self, link: Link, message: UseLease) -> None:
        self._caller(link).lease_id = message.lease_id

    @handles(Call)
    def on_call(self, link: Link, call: Call) -> None:
        caller = self.callers[link]
        if caller.lease_id > self.ended_lease_id:
            invocation = Invocation(link, caller.targets[call.slot], call, caller.lease_id)
            self.active[call.task_id] = invocation
            self.accept(invocation)

    def discard(self, invocation: Invocation) -> None:
        """It will get no answer. The same task may have come again meanwhile."""
        if self.active.get(invocation.call.task_id) is invocation:
            del self.active[invocation.call.task_id]

    @handles(Cancel)
    def on_cancel(self, _link: Link, message: Cancel) -> None:
        if (invocation := self.active.get(message.task_id)) is not None:
            # A running call may have caught the last interrupt, and gone on.
            if not invocation.cancelled or invocation.started_at:
                invocation.cancelled = True
                self.interrupt(invocation)
            if message.recursive and invocation.started_at:
                self._tasks.cancel_children(message.task_id)

    @handles(Consumed)
    def on_consumed(self, _link: Link, message: Consumed) -> None:
        if (invocation := self.active.get(message.task_id)) is not None:
            invocation.consumed = message.count
            if invocation.on_change is not None:
                invocation.on_change()

    @handles(Forget)
    def on_forget(self, link: Link, message: Forget) -> None:
        self.functions.pop(message.code_id, None)
        self._caller(link).targets.clear()

    def on_closed(self, link: Link, _reason: str) -> None:
        if self.callers.pop(link, None) is not None:
            for invocation in list(self.active.values()):
                if invocation.link is link and invocation.on_change is not None:
                    invocation.on_change()
