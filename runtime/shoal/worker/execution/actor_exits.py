"""The ways in which an actor's process comes to its end: signals, `exit_actor` and `sys.exit`.

`ActorEnding` decides. This takes the lock, raises and waits.
"""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

from shoal.model import ids
from shoal.model.errors import AsyncioActorExit
from shoal.wire.routing import routes
from shoal.worker.execution.actor_ending import ActorEnding, RunningActor
from shoal.worker.execution.context import Execution, running_variable
from shoal.worker.execution.departure import Pause
from shoal.worker.execution.ending import Ending
from shoal.worker.execution.exiting import Dismissed, Terminated, last_words
from shoal.worker.execution.inbox import Inbox, Invocation
from shoal.worker.interrupts import guard_handlers
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.ownership.owner import Owner


class ActorExits:
    def __init__(
        self,
        poller: LeaderFollowers,
        owner: Owner,
        execution: Execution,
        inbox: Inbox,
        ending: Ending,
        make_ending: Callable[[RunningActor], ActorEnding],
    ) -> None:
        assert execution.actor is not None
        self.request: SystemExit | None = None  # to be raised again once the hooks have run
        self._spec = execution.actor
        self._ip = ids.ip_of(owner.id)
        self._poller = poller
        self._execution = execution
        self._inbox = inbox
        self._ending = ending
        self.actor_ending = make_ending(self)
        self._interrupting = False
        owner.routes.update(routes(self.actor_ending))
        execution.exit_actor = self._exit_actor

    def handle_signals(self) -> None:
        signal.signal(signal.SIGTERM, self._on_sigterm)
        signal.signal(signal.SIGINT, self._on_sigint)
        guard_handlers(self._poller.lock)
        os.register_at_fork(after_in_child=self._forget_sigterm)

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
            self.actor_ending.on_exit_actor()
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
            self.request = request.with_traceback(None)
            if self._poller.running:
                self.actor_ending.on_system_exit(invocation, words)
                self._poller.tend()

    def sit_out(self, pauses: Iterator[Pause]) -> None:
        while True:
            with self._poller.lock:
                if (pause := next(pauses, None)) is None:
                    return
            self._poller.wait(*pause)
