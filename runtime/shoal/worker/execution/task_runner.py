"""A worker that runs tasks on its main thread, under one lease after another.

`WorkerLease` and `Ending` decide. This waits, runs the calls, and raises cancels in them.
"""

from __future__ import annotations

import signal
import sys
import threading
from functools import partial
from time import monotonic, time
from types import FrameType

from shoal.model.specs import Scope
from shoal.wire.loop import Loop
from shoal.wire.messages.processes import Construct, EndLease, Retire
from shoal.worker.execution.context import Execution
from shoal.worker.execution.ending import Ending
from shoal.worker.execution.inbox import Inbox, Invocation, Target
from shoal.worker.execution.invoker import Invoker
from shoal.worker.execution.leftovers import Leftovers
from shoal.worker.execution.worker_lease import WorkerLease
from shoal.worker.interrupts import frames_from, guard_handlers
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.session import session
from shoal.worker.waiting import Ready, Waiter

_FOREVER_S = 3600.0
# A cancel waits this long for an import to end, and looks this often.
_IMPORT_PATIENCE_S = 2.0
_IMPORT_LOOK_S = 0.01


class TaskRunner:
    def __init__(
        self,
        loop: Loop,
        poller: LeaderFollowers,
        waiter: Waiter,
        execution: Execution,
        inbox: Inbox,
        lease: WorkerLease,
        ending: Ending,
        invoker: Invoker,
    ) -> None:
        self._loop = loop
        self._poller = poller
        self._waiter = waiter
        self._execution = execution
        self._inbox = inbox
        self._lease = lease
        self._ending = ending
        self._invoker = invoker
        self._cancel: tuple[Invocation, float] | None = None  # not yet raised, and since when
        self._scopes: dict[Scope, Scope] = {}
        self._main_thread = threading.get_ident()
        inbox.accept, inbox.interrupt = lease.queue.append, self._interrupt
        signal.signal(signal.SIGINT, self._on_sigint)
        guard_handlers(poller.lock)

    def run(self) -> Construct | None:
        """Returns when the worker is to become an actor, or with None to exit."""
        with self._waiter.lending_cpu(self._block):
            return self._serve()

    def _serve(self) -> Construct | None:
        lease, poller, execution = self._lease, self._poller, self._execution
        queue, begin, run = lease.queue, lease.begin, self._invoker.run
        leftovers: Leftovers | None = None  # an actor's worker needs none
        while poller.running:
            if not queue:
                self._wait_for_work()
            elif type(item := queue.popleft()) is not Invocation:
                if isinstance(item, Construct):
                    return item
                if isinstance(item, EndLease):
                    lease.end(item)
                elif isinstance(item, Retire) and self._retires(item):
                    break
            elif not begin(item):
                with poller.lock:
                    self._inbox.discard(item)
            else:
                session.scope = item.target.scope or self._scope_for(item.target)
                leftovers = leftovers or Leftovers(lease.spend)
                item.started_at = now = time()
                execution.running = item
                run(item)
                execution.running = None
                if (
                    now > leftovers.look_at
                    or not queue
                    or sys.stdout is not leftovers.stdout
                    or sys.stderr is not leftovers.stderr
                ):
                    leftovers.clear()
        return None

    def _wait_for_work(self) -> None:
        lease = self._lease
        if not lease.id:
            self._poller.wait(lease.queue.__len__, None, _FOREVER_S)
            return
        self._poller.wait(lease.has_work_or_hurry, lease.linger_s)
        if not lease.queue:
            lease.go_idle()

    def _retires(self, order: Retire) -> bool:
        with self._poller.lock:
            if (staying := self._ending.consider(order)) is None:
                return True
        self._lease.tell_agent(staying)
        return False

    def _scope_for(self, target: Target) -> Scope:
        scope = target.spec.scope
        if len(self._scopes) > 1024:
            self._scopes.clear()
        target.scope = self._scopes.setdefault(scope, scope)
        return target.scope

    def _block(self, ready: Ready, timeout_s: float | None = None) -> bool:
        """Lend the CPU while waiting, or the tasks that are waited for might never get one."""
        running, wait, lock = self._execution.running, self._waiter.wait, self._poller.lock
        if running is None or timeout_s == 0:
            return wait(ready, timeout_s)
        began = monotonic()
        with lock:
            self._poller.tend()
        if brief_s := self._lease.brief_wait_s():
            if wait(ready, min(brief_s, timeout_s or brief_s)):
                return True
            if timeout_s is not None and (timeout_s := timeout_s - (monotonic() - began)) <= 0:
                return False
        code_id = running.target.spec.code_id
        try:
            with lock:
                self._lease.count_blocked(+1, code_id)
            return wait(ready, timeout_s)
        finally:
            with lock:
                self._lease.count_blocked(-1, code_id)

    def _interrupt(self, invocation: Invocation) -> None:
        if self._invoker.interruptible is invocation:
            self._cancel = invocation, monotonic()
            self._signal_cancel()

    def _signal_cancel(self) -> None:
        """A real signal, because only that cuts a sleep or a blocking read short."""
        if self._cancel is not None:
            signal.pthread_kill(self._main_thread, signal.SIGINT)

    def _on_sigint(self, _number: int, frame: FrameType | None) -> None:
        cancel, self._cancel = self._cancel, None
        if cancel is None or cancel[0] is not self._invoker.interruptible:
            return
        # An interrupted import leaves modules half made, and native ones cannot be loaded again.
        if _is_importing(frame):
            if monotonic() - cancel[1] < _IMPORT_PATIENCE_S:
                self._cancel, loop = cancel, self._loop
                loop.call_from_thread(partial(loop.call_later, _IMPORT_LOOK_S, self._signal_cancel))
                return
            self._lease.spend()
        raise KeyboardInterrupt


def _is_importing(frame: FrameType | None) -> bool:
    return any(
        each.f_code.co_filename.startswith("<frozen importlib") for each in frames_from(frame)
    )
