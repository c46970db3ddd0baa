"""What is running in this process, for the code that it runs to ask about."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shoal.model.specs import ActorSpec
    from shoal.worker.execution.inbox import Inbox, Invocation

# Set on an actor's threads and in its coroutines, where several calls run at once.
running_variable: ContextVar[Invocation | None] = ContextVar("running", default=None)
running_here = running_variable.get


class Execution:
    def __init__(self, is_worker: bool = False, gpu_ids: Sequence[str] = ()) -> None:
        self.is_worker = is_worker
        self.inbox: Inbox | None = None
        self.running: Invocation | None = None  # on the main thread
        self.actor: ActorSpec | None = None
        self.constructing: type | None = None  # the actor's class, until there is an instance
        self.instance: Any = None
        self.survivor: Callable[[], object] = lambda: None  # the instance, weakly, once let go
        self.restarted = False
        self.gpu_ids = list(gpu_ids)
        self.exit_actor: Callable[[], None] | None = None

    def current(self) -> Invocation | None:
        return running_here() or self.running
