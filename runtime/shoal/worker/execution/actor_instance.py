"""The user's object in an actor: making it, finding its methods, saving it and letting it go."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from operator import call
from typing import TYPE_CHECKING, Any

from shoal.model.specs import TRACE_KEYWORD, SavedState
from shoal.wire.messages.processes import Construct
from shoal.worker.execution.actor_state import ActorState, Loaded
from shoal.worker.execution.arguments import Arguments
from shoal.worker.execution.context import Execution
from shoal.worker.execution.duplicates import Duplicates
from shoal.worker.execution.exiting import attempt, collect_garbage
from shoal.worker.execution.footprint import Footprint
from shoal.worker.execution.holding import hold_failure
from shoal.worker.execution.inbox import Target
from shoal.worker.object_ref import ObjectRef
from shoal.worker.remote_errors import describe
from shoal.worker.session import session

if TYPE_CHECKING:
    from shoal.worker.execution.async_lane import AsyncLane

_BUILT_IN = frozenset({"__ray_call__", "__ray_ready__", "__ray_terminate__"})
_LABEL_CHARS = 100
_REASON_CHARS = 1000
_NO_ROOM = "made actors or groups for which there is no room beside those that it made at first"


def _brief(error: Exception) -> str:
    text = f"{type(error).__name__}: {error}"[:_REASON_CHARS]
    return text.encode(errors="backslashreplace").decode()


def _traced(function: Callable[..., Any]) -> Callable[..., Any]:
    from shoal.worker.tracing.starting import traced

    return traced(function)


class ActorInstance:
    def __init__(
        self,
        order: Construct,
        groups: Container[str],
        execution: Execution,
        arguments: Arguments,
        state: ActorState,
        duplicates: Duplicates,
        ip: str,
        await_borrows: Callable[[], object],
        say: Callable[[str], object],
    ) -> None:
        self.lane: AsyncLane | None = None  # the one that ran an async actor's constructor
        self.other_lanes: list[AsyncLane] = []  # of its concurrency groups
        self.lost_state = ""  # why it could not take its saved state
        self._state = state
        self._duplicates = duplicates
        self._order = order
        self._spec = order.spec
        self._groups = groups
        self._execution = execution
        self._arguments = arguments
        self._ip = ip
        self._await_borrows = await_borrows
        self._say = say

    def construct(self, new_lane: Callable[[int], AsyncLane]) -> str:
        """Returns why it failed, if it did, unless that is `lost_state`."""
        execution, spec = self._execution, self._spec
        try:
            execution.constructing = self._arguments.load_class(self._order.code)
            self._state.on_class_loaded()
            if spec.is_async:
                session.prepare_asyncio()
                self.lane = new_lane(spec.max_concurrency)
            if self._order.state is None:
                self._make(lambda: None)
            else:
                self._move_in(self._order.state)
        except SystemExit:
            raise
        except BaseException as error:
            hold_failure(error)
            return self._describe(error)
        execution.constructing, execution.is_moving_in = None, False
        # The creator lets go of the arguments when it hears that the actor is alive.
        self._await_borrows()
        return ""

    def _describe(self, error: BaseException) -> str:
        return describe(error, f"{self._spec.class_name}.__init__", self._ip)

    def _make(self, then: Callable[[], object]) -> None:
        def adopt(instance: object) -> None:
            self._execution.instance = instance
            if footprint is not None:
                self._state.on_constructed(instance, footprint)
            then()

        cls: Any = self._execution.constructing
        constructor = self._order.constructor
        args, kwargs = self._arguments.load(constructor.args, constructor.dependencies)
        footprint = Footprint(cls) if self._spec.is_movable else None
        make = cls if self.lane is None else self.lane.constructor(cls)
        if TRACE_KEYWORD in kwargs:
            make = _traced(make)
        if self.lane is not None:
            self.lane.construct(partial(make, *args, **kwargs), adopt)
        else:
            adopt(make(*args, **kwargs))

    def _move_in(self, saved: SavedState) -> None:
        self._execution.is_moving_in = True
        try:
            loaded = self._state.fetch(saved)
        except Exception as error:
            self._note_lost(error)
        else:
            if failure := self._make_again(loaded):
                self._do_without_constructor(loaded, failure)

    def _make_again(self, loaded: Loaded) -> str:
        """Returns how the constructor failed, if it did."""
        duplicates, lacked_room = self._duplicates, False
        made: dict[bytes, Callable[[], object]] = {}

        def on_no_room() -> bool:
            nonlocal lacked_room
            if loaded.needs_constructor:
                self._say(
                    f"{self._spec.class_name} is moving, and its constructor has {_NO_ROOM}. Its "
                    "calls wait if it waits for them. Wait in a method instead, or add a node."
                )
            lacked_room = not loaded.needs_constructor
            return lacked_room

        def restore() -> None:
            stop_watching()
            made.update(duplicates.take())
            self._restore(loaded)

        try:
            with duplicates.watched(on_no_room) as stop_watching:
                self._make(restore)
        except Exception as error:
            duplicates.end(list(duplicates.take()))
            return _NO_ROOM if lacked_room else f"raised:\n{self._describe(error)}"
        if self.lost_state:
            duplicates.end(list(made))
        else:
            duplicates.end_unless_used(made)
        return ""

    def _do_without_constructor(self, loaded: Loaded, failure: str) -> None:
        """As pickle does. Its arguments may have gone, or it may not be safe to run twice."""
        if loaded.needs_constructor:
            self.lost_state = (
                f"it cannot do without its constructor, as {loaded.needs_constructor}. When that "
                f"ran again, it {failure}"
            )
            return

        def make_bare() -> None:
            cls: Any = self._execution.constructing
            self._execution.instance = cls.__new__(cls)
            self._restore(loaded)

        self.lane.call(make_bare) if self.lane else make_bare()
        if self.lost_state:
            self.lost_state += f" Its constructor ran again, and {failure}"
            return
        self._say(
            f"{self._spec.class_name} has moved with its state, but without its constructor. When "
            f"that ran again, it {failure}"
        )

    def _restore(self, loaded: Loaded) -> None:
        try:
            self._state.restore(self._execution.instance, loaded)
        except Exception as error:
            self._note_lost(error)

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
        instance, spec = self._execution.instance, target.spec
        if spec.concurrency_group not in self._groups:
            raise ValueError(
                f"{self._spec.class_name} has no concurrency group {spec.concurrency_group!r}."
            )
        name = spec.target
        method = self._built_in(name) if name in _BUILT_IN else getattr(instance, name)
        return _traced(method) if spec.traced else method

    def _built_in(self, name: str) -> Callable[..., Any]:
        instance = self._execution.instance
        if name == "__ray_call__":
            return lambda function, *args, **kwargs: function(instance, *args, **kwargs)
        if name == "__ray_ready__":
            return lambda: True
        assert self._execution.exit_actor is not None
        return self._execution.exit_actor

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
