"""A worker's life, from just after the fork."""

from __future__ import annotations

import faulthandler
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress
from functools import partial
from typing import NoReturn

from shoal.model.settings import WORKER_EXIT_GRACE_S
from shoal.model.specs import Scope
from shoal.wire.credentials import Credentials
from shoal.wire.host import Link
from shoal.wire.messages.processes import Notice, Spent, WorkerReady, WorkerSetup
from shoal.wire.routing import routes
from shoal.worker.core import Core, listen
from shoal.worker.execution import exiting
from shoal.worker.execution.actor_runner import ActorRunner
from shoal.worker.execution.environment import enter_environment
from shoal.worker.execution.inbox import Inbox
from shoal.worker.execution.leftovers import open_streams
from shoal.worker.execution.replies import Replies
from shoal.worker.execution.task_runner import TaskRunner
from shoal.worker.session import session

_HAND_OVER_S = 1.0


def run_worker(
    setup: WorkerSetup, credentials: Credentials, agent_fd: int, claim_fd: int, arena_fd: int
) -> NoReturn:
    """If this raises, the worker could not start, and the node reads why from its stderr."""
    enter_environment(setup)
    _renew_process_state()
    core = _connect(setup, credentials, agent_fd, arena_fd)
    status = 1
    try:
        status = _serve_to_the_end(core, claim_fd)
        exiting.tidy_up(core.execution.survivor)
        core.deliver_last_calls(WORKER_EXIT_GRACE_S - 2 * _HAND_OVER_S)
        _hand_over(core)
    finally:
        if status == -signal.SIGTERM:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        os._exit(status & 0xFF)


def _serve_to_the_end(core: Core, claim_fd: int) -> int:
    """Returns the exit status, or minus the signal to die of."""
    try:
        _serve(core, claim_fd)
    except BaseException as reason:
        exiting.announce(core, reason)
        return _status_of(reason)
    else:
        exiting.announce(core)
        return 0
    finally:
        _hand_over(core)  # before the hooks too, which may never end


def _status_of(reason: BaseException) -> int:
    if isinstance(reason, exiting.Terminated):
        return -signal.SIGTERM
    if isinstance(reason, SystemExit) and isinstance(reason.code, int | None):
        return (reason.code or 0) & 0xFF
    with suppress(Exception):
        if isinstance(reason, SystemExit):
            print(reason.code, file=sys.__stderr__)
        else:
            traceback.print_exception(reason, file=sys.__stderr__)
    return 1


def _renew_process_state() -> None:
    open_streams()
    faulthandler.enable(2)  # a crash in native code says where
    if numpy_random := sys.modules.get("numpy.random"):  # `random` reseeds itself after a fork
        numpy_random.seed()


def _connect(setup: WorkerSetup, credentials: Credentials, agent_fd: int, arena_fd: int) -> Core:
    process_id, listeners = listen(setup.membership.node.id)
    agent, arena = socket.socket(fileno=agent_fd), partial(int, arena_fd)
    core = Core(process_id, listeners, agent, credentials, setup.membership, setup.job, arena, _say)
    core.execution.is_worker, core.execution.gpu_ids = True, setup.gpu_ids
    session.backend, session.scope = core, Scope()
    return core


def _serve(core: Core, claim_fd: int) -> None:
    inbox = core.execution.inbox = Inbox(core.owner.tasks)
    replies = Replies(core, inbox)
    tasks = TaskRunner(core, inbox, replies, claim_fd)
    core.owner.routes.update(routes(inbox, replies, tasks))
    core.owner.routes[Notice] = lambda _, notice: _say(notice.text)
    core.owner.on_link_closed.insert(0, partial(_die_with_agent, core))
    core.owner.on_link_closed += [inbox.on_closed, replies.on_closed]
    core.loop.file_shortage.listeners.append(partial(_make_way, core))
    core.agent.send(WorkerReady(core.process_id))
    core.loop.flush()
    core.poller.start()
    if (order := tasks.run()) is not None:
        actor = ActorRunner(core, inbox, replies, order)
        core.owner.routes.update(routes(actor))
        actor.run()


def _say(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"shoal: {text}\n".encode(errors="backslashreplace"))


def _make_way(core: Core, _trouble: str) -> None:
    """Tasks have used up its descriptors, so later ones had better get a new worker."""
    if core.execution.actor is None:
        core.agent.send(Spent())


def _die_with_agent(core: Core, link: Link, _reason: str) -> None:
    """The kernel's SIGKILL comes later. Until then a call could fail, as if by its own fault."""
    if link is core.agent:
        os._exit(1)


def _hand_over(core: Core) -> None:
    if core.poller.running:
        with core.poller.lock:
            core.owner.unread.report_all()
            core.hand_over()
            core.loop.flush()
        core.poller.wait(lambda: not core.agent.backlog_bytes, _HAND_OVER_S)
