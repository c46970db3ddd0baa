"""What is running in this process, for the code that it runs to ask about."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from shoal.model.ids import task_of

if TYPE_CHECKING:
    from shoal.model.specs import ActorSpec
    from shoal.worker.execution.inbox import Inbox, Invocation
    from shoal.worker.ownership.owner import Owner

# Set on an actor's threads and in its coroutines, where several calls run at once.
running_variable: ContextVar[Invocation | None] = ContextVar("running", default=None)
running_here = running_variable.get


class Execution:
    def __init__(self, is_worker: bool = False, gpu_ids: Sequence[str] = ()) -> None:
        self.is_worker = is_worker
        self.inbox: Inbox | None = None
        self.estates: Callable[[], list[Owner]] = list  # the owners that it has inherited
        self.running: Invocation | None = None  # on the main thread
        self.actor: ActorSpec | None = None
        self.constructing: type | None = None  # the actor's class, until there is an instance
        self.instance: Any = None
        self.survivor: Callable[[], object] = lambda: None  # the instance, weakly, once let go
        self.restarted = False
        self.is_moving_in = False  # the constructor runs, and a saved state will follow
        self.made_again: dict[bytes, Callable[[], object]] = {}  # see `duplicates.py`
        self.gpu_ids = list(gpu_ids)
        self.exit_actor: Callable[[], None] | None = None

    def note_made(self, made: bytes, handle: object) -> None:
        """An unnamed actor or group, and what the program holds for as long as it uses that."""
        if self.is_moving_in:
            self.made_again[made] = weakref.ref(handle)

    def current(self) -> Invocation | None:
        return running_here() or self.running

    def task_id(self) -> bytes | None:
        if self.constructing and self.actor:
            return task_of(self.actor.id)
        return running.call.task_id if (running := self.current()) else None

    def task_name(self) -> str | None:
        if self.constructing and self.actor:
            return f"{self.actor.class_name}.__init__"
        return running.target.spec.name if (running := self.current()) else None

    def function_name(self) -> str | None:
        if self.constructing:
            return f"{self.constructing.__module__}.{self.task_name()}"
        if (running := self.current()) is None:
            return None
        name, actor = running.target.spec.target, self.actor
        module = getattr(self.instance if actor else running.target.function, "__module__", "")
        return f"{module}.{actor.class_name}.{name}" if actor else f"{module}.{name}"
