"""The user's object in an actor: making it, finding its methods, saving it and letting it go."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from operator import call
from typing import TYPE_CHECKING, Any

from shoal.model.specs import SavedState
from shoal.wire.messages.processes import Construct
from shoal.worker.execution.actor_state import ActorState, Loaded
from shoal.worker.execution.arguments import Arguments
from shoal.worker.execution.context import Execution
from shoal.worker.execution.exiting import attempt, collect_garbage
from shoal.worker.execution.inbox import Target
from shoal.worker.object_ref import ObjectRef
from shoal.worker.remote_errors import describe
from shoal.worker.session import session

if TYPE_CHECKING:
    from shoal.worker.execution.async_lane import AsyncLane

_LABEL_CHARS = 100
_REASON_CHARS = 1000


def _brief(error: Exception) -> str:
    text = f"{type(error).__name__}: {error}"[:_REASON_CHARS]
    return text.encode(errors="backslashreplace").decode()


class ActorInstance:
    def __init__(
        self,
        order: Construct,
        groups: Container[str],
        execution: Execution,
        arguments: Arguments,
        state: ActorState,
        ip: str,
        await_borrows: Callable[[], object],
    ) -> None:
        self.lane: AsyncLane | None = None  # the one that ran an async actor's constructor
        self.other_lanes: list[AsyncLane] = []  # of its concurrency groups
        self.lost_state = ""  # why it could not take its saved state
        self._state = state
        self._order = order
        self._spec = order.spec
        self._groups = groups
        self._execution = execution
        self._arguments = arguments
        self._ip = ip
        self._await_borrows = await_borrows

    def construct(self, new_lane: Callable[[int], AsyncLane]) -> str:
        """Returns why it failed, if it did."""
        execution, spec = self._execution, self._spec
        try:
            execution.constructing = self._arguments.load_class(self._order.code)
            self._state.on_class_loaded()
            if spec.is_async:
                session.prepare_asyncio()
                self.lane = new_lane(spec.max_concurrency)
            if (saved := self._order.state) is None or not self._move_in(saved):
                if self.lost_state and not spec.max_restarts:
                    return self.lost_state
                self._make(lambda: None)
        except SystemExit:
            raise
        except BaseException as error:
            return describe(error, f"{spec.class_name}.__init__", self._ip)
        execution.constructing, execution.is_moving_in = None, False
        # The creator lets go of the arguments when it hears that the actor is alive.
        self._await_borrows()
        return ""

    def _make(self, then: Callable[[], object]) -> None:
        def adopt(instance: object) -> None:
            self._execution.instance = instance
            if self._spec.is_movable:
                self._state.on_constructed(instance)
            then()

        cls: Any = self._execution.constructing
        constructor = self._order.constructor
        args, kwargs = self._arguments.load(constructor.args, constructor.dependencies)
        if self.lane is not None:
            self.lane.construct(cls, args, kwargs, adopt)
        else:
            adopt(cls(*args, **kwargs))

    def _move_in(self, saved: SavedState) -> bool:
        """False if an instance has yet to be made: one that took a part of its state is no good."""
        self._execution.is_moving_in, is_spoilt = True, False

        def restore(loaded: Loaded) -> None:
            nonlocal is_spoilt
            try:
                self._state.restore(self._execution.instance, loaded)
            except Exception as error:
                is_spoilt = True
                self._note_lost(error)

        try:
            loaded = self._state.fetch(saved)
        except Exception as error:
            self._note_lost(error)
            return False
        self._make(lambda: restore(loaded))
        return not is_spoilt

    def _note_lost(self, error: Exception) -> None:
        self.lost_state = f"its saved state could not be loaded: {_brief(error)}"

    def save(self, patience_s: float) -> tuple[SavedState | str, list[ObjectRef[Any]]]:
        """Its state or why there is none, and the reference that the state needs."""
        inside = self.lane.call if self.lane else call
        try:
            return self._state.save(self._execution.instance, inside, self._paused, patience_s)
        except Exception as error:
            return f"it could not be saved: {_brief(error)}", []

    @contextmanager
    def _paused(self) -> Iterator[Callable[[], object]]:
        with ExitStack() as pauses:
            lanes = filter(None, [self.lane, *self.other_lanes])
            for_good = [pauses.enter_context(lane.paused()) for lane in lanes]
            yield lambda: list(map(call, for_good))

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
