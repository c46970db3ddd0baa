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
from typing import TYPE_CHECKING, NoReturn

from shoal.model import ids
from shoal.model.settings import WORKER_EXIT_GRACE_S
from shoal.model.specs import Scope
from shoal.store.arena import ArenaFiles
from shoal.wire.credentials import Credentials
from shoal.wire.host import Link
from shoal.wire.messages.processes import (
    Construct,
    HookEnded,
    Notice,
    Spent,
    WorkerReady,
    WorkerSetup,
)
from shoal.wire.routing import routes
from shoal.worker.classes import keep_own_attributes
from shoal.worker.core import Core, listen
from shoal.worker.execution import exiting
from shoal.worker.execution.actor_ending import ActorEnding
from shoal.worker.execution.actor_exits import ActorExits
from shoal.worker.execution.actor_instance import ActorInstance
from shoal.worker.execution.actor_queue import ActorQueue
from shoal.worker.execution.actor_runner import ActorRunner, set_aside
from shoal.worker.execution.actor_state import ActorState
from shoal.worker.execution.answers import Answers
from shoal.worker.execution.arguments import Arguments
from shoal.worker.execution.context import Execution
from shoal.worker.execution.departure import Departure
from shoal.worker.execution.duplicates import Duplicates
from shoal.worker.execution.ending import Ending, Role
from shoal.worker.execution.environment import enter_environment
from shoal.worker.execution.inbox import Inbox
from shoal.worker.execution.invoker import Invoker
from shoal.worker.execution.last_steps import LastSteps, ProgramRefs
from shoal.worker.execution.leftovers import open_streams
from shoal.worker.execution.replies import Replies
from shoal.worker.execution.setup_hook import run_hook
from shoal.worker.execution.task_runner import TaskRunner
from shoal.worker.execution.worker_lease import WorkerLease
from shoal.worker.explanation import Explainer
from shoal.worker.ownership.owner import Owner
from shoal.worker.session import session
from shoal.worker.succession.heir import Heir

if TYPE_CHECKING:
    from shoal.worker.execution.async_lane import AsyncLane

_REPORTS_S = 1.0
_LARGEST_KEPT_BLOCK_BYTES = 8 * 2**20


def run_worker(
    setup: WorkerSetup, credentials: Credentials, agent_fd: int, claim_fd: int, arena: ArenaFiles
) -> NoReturn:
    """If this raises, the worker could not start, and the node reads why from its stderr."""
    enter_environment(setup)
    _renew_process_state()
    _keep_freed_arrays()
    core = _connect(setup, credentials, agent_fd, arena)
    status = 1
    try:
        inbox = core.execution.inbox = Inbox(core.owner.tasks)
        answers = Answers(core.loop, inbox, core.owner.references)
        ending, last_steps = _prepare_the_end(core, inbox, answers)
        status = _serve_to_the_end(core, inbox, answers, ending, claim_fd, setup.hooked_env)
        exiting.tidy_up(core.execution.survivor, ending.role is Role.SAVED_ACTOR)
        last_steps.take(status)
        core.teardown.deliver_last_calls(WORKER_EXIT_GRACE_S - 2 * _REPORTS_S)
        _send_reports(core, with_unread=True)
    finally:
        if status == -signal.SIGTERM:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        os._exit(status & 0xFF)


def _prepare_the_end(core: Core, inbox: Inbox, answers: Answers) -> tuple[Ending, LastSteps]:
    loop, agent, owner, objects = core.loop, core.agent, core.owner, core.objects
    heir = Heir(owner, lambda: ending.is_decided, _equip)
    core.execution.estates = heir.owners
    ending: Ending = Ending(agent, owner, heir, inbox, answers, objects.pinned, objects.sweep)
    departure = Departure(loop, agent, owner, heir, inbox, ending, ProgramRefs(owner, objects))
    steps = LastSteps(loop, core.poller, agent, owner, objects, core.reports, ending, departure)
    owner.routes.update(routes(heir, departure, steps))
    return ending, steps


def _equip(estate: Owner) -> None:
    estate.routes.update(routes(Explainer(estate)))
    estate.routes[Notice] = _on_notice


def _on_notice(_link: Link, notice: Notice) -> None:
    _say(notice.text)


def _serve_to_the_end(
    core: Core, inbox: Inbox, answers: Answers, ending: Ending, claim_fd: int, hooked_env: str
) -> int:
    """Returns the exit status, or minus the signal to die of."""
    try:
        _serve(core, inbox, answers, ending, claim_fd, hooked_env)
    except BaseException as reason:
        words = exiting.last_words(reason, core.execution, ids.ip_of(core.process_id))
        _announce(core, ending, words)
        return _status_of(reason)
    else:
        _announce(core, ending, "")
        return 0
    finally:
        # Before the hooks too, which may never end. Others may yet read what an heir keeps.
        _send_reports(core, with_unread=not ending.is_planned)


def _announce(core: Core, ending: Ending, last_words: str) -> None:
    with core.poller.lock:
        if core.poller.running:
            ending.announce(last_words)
            core.loop.flush()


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
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()  # those of GPUs are made when CUDA starts


def _keep_freed_arrays() -> None:
    """glibc returns free memory at once, and the next call faults its arrays' pages in again.

    It keeps twice the largest block that it has seen freed, so this shows it one. The block is
    never touched, and a program's own `MALLOC_` variables go first.
    """
    bytes(_LARGEST_KEPT_BLOCK_BYTES)


def _connect(
    setup: WorkerSetup, credentials: Credentials, agent_fd: int, files: ArenaFiles
) -> Core:
    process_id, listeners = listen(setup.membership.node.id)
    agent, arena = socket.socket(fileno=agent_fd), partial(ArenaFiles, *files)
    execution = Execution(is_worker=True, gpu_ids=setup.gpu_ids)
    core = Core(
        process_id,
        listeners,
        agent,
        credentials,
        setup.membership,
        setup.job,
        execution,
        arena,
        _say,
    )
    session.backend, session.scope = core, Scope()
    return core


def _serve(
    core: Core, inbox: Inbox, answers: Answers, ending: Ending, claim_fd: int, hooked_env: str
) -> None:
    loop, poller, waiter, owner = core.loop, core.poller, core.waiter, core.owner
    settings, execution = core.membership.settings, core.execution
    claim = partial(os.lseek, claim_fd, 1, os.SEEK_CUR)
    lease = WorkerLease(settings, inbox, owner.leasing.requests, claim, partial(_tell_agent, core))
    arguments = Arguments(poller.lock, waiter, core.objects, core.store, inbox)
    replies = Replies(settings, ids.ip_of(owner.id), poller, core.objects, answers)
    invoker = Invoker(waiter, arguments, replies, arguments.load_function)
    tasks = TaskRunner(loop, poller, waiter, execution, inbox, lease, ending, invoker)
    owner.routes.update(routes(inbox, answers, lease))
    owner.routes[Notice] = _on_notice
    owner.on_link_closed.insert(0, partial(_die_with_agent, core))
    owner.on_link_closed += [inbox.on_closed, answers.on_closed, replies.on_closed]
    loop.file_shortage.listeners.append(partial(_make_way, core))
    core.agent.send(WorkerReady(core.process_id))
    loop.flush()
    poller.start()
    if hooked_env:
        _tell_agent(core, HookEnded(run_hook(hooked_env, ids.ip_of(owner.id))))
    if (order := tasks.run()) is not None:
        actor = _become_actor(core, order, inbox, answers, ending, arguments, replies)
        actor.run(partial(_tell_agent, core))


def _become_actor(
    core: Core,
    order: Construct,
    inbox: Inbox,
    answers: Answers,
    ending: Ending,
    arguments: Arguments,
    replies: Replies,
) -> ActorRunner:
    loop, poller, waiter, owner = core.loop, core.poller, core.waiter, core.owner
    execution, spec, borrows = core.execution, order.spec, owner.references.unanswered_borrows
    execution.actor, execution.restarted, session.scope = spec, order.restarted, spec.scope
    keep_own_attributes()

    def new_async_lane(limit: int) -> AsyncLane:
        from shoal.worker.execution.async_lane import AsyncLane  # it imports asyncio

        return AsyncLane(loop, runner, arguments, replies, limit)

    queue = ActorQueue(loop, spec, answers, ending, lambda *group: runner.open_lane(*group))
    ip, await_borrows = ids.ip_of(owner.id), partial(waiter.wait, lambda: not borrows)
    state = ActorState(poller, owner, core.objects)
    duplicates = Duplicates(poller, owner, core)
    instance = ActorInstance(
        order, queue.limits, execution, arguments, state, duplicates, ip, await_borrows, _say
    )
    make_ending = partial(
        ActorEnding, loop, core.agent, owner, inbox, answers, queue, ending, order
    )
    exits = ActorExits(poller, owner, execution, inbox, ending, make_ending)
    on_argument_lost = partial(set_aside, poller, queue, arguments)
    invoker = Invoker(waiter, arguments, replies, instance.resolve, on_argument_lost)
    runner: ActorRunner = ActorRunner(
        poller, execution, ending, queue, invoker, instance, exits, new_async_lane
    )
    inbox.accept, inbox.interrupt = queue.put, queue.interrupt
    return runner


def _tell_agent(core: Core, message: object) -> None:
    with core.poller.lock:
        core.agent.send(message)
        core.poller.tend()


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


def _send_reports(core: Core, with_unread: bool) -> None:
    if core.poller.running:
        with core.poller.lock:
            if with_unread:
                core.owner.unread.report_all()
            core.reports.hand_over()
            core.loop.flush()
        core.poller.wait(lambda: not core.agent.backlog_bytes, _REPORTS_S)
