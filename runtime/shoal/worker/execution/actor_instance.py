"""The user's object in an actor: making it, finding its methods, and letting it go."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Container
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from shoal.wire.messages.processes import Construct
from shoal.worker.execution.arguments import Arguments
from shoal.worker.execution.context import Execution
from shoal.worker.execution.exiting import attempt, collect_garbage
from shoal.worker.execution.inbox import Target
from shoal.worker.remote_errors import describe
from shoal.worker.session import session

if TYPE_CHECKING:
    from shoal.worker.execution.async_lane import AsyncLane

_LABEL_CHARS = 100


class ActorInstance:
    def __init__(
        self,
        order: Construct,
        groups: Container[str],
        execution: Execution,
        arguments: Arguments,
        ip: str,
        await_borrows: Callable[[], object],
    ) -> None:
        self.lane: AsyncLane | None = None  # the one that ran an async actor's constructor
        self._order = order
        self._spec = order.spec
        self._groups = groups
        self._execution = execution
        self._arguments = arguments
        self._ip = ip
        self._await_borrows = await_borrows

    def construct(self, new_lane: Callable[[int], AsyncLane]) -> str:
        """Returns why it failed, if it did."""
        execution, spec, constructor = self._execution, self._spec, self._order.constructor
        try:
            cls = execution.constructing = self._arguments.load_class(self._order.code)
            args, kwargs = self._arguments.load(constructor.args, constructor.dependencies)
            if spec.is_async:
                session.prepare_asyncio()
                lane = self.lane = new_lane(spec.max_concurrency)
                execution.instance = lane.construct(cls, args, kwargs)
            else:
                execution.instance = cls(*args, **kwargs)
        except SystemExit:
            raise
        except BaseException as error:
            return describe(error, f"{spec.class_name}.__init__", self._ip)
        execution.constructing = None
        # The creator lets go of the arguments when it hears that the actor is alive.
        self._await_borrows()
        return ""

    def label(self) -> str:
        """What to put before its output, if its class says so with a `__repr__`."""
        instance: object = self._execution.instance
        if type(instance).__repr__ is object.__repr__:
            return ""
        try:
            label = repr(instance)
        except Exception:
            return ""
        return label if len(label) <= _LABEL_CHARS and label.isprintable() else ""

    def resolve(self, target: Target) -> Callable[..., Any]:
        instance, name = self._execution.instance, target.spec.target
        if target.spec.concurrency_group not in self._groups:
            raise ValueError(
                f"{self._spec.class_name} has no concurrency group "
                f"{target.spec.concurrency_group!r}."
            )
        if name == "__ray_call__":
            return lambda function, *args, **kwargs: function(instance, *args, **kwargs)
        if name == "__ray_ready__":
            return lambda: True
        if name == "__ray_terminate__":
            assert self._execution.exit_actor is not None
            return self._execution.exit_actor
        return getattr(instance, name)  # type: ignore[no-any-return]

    def let_go(self) -> None:
        execution = self._execution
        attempt(self._run_shutdown_hook)
        with suppress(TypeError):  # its class has slots
            execution.survivor = weakref.ref(execution.instance)
        in_a_cycle = sys.getrefcount(execution.instance) > 2
        execution.instance = None
        if in_a_cycle:  # its destructor must run, and its files be flushed, all the same
            collect_garbage()

    def _run_shutdown_hook(self) -> None:
        if (hook := getattr(self._execution.instance, "__ray_shutdown__", None)) is not None:
            self.lane.call(hook) if self.lane else hook()
