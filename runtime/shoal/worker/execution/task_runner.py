"""A worker that runs tasks on its main thread, under one lease after another."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections import deque
from functools import partial
from time import monotonic, time
from types import FrameType
from typing import TYPE_CHECKING, Any

from shoal.model.claims import RECALLED
from shoal.model.specs import Scope
from shoal.wire.host import Link
from shoal.wire.messages.processes import (
    Blocked,
    Construct,
    EndLease,
    Hurry,
    Idle,
    LeaseDone,
    Retire,
    Spent,
    Staying,
)
from shoal.wire.routing import handles
from shoal.worker.execution.arguments import load_function
from shoal.worker.execution.exiting import attempt, free_gpu_memory
from shoal.worker.execution.inbox import Inbox, Invocation, Target
from shoal.worker.execution.invoker import Invoker
from shoal.worker.execution.leftovers import Leftovers
from shoal.worker.execution.replies import Replies
from shoal.worker.interrupts import frames_from, guard_handlers
from shoal.worker.session import session

if TYPE_CHECKING:
    from shoal.worker.core import Core
    from shoal.worker.waiting import Ready

# A wait shorter than this is not worth telling the agent about.
_BRIEF_WAIT_S = 0.002
_FOREVER_S = 3600.0
# A cancel waits this long for an import to end, and looks this often.
_IMPORT_PATIENCE_S = 2.0
_IMPORT_LOOK_S = 0.01


class TaskRunner:
    def __init__(self, core: Core, inbox: Inbox, replies: Replies, claim_fd: int) -> None:
        self._core = core
        self._inbox = inbox
        self._replies = replies
        self._claim_fd = claim_fd
        self._invoker = Invoker(core, replies, partial(load_function, core, inbox))
        self._linger_s = core.membership.settings.worker_lease_timeout_milliseconds / 1000
        self._queue: deque[Any] = deque()  # calls and the agent's orders, in order of arrival
        self._lease_id = 0  # of the last call, until the agent is told that it is idle
        self._hurried_lease_id = 0
        self._calls: dict[bytes, int] = {}
        self._spent = False
        self._cancel: tuple[Invocation, float] | None = None  # not yet raised, and since when
        self._blocked_threads = 0
        self._scopes: dict[Scope, Scope] = {}
        self._main_thread = threading.get_ident()
        inbox.accept = self._queue.append
        inbox.interrupt = self._interrupt
        signal.signal(signal.SIGINT, self._on_sigint)
        guard_handlers(core.poller.lock)
        self._leftovers: Leftovers | None = None  # an actor's worker needs none

    def run(self) -> Construct | None:
        """Returns when the worker is to become an actor, or with None to exit."""
        with self._core.waiter.lending_cpu(self._block):
            return self._serve()

    def _serve(self) -> Construct | None:
        queue, poller = self._queue, self._core.poller
        while poller.running:
            if not queue:
                self._wait_for_work()
            elif type(item := queue.popleft()) is Invocation:
                self._run_call(item)
            elif type(item) is EndLease:
                self._inbox.ended_lease_id, self._lease_id = item.lease_id, 0
                self._tell(LeaseDone(item.lease_id))
            elif type(item) is Construct:
                return item
            elif not item.forced and ((needed := self._is_needed()) or item.only_ask):
                if item.vacate:
                    attempt(free_gpu_memory)
                self._tell(Staying(needed, item.vacate))
            else:
                break
        return None

    def _wait_for_work(self) -> None:
        queue, wait = self._queue, self._core.poller.wait
        if not self._lease_id:
            wait(queue.__len__, None, _FOREVER_S)
        elif self._hurried_lease_id == self._lease_id or not wait(
            self._has_work_or_hurry, self._linger_s
        ):
            self._tell(Idle(self._lease_id))
            self._lease_id = 0

    def _has_work_or_hurry(self) -> object:
        return self._queue or self._hurried_lease_id == self._lease_id

    def _run_call(self, invocation: Invocation) -> None:
        # One atomic step decides between this worker and a recall: see model/claims.py.
        if (
            self._spent
            or invocation.lease_id <= self._inbox.ended_lease_id
            or os.lseek(self._claim_fd, 1, os.SEEK_CUR) >= RECALLED
        ):
            with self._core.poller.lock:
                if self._inbox.active.get(invocation.call.task_id) is invocation:
                    del self._inbox.active[invocation.call.task_id]
            return
        target, execution = invocation.target, self._core.execution
        self._lease_id = invocation.lease_id
        session.scope = target.scope or self._scope_for(target)
        if target.spec.max_calls:
            self._count_call(target)
        if (leftovers := self._leftovers) is None:
            leftovers = self._leftovers = Leftovers(self._spend)
        invocation.started_at = now = time()
        execution.running = invocation
        self._invoker.run(invocation)
        execution.running = None
        if (
            now > leftovers.look_at
            or not self._queue
            or sys.stdout is not leftovers.stdout
            or sys.stderr is not leftovers.stderr
        ):
            leftovers.clear()

    def _scope_for(self, target: Target) -> Scope:
        scope = target.spec.scope
        if len(self._scopes) > 1024:
            self._scopes.clear()
        target.scope = self._scopes.setdefault(scope, scope)
        return target.scope

    def _count_call(self, target: Target) -> None:
        code_id = target.spec.code_id
        self._calls[code_id] = self._calls.get(code_id, 0) + 1
        if self._calls[code_id] >= target.spec.max_calls:
            self._spend()

    def _spend(self) -> None:
        """The running call is this worker's last."""
        if not self._spent:
            self._spent = True
            self._tell(Spent())

    def _is_needed(self) -> bool:
        core = self._core
        with core.poller.lock:
            core.objects.sweep()
            if core.owner.is_needed or core.objects.pinned or any(self._replies.held.values()):
                return True
            return any(link.backlog_bytes for link in self._inbox.callers)

    def _tell(self, message: object) -> None:
        with self._core.poller.lock:
            self._core.agent.send(message)
            self._core.poller.tend()

    def _block(self, ready: Ready, timeout_s: float | None = None) -> bool:
        """Lend the CPU while waiting, or the tasks that are waited for might never get one."""
        core, running = self._core, self._core.execution.running
        if running is None or timeout_s == 0:
            return core.wait(ready, timeout_s)
        began = monotonic()
        with core.poller.lock:
            core.poller.tend()
        if not core.owner.leasing.requests:
            if core.wait(ready, min(_BRIEF_WAIT_S, timeout_s or _BRIEF_WAIT_S)):
                return True
            if timeout_s is not None and (timeout_s := timeout_s - (monotonic() - began)) <= 0:
                return False
        code_id = running.target.spec.code_id
        try:
            self._count_blocked(+1, code_id)
            return core.wait(ready, timeout_s)
        finally:
            self._count_blocked(-1, code_id)

    def _count_blocked(self, change: int, code_id: bytes) -> None:
        with self._core.poller.lock:
            self._blocked_threads += change
            if self._blocked_threads == max(change, 0):
                self._tell(Blocked(change > 0, code_id))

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
                self._cancel, loop = cancel, self._core.loop
                loop.call_from_thread(partial(loop.call_later, _IMPORT_LOOK_S, self._signal_cancel))
                return
            self._spend()
        raise KeyboardInterrupt

    @handles(Hurry)
    def on_hurry(self, _link: Link, message: Hurry) -> None:
        self._hurried_lease_id = message.lease_id

    @handles(EndLease)
    def on_end_lease(self, _link: Link, message: EndLease) -> None:
        self._queue.append(message)

    @handles(Retire)
    def on_retire(self, _link: Link, message: Retire) -> None:
        self._queue.append(message)

    @handles(Construct)
    def on_construct(self, _link: Link, message: Construct) -> None:
        self._queue.append(message)


def _is_importing(frame: FrameType | None) -> bool:
    return any(
        each.f_code.co_filename.startswith("<frozen importlib") for each in frames_from(frame)
    )
