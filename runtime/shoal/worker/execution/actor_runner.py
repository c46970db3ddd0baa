"""A worker that has become an actor."""

from __future__ import annotations

import os
import queue
import signal
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic, time
from types import FrameType
from typing import TYPE_CHECKING, Any

from shoal.model import ids
from shoal.model.errors import AsyncioActorExit
from shoal.model.settings import ACTOR_EXIT_GRACE_S, SLOW_EXIT_S
from shoal.model.specs import SYSTEM_GROUP
from shoal.wire.host import Link
from shoal.wire.messages.calls import Leaving
from shoal.wire.messages.processes import ActorExiting, Construct, Constructed, EndActor
from shoal.wire.routing import handles
from shoal.worker.classes import keep_own_attributes
from shoal.worker.execution.arguments import load_arguments
from shoal.worker.execution.context import running_variable
from shoal.worker.execution.exiting import (
    Dismissed,
    Terminated,
    announce,
    attempt,
    collect_garbage,
)
from shoal.worker.execution.inbox import Inbox, Invocation, Target
from shoal.worker.execution.invoker import Invoker
from shoal.worker.execution.replies import Replies
from shoal.worker.execution.set_aside import SetAside
from shoal.worker.interrupts import guard_handlers
from shoal.worker.remote_errors import describe
from shoal.worker.session import session

if TYPE_CHECKING:
    from shoal.worker.core import Core
    from shoal.worker.execution.async_lane import AsyncLane

_FOREVER_S = 3600.0
_FAREWELL_S = 2.0
# An orphan goes on this long with the calls that it has. Its program is waiting to exit.
_LAST_CALLS_S = 1.0
_LAST_CALLS_UNHOOKED_S = 0.1
_IDLE_LOOK_S = 0.005
_LABEL_CHARS = 100


class ActorRunner:
    def __init__(self, core: Core, inbox: Inbox, replies: Replies, order: Construct) -> None:
        self.core = core
        self.replies = replies
        self.invoker = Invoker(core, replies, self.resolve)
        self.invoker.on_argument_lost = self._set_aside
        self.stopping = False
        self._aside = SetAside()
        self._inbox = inbox
        self._order = order
        self._spec = spec = order.spec
        self._main_queue: deque[Invocation] = deque()
        self._lanes: dict[str, Callable[[Invocation], object]] = {}
        self._limits = {SYSTEM_GROUP: 1, **spec.concurrency_groups, "": spec.max_concurrency}
        self._async_lane: AsyncLane | None = None
        self._moving = self._interrupting = False
        self._may_return = bool(spec.max_restarts)
        self._patience_s = _FAREWELL_S  # for calls that are running as it ends
        self._exit: SystemExit | None = None
        inbox.accept, inbox.interrupt = self._accept, self._interrupt
        execution = core.execution
        execution.actor, execution.restarted = spec, order.restarted
        execution.exit_actor = self._exit_actor
        session.scope = spec.scope
        keep_own_attributes()

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._on_sigterm)
        signal.signal(signal.SIGINT, self._on_sigint)
        guard_handlers(self.core.poller.lock)
        os.register_at_fork(after_in_child=self._forget_sigterm)
        error = self._construct()
        label = "" if error else _label_of(self.core.execution.instance)
        with self.core.poller.lock:
            self.core.agent.send(Constructed(error, label))
            self.core.poller.tend()
        if not error:
            try:
                self._serve()
            except SystemExit as request:  # from a signal's handler, between calls
                self.on_system_exit(None, request)
            if self.core.poller.running:  # a forked child that exits is not the actor
                self._wind_down()
                self._let_go()
            if self._exit is not None:
                raise self._exit

    def _construct(self) -> str:
        core, spec, constructor = self.core, self._spec, self._order.constructor
        try:
            cls = core.execution.constructing = core.objects.load(self._order.code)
            args, kwargs = load_arguments(core, constructor.args, constructor.dependencies)
            if spec.is_async:
                from shoal.worker.execution.async_lane import AsyncLane

                lane = self._async_lane = AsyncLane(self, spec.max_concurrency)
                self._lanes[""] = lane.put
                core.execution.instance = lane.construct(cls, args, kwargs)
            else:
                core.execution.instance = cls(*args, **kwargs)
        except SystemExit:
            raise
        except BaseException as error:
            return describe(error, f"{spec.class_name}.__init__", ids.ip_of(core.process_id))
        core.execution.constructing = None
        # The creator lets go of the arguments when it hears that the actor is alive.
        core.wait(lambda: not core.owner.references.unanswered_borrows)
        return ""

    def _serve(self) -> None:
        main_queue, poller, execution = self._main_queue, self.core.poller, self.core.execution
        run, begin = self.invoker.run, self.begin

        def has_work() -> object:
            return main_queue or self.stopping

        while poller.running and not self.stopping:
            if not main_queue:
                poller.wait(has_work, None, _FOREVER_S)
            elif begin(invocation := main_queue.popleft()):
                execution.running = invocation
                try:
                    run(invocation)
                except SystemExit as request:
                    self.on_system_exit(invocation, request)
                execution.running = None

    def begin(self, invocation: Invocation) -> bool:
        """Whether to run it: it may have been cancelled, or the actor may be ending."""
        with self.core.poller.lock:
            if invocation.cancelled or self.stopping:
                return False
            if self._aside.calls and self._is_in_order(invocation):
                if self._aside.holds_back(invocation):
                    return False
            invocation.started_at = time()
            return True

    def _is_in_order(self, invocation: Invocation) -> bool:
        return bool(invocation.target.lane == self._main_queue.append)

    def _set_aside(self, invocation: Invocation, object_id: bytes) -> None:
        def resume(_load: object) -> None:
            call, value = invocation.call, ref._entry.value
            call.dependencies = [
                (place, each, value if each == object_id else old)
                for place, each, old in call.dependencies or ()
            ]
            calls = self._aside.resume(invocation)
            if self._is_in_order(invocation):
                self._main_queue.extendleft(reversed(calls))
            else:
                self._main_queue.extendleft(reversed(calls[1:]))
                self._accept(invocation)

        with self.core.poller.lock:
            if invocation.cancelled:
                self.replies.cancelled(invocation)
                return
            self._aside.add(invocation)
            ref = self.core.objects.import_ref(object_id, None)
            self.core.objects.when_ready(ref, resume)

    def resolve(self, target: Target) -> Callable[..., Any]:
        instance, name = self.core.execution.instance, target.spec.target
        if target.spec.concurrency_group not in self._limits:
            raise ValueError(
                f"{self._spec.class_name} has no concurrency group "
                f"{target.spec.concurrency_group!r}."
            )
        if name == "__ray_call__":
            return lambda function, *args, **kwargs: function(instance, *args, **kwargs)
        if name == "__ray_ready__":
            return lambda: True
        if name == "__ray_terminate__":
            return self._exit_actor
        return getattr(instance, name)  # type: ignore[no-any-return]

    def _accept(self, invocation: Invocation) -> None:
        target = invocation.target
        if target.lane is None:
            group = target.spec.concurrency_group
            group = group if group in self._limits else ""  # `resolve` reports it
            target.lane = self._lanes.get(group) or self._open_lane(group)
        target.lane(invocation)

    def _open_lane(self, group: str) -> Callable[[Invocation], object]:
        limit = self._limits[group]
        put: Callable[[Invocation], object]
        if self._spec.is_async and group != SYSTEM_GROUP:
            from shoal.worker.execution.async_lane import AsyncLane

            put = AsyncLane(self, limit).put
        elif not group and limit == 1:
            put = self._main_queue.append
        else:
            put = _ThreadLane(self, limit).put
        self._lanes[group] = put
        return put

    def _interrupt(self, invocation: Invocation) -> None:
        """A running method is cancelled only if it is a coroutine; others can ask `is_canceled`."""
        if not invocation.started_at:
            self.core.loop.call_soon(partial(self.replies.cancelled, invocation))
        elif invocation.abort is not None:
            invocation.abort()

    # Ending

    def _on_sigterm(self, _number: int, _frame: FrameType | None) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a second one does not wait for the hooks
        self.stopping = True
        raise Terminated(1)

    def _on_sigint(self, _number: int, _frame: FrameType | None) -> None:
        if self._interrupting and self.core.execution.running is not None:
            self._interrupting = False
            raise Dismissed

    def _forget_sigterm(self) -> None:
        """`multiprocessing` counts on SIGTERM to end its children at once."""
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _exit_actor(self) -> None:
        with self.core.poller.lock:
            self.core.agent.send(ActorExiting())
            self.stopping, self._patience_s = True, ACTOR_EXIT_GRACE_S - 2 * _FAREWELL_S
            self._may_return = False
            self.core.poller.tend()
        if self._spec.is_async:
            import asyncio

            if (loop := asyncio._get_running_loop()) is not None:
                # Once it has unwound, and no longer holds the instance.
                loop.call_soon(self._leave_unanswered, self.core.execution.current())
                raise AsyncioActorExit
        raise Dismissed

    def _leave_unanswered(self, invocation: Invocation | None) -> None:
        """Its caller learns of the actor's end."""
        with self.core.poller.lock:
            if invocation is not None:
                self._inbox.active.pop(invocation.call.task_id, None)
            self.core.poller.tend()

    def on_system_exit(self, invocation: Invocation | None, request: SystemExit) -> None:
        announce(self.core, request)
        with self.core.poller.lock:
            self.stopping, self._exit = True, request.with_traceback(None)
            self._leave_unanswered(invocation)

    @handles(EndActor)
    def on_end(self, _link: Link, message: EndActor) -> None:
        if message.orphaned and not self.stopping:
            cls = type(self.core.execution.instance)
            has_hook = hasattr(cls, "__ray_shutdown__") or hasattr(cls, "__del__")
            self._stop_by(monotonic() + (_LAST_CALLS_S if has_hook else _LAST_CALLS_UNHOOKED_S))
        else:
            self.stopping, self._moving = True, message.moving

    def _stop_by(self, deadline: float) -> None:
        """As soon as it has no call left. One that still runs then is interrupted, if it can be."""
        if self.stopping:
            return
        if self._inbox.active and monotonic() < deadline:
            self.core.loop.call_later(_IDLE_LOOK_S, partial(self._stop_by, deadline))
            return
        self.stopping, self._patience_s = True, 0.0
        if self._inbox.active:
            self._interrupting = True
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def _wind_down(self) -> None:
        poller, inbox = self.core.poller, self._inbox

        def nothing_runs() -> bool:
            return not any(each.started_at for each in inbox.active.values())

        announce(self.core)
        poller.wait(nothing_runs, None if self._moving else self._patience_s)
        if self._moving and self._exit is None:  # a call that exited had started, unanswered
            loop, owner = self.core.loop, self.core.owner
            with poller.lock:
                loop.stop_listening()
                inbox.accept = lambda invocation: invocation.link.send(Leaving())
                for link in inbox.callers:
                    link.send(Leaving())
            # No limit but the drain's: a busy caller that missed this would lose its calls.
            poller.wait(
                lambda: not inbox.callers and owner.peers.has_heard_on(loop.links_of(owner))
            )
        else:
            poller.wait(lambda: not any(link.backlog_bytes for link in inbox.callers), _FAREWELL_S)
            if not self._may_return:
                with poller.lock:
                    self.core.loop.call_later(SLOW_EXIT_S, self._hang_up)

    def _hang_up(self) -> None:
        """Calls that will never run fail now, and not when slow hooks are done."""
        for link in list(self._inbox.callers):
            link.close()

    def _let_go(self) -> None:
        execution = self.core.execution
        attempt(self._run_shutdown_hook)
        with suppress(TypeError):  # its class has slots
            execution.survivor = weakref.ref(execution.instance)
        in_a_cycle = sys.getrefcount(execution.instance) > 2
        execution.instance = None
        if in_a_cycle:  # its destructor must run, and its files be flushed, all the same
            collect_garbage()

    def _run_shutdown_hook(self) -> None:
        if (hook := getattr(self.core.execution.instance, "__ray_shutdown__", None)) is not None:
            self._async_lane.call(hook) if self._async_lane else hook()


def _label_of(instance: object) -> str:
    """What to put before its output, if its class says so with a `__repr__`."""
    if type(instance).__repr__ is object.__repr__:
        return ""
    try:
        label = repr(instance)
    except Exception:
        return ""
    return label if len(label) <= _LABEL_CHARS and label.isprintable() else ""


class _ThreadLane:
    def __init__(self, actor: ActorRunner, limit: int) -> None:
        self._actor = actor
        self._unstarted_threads = limit
        self._queue: queue.SimpleQueue[Invocation] = queue.SimpleQueue()
        self._free = threading.Semaphore(0)

    def put(self, invocation: Invocation) -> None:
        self._queue.put(invocation)
        if self._unstarted_threads and not self._free.acquire(blocking=False):
            self._unstarted_threads -= 1
            threading.Thread(target=self._work, name="shoal-actor", daemon=True).start()

    def _work(self) -> None:
        actor = self._actor
        while True:
            if actor.begin(invocation := self._queue.get()):
                running_variable.set(invocation)
                try:
                    actor.invoker.run(invocation)
                except SystemExit as request:
                    actor.on_system_exit(invocation, request)
                running_variable.set(None)
            del invocation
            if self._unstarted_threads:
                self._free.release()
