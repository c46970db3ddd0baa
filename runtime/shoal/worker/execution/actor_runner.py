"""A worker that has become an actor.

`ActorQueue` and `ActorEnding` decide. This has the instance, the threads and the signals.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any

from shoal.model import ids
from shoal.model.errors import AsyncioActorExit
from shoal.model.specs import SYSTEM_GROUP
from shoal.wire.host import Link
from shoal.wire.loop import Loop
from shoal.wire.messages.processes import Construct, Constructed
from shoal.wire.routing import routes
from shoal.worker.classes import keep_own_attributes
from shoal.worker.execution.actor_ending import ActorEnding
from shoal.worker.execution.actor_queue import ActorQueue, Lane
from shoal.worker.execution.answers import Answers
from shoal.worker.execution.arguments import Arguments
from shoal.worker.execution.context import Execution, running_variable
from shoal.worker.execution.ending import Ending
from shoal.worker.execution.exiting import (
    Dismissed,
    Terminated,
    attempt,
    collect_garbage,
    last_words,
)
from shoal.worker.execution.inbox import Inbox, Invocation, Target
from shoal.worker.execution.invoker import Invoker
from shoal.worker.execution.replies import Replies
from shoal.worker.execution.thread_lane import ThreadLane
from shoal.worker.interrupts import guard_handlers
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.ownership.owner import Owner
from shoal.worker.remote_errors import describe
from shoal.worker.session import session
from shoal.worker.waiting import Waiter

if TYPE_CHECKING:
    from shoal.worker.execution.async_lane import AsyncLane

_FOREVER_S = 3600.0
_LABEL_CHARS = 100


class ActorRunner:
    def __init__(
        self,
        order: Construct,
        loop: Loop,
        poller: LeaderFollowers,
        waiter: Waiter,
        agent: Link,
        owner: Owner,
        execution: Execution,
        inbox: Inbox,
        answers: Answers,
        ending: Ending,
        arguments: Arguments,
        replies: Replies,
    ) -> None:
        self._order = order
        self._spec = spec = order.spec
        self._ip = ids.ip_of(owner.id)
        self._loop = loop
        self._poller = poller
        self._waiter = waiter
        self._agent = agent
        self._borrows = owner.references.unanswered_borrows
        self._execution = execution
        self._inbox = inbox
        self._ending = ending
        self._arguments = arguments
        self._replies = replies
        self._invoker = Invoker(waiter, arguments, replies, self.resolve, self._set_aside)
        self._queue = ActorQueue(loop, spec, answers, ending, self._open_lane)
        self._actor_ending = ActorEnding(loop, agent, owner, inbox, ending, spec, self)
        self._async_lane: AsyncLane | None = None
        self._interrupting = False
        self._exit: SystemExit | None = None
        inbox.accept, inbox.interrupt = self._queue.accept, self._queue.interrupt
        owner.routes.update(routes(self._actor_ending))
        execution.actor, execution.restarted = spec, order.restarted
        execution.exit_actor = self._exit_actor
        session.scope = spec.scope
        keep_own_attributes()

    def run(self) -> None:
        poller = self._poller
        signal.signal(signal.SIGTERM, self._on_sigterm)
        signal.signal(signal.SIGINT, self._on_sigint)
        guard_handlers(poller.lock)
        os.register_at_fork(after_in_child=self._forget_sigterm)
        error = self._construct()
        label = "" if error else _label_of(self._execution.instance)
        with poller.lock:
            self._agent.send(Constructed(error, label))
            poller.tend()
        if not error:
            try:
                self._serve()
            except SystemExit as request:  # from a signal's handler, between calls
                self.on_system_exit(None, request)
            if poller.running:  # a forked child that exits is not the actor
                self._wind_down()
                self._let_go()
            if self._exit is not None:
                raise self._exit

    def _construct(self) -> str:
        execution, spec, constructor = self._execution, self._spec, self._order.constructor
        try:
            cls = execution.constructing = self._arguments.load_class(self._order.code)
            args, kwargs = self._arguments.load(constructor.args, constructor.dependencies)
            if spec.is_async:
                session.prepare_asyncio()
                lane = self._async_lane = self._new_async_lane(spec.max_concurrency)
                execution.instance = lane.construct(cls, args, kwargs)
            else:
                execution.instance = cls(*args, **kwargs)
        except SystemExit:
            raise
        except BaseException as error:
            return describe(error, f"{spec.class_name}.__init__", self._ip)
        execution.constructing = None
        # The creator lets go of the arguments when it hears that the actor is alive.
        self._waiter.wait(lambda: not self._borrows)
        return ""

    def _serve(self) -> None:
        poller, execution, ending = self._poller, self._execution, self._ending
        calls, begin, run, lock = (
            self._queue.main,
            self._queue.begin,
            self._invoker.run,
            poller.lock,
        )

        def has_work() -> object:
            return calls or ending.is_decided

        while poller.running and not ending.is_decided:
            if not calls:
                poller.wait(has_work, None, _FOREVER_S)
                continue
            with lock:
                if not begin(invocation := calls.popleft()):
                    continue
            execution.running = invocation
            try:
                run(invocation)
            except SystemExit as request:
                self.on_system_exit(invocation, request)
            execution.running = None

    def _run_on_thread(self, invocation: Invocation) -> None:
        with self._poller.lock:
            if not self._queue.begin(invocation):
                return
        running_variable.set(invocation)
        try:
            self._invoker.run(invocation)
        except SystemExit as request:
            self.on_system_exit(invocation, request)
        running_variable.set(None)

    def begin(self, invocation: Invocation) -> bool:
        with self._poller.lock:
            return self._queue.begin(invocation)

    def _set_aside(self, invocation: Invocation, object_id: bytes) -> None:
        with self._poller.lock:
            if self._queue.set_aside(invocation):
                resume = partial(self._queue.resume, invocation, object_id)
                self._arguments.when_rebuilt(object_id, resume)
            else:
                self._poller.tend()

    def resolve(self, target: Target) -> Callable[..., Any]:
        instance, name = self._execution.instance, target.spec.target
        if target.spec.concurrency_group not in self._queue.limits:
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

    def _open_lane(self, group: str, limit: int) -> Lane:
        if not self._spec.is_async or group == SYSTEM_GROUP:
            return ThreadLane(limit, self._run_on_thread).put
        if not group and self._async_lane is not None:  # the one that ran the constructor
            return self._async_lane.put
        return self._new_async_lane(limit).put

    def _new_async_lane(self, limit: int) -> AsyncLane:
        from shoal.worker.execution.async_lane import AsyncLane  # it imports asyncio

        return AsyncLane(self._loop, self, self._arguments, self._replies, limit)

    # Ending

    def has_exit_hook(self) -> bool:
        cls = type(self._execution.instance)
        return hasattr(cls, "__ray_shutdown__") or hasattr(cls, "__del__")

    def interrupt_main_thread(self) -> None:
        self._interrupting = True
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def _on_sigint(self, _number: int, _frame: FrameType | None) -> None:
        if self._interrupting and self._execution.running is not None:
            self._interrupting = False
            raise Dismissed

    def _on_sigterm(self, _number: int, _frame: FrameType | None) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a second one does not wait for the hooks
        self._ending.decide(by_plan=False)
        raise Terminated(1)

    def _forget_sigterm(self) -> None:
        """`multiprocessing` counts on SIGTERM to end its children at once."""
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _exit_actor(self) -> None:
        with self._poller.lock:
            self._actor_ending.on_exit_actor()
            self._poller.tend()
        if self._spec.is_async:
            import asyncio

            if (loop := asyncio._get_running_loop()) is not None:
                # Once it has unwound, and no longer holds the instance.
                loop.call_soon(self._leave_unanswered, self._execution.current())
                raise AsyncioActorExit
        if running_variable.get() is None and threading.current_thread() != threading.main_thread():
            raise SystemExit  # in the user's own thread, Python would print a subclass's traceback
        raise Dismissed

    def _leave_unanswered(self, invocation: Invocation | None) -> None:
        with self._poller.lock:
            if invocation is not None:
                self._inbox.discard(invocation)
            self._poller.tend()

    def on_system_exit(self, invocation: Invocation | None, request: SystemExit) -> None:
        words = last_words(request, self._execution, self._ip)
        with self._poller.lock:
            self._exit = request.with_traceback(None)
            if self._poller.running:
                self._actor_ending.on_system_exit(invocation, words)
                self._poller.tend()

    def _wind_down(self) -> None:
        pauses = self._actor_ending.wind_down()
        while True:
            with self._poller.lock:
                if (pause := next(pauses, None)) is None:
                    return
            self._poller.wait(*pause)

    def _let_go(self) -> None:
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
