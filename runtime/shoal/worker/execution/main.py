"""A worker's life, from just after the fork."""

from __future__ import annotations

import atexit
import faulthandler
import io
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from shoal.model.specs import Scope
from shoal.wire.credentials import Credentials
from shoal.wire.host import Link
from shoal.wire.messages.processes import Notice, WorkerReady, WorkerSetup
from shoal.wire.routing import routes
from shoal.worker.core import Core, listen
from shoal.worker.execution.actor_runner import ActorRunner, Terminated
from shoal.worker.execution.environment import enter_environment
from shoal.worker.execution.inbox import Inbox
from shoal.worker.execution.replies import Replies
from shoal.worker.execution.task_runner import TaskRunner
from shoal.worker.session import session

_HAND_OVER_S = 1.0


def run_worker(
    setup: WorkerSetup, credentials: Credentials, agent_fd: int, claim_fd: int, arena_fd: int
) -> NoReturn:
    status, terminated = 0, False
    try:
        enter_environment(setup)
        _renew_process_state()
        _serve(setup, credentials, agent_fd, claim_fd, arena_fd)
    except Terminated:
        terminated = True
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else int(request.code is not None)
    except BaseException:
        traceback.print_exc()
        status = 1
    try:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        if terminated:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        os._exit(status & 0xFF)


def _renew_process_state() -> None:
    # Unbuffered: output shows while a task runs, and none is lost when its worker is killed.
    sys.stdout = sys.__stdout__ = _text_stream(1)  # type: ignore[misc]
    sys.stderr = sys.__stderr__ = _text_stream(2)  # type: ignore[misc]
    faulthandler.enable(2)  # a crash in native code says where
    if numpy_random := sys.modules.get("numpy.random"):  # `random` reseeds itself after a fork
        numpy_random.seed()


def _text_stream(fd: int) -> Any:
    raw = io.FileIO(fd, "w", closefd=False)
    return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)


def _serve(
    setup: WorkerSetup, credentials: Credentials, agent_fd: int, claim_fd: int, arena_fd: int
) -> None:
    process_id, listeners = listen(setup.membership.node.id)
    agent, arena = socket.socket(fileno=agent_fd), partial(int, arena_fd)
    core = Core(process_id, listeners, agent, credentials, setup.membership, setup.job, arena, _say)
    core.execution.is_worker, core.execution.gpu_ids = True, setup.gpu_ids
    session.backend, session.scope = core, Scope()
    inbox = core.execution.inbox = Inbox(core.owner.tasks)
    replies = Replies(core, inbox)
    tasks = TaskRunner(core, inbox, replies, claim_fd)
    core.owner.routes.update(routes(inbox, replies, tasks))
    core.owner.routes[Notice] = lambda _, notice: _say(notice.text)
    core.owner.on_link_closed.insert(0, partial(_die_with_agent, core))
    core.owner.on_link_closed += [inbox.on_closed, replies.on_closed]
    core.agent.send(WorkerReady(process_id))
    core.loop.flush()
    core.turns.start()
    if (order := tasks.run()) is not None:
        actor = ActorRunner(core, inbox, replies, order)
        core.owner.routes.update(routes(actor))
        try:
            actor.run()
        finally:
            _hand_over(core)
    else:
        _hand_over(core)


def _say(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"shoal: {text}\n".encode(errors="backslashreplace"))


def _die_with_agent(core: Core, link: Link, _reason: str) -> None:
    """The kernel's SIGKILL comes later. Until then a call could fail, as if by its own fault."""
    if link is core.agent:
        os._exit(1)


def _hand_over(core: Core) -> None:
    if core.turns.running:
        core.deliver_last_calls()
        with core.turns.lock:
            core.owner.unread.report_all()
            core.hand_over()
            core.loop.flush()
        core.turns.wait(lambda: not core.agent.backlog_bytes, _HAND_OVER_S)
