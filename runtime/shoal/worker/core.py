"""A driver's or a worker's place in a cluster. This only wires the parts together."""

from __future__ import annotations

import os
import socket
import sys
import traceback
import weakref
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from shoal.model import ids
from shoal.model.errors import LocalRayletDiedError, RayError, RaySystemError, RpcError
from shoal.model.ids import NodeId, ObjectId
from shoal.model.specs import JobSpec
from shoal.store.client import AGENT_MESSAGES, StoreClient
from shoal.wire import sockets
from shoal.wire.credentials import Credentials
from shoal.wire.head_session import read_answer
from shoal.wire.host import Link
from shoal.wire.loop import Loop
from shoal.wire.messages.head import Answer, Request
from shoal.wire.messages.inspection import FAREWELL, Findings, Found, Inquire
from shoal.wire.messages.processes import Membership
from shoal.wire.messages.references import Explained
from shoal.wire.routing import routes
from shoal.worker.calls import Calls
from shoal.worker.execution.context import Execution
from shoal.worker.explanation import Explainer, question_for_head
from shoal.worker.groups import Groups
from shoal.worker.head_silence import HeadSilence
from shoal.worker.interrupts import guard_handlers, restore_handlers
from shoal.worker.leader_followers import LeaderFollowers, has_stack_to_spare
from shoal.worker.object_ref import ObjectRef
from shoal.worker.objects import Objects
from shoal.worker.ownership.owner import Owner
from shoal.worker.printing import write_safely
from shoal.worker.session import session
from shoal.worker.task_reporter import TaskReporter

if TYPE_CHECKING:
    from shoal.worker.recorder import Recorder

_HEAD_WARNING_S = 5.0
_EXPLAIN_TIMEOUT_S = 5.0
_LAST_CALLS_S = 5.0
_LOOK_S = 2.0  # a long wait looks this often for a reason why it might never end

Ready = Callable[[], object]


def listen(node_id: NodeId) -> tuple[ids.ProcessId, list[socket.socket]]:
    """A new process id, and the sockets that it names."""
    tcp = sockets.listen_tcp(ids.ip_of(node_id))
    process_id = ids.new_process_id(node_id, tcp.getsockname()[1])
    return process_id, [tcp, sockets.listen_local(sockets.local_name(process_id))]


class Core:
    def __init__(
        self,
        process_id: ids.ProcessId,
        listeners: list[socket.socket],
        agent_socket: socket.socket,
        credentials: Credentials,
        membership: Membership,
        job: JobSpec,
        open_arena: Callable[[], int],
        say: Callable[[str], object],
    ) -> None:
        self.process_id = process_id
        self.membership = membership
        self.job = job
        self.loop = Loop(process_id, credentials, self._on_fault)
        self.poller = LeaderFollowers(self.loop)
        self.owner = owner = Owner(
            process_id, self.loop, membership, job, say, self._write_to_store
        )
        self.agent = self.loop.adopt(agent_socket, membership.node.id, owner)
        self.store = StoreClient(self.agent, open_arena, lambda: self.objects.sweep_soon())
        self.execution = Execution()
        self.objects = Objects(self)
        self.calls = Calls(self)
        self.groups = Groups(self)
        # Waits that no thread stands in. Each is given a function that raises, when all ends.
        self.awaited: dict[object, Callable[[Callable[[], Any]], object]] = {}
        self.explainer = Explainer(owner)
        self.reporter = TaskReporter(self.loop, self.agent, process_id, job.id, owner.tasks)
        self.recorder: Recorder | None = None  # of application metrics, from the first one
        self._say = say
        self._head_silence = HeadSilence(owner.head, owner.actors, say)
        self._ended: tuple[type[RayError], str] | None = None

        owner.peers.outgoing[membership.node.id] = self.agent
        owner.routes.update(routes(self.explainer))
        owner.routes.update(dict.fromkeys(AGENT_MESSAGES, self._on_store_message))
        owner.routes[Inquire] = self._on_inquire
        owner.on_head_replaced.append(self.reporter.start_anew)
        owner.on_link_closed.append(self._on_link_closed)
        for listener in listeners:
            self.loop.serve(listener, owner)
        os.register_at_fork(after_in_child=partial(_leave_in_child, weakref.ref(self)))

    def new_id(self, index: int = 0) -> ObjectId:
        with self.poller.lock:
            return self.owner.new_id(index)

    def _write_to_store(
        self, key: bytes, data: bytes, done: Callable[[RayError | None], None]
    ) -> None:
        self.objects.write_later(key, data, done)

    def _on_store_message(self, _link: Link, message: Any) -> None:
        self.store.on_message(message)

    # Waiting

    def wait(self, ready: Ready, timeout_s: float | None = None) -> bool:
        """For what the runtime itself will bring about shortly."""
        if self.poller.is_held_here():
            raise RuntimeError(
                "This code has interrupted Shoal's own, as a __del__ method or a signal handler "
                "can, so it cannot wait here. Calls that it has made will still run."
            )
        if not has_stack_to_spare():
            raise RecursionError("maximum recursion depth exceeded while waiting in Shoal")
        guard_handlers(self.poller.lock)
        while timeout_s is None or timeout_s > _LOOK_S:
            if self.poller.wait(ready, _LOOK_S):
                return True
            self.check_running()
            self.loop.file_shortage.check()
            with self.poller.lock:
                self._head_silence.check()
            timeout_s = timeout_s and timeout_s - _LOOK_S
        if self.poller.wait(ready, timeout_s):
            return True
        self.check_running()
        return False

    # For other tasks. A worker that runs tasks replaces this, to lend out its CPU meanwhile.
    block = wait

    def wait_for_head(self, ready: Ready) -> None:
        began, head = monotonic(), self.owner.head
        patience_s = self.membership.settings.head_reconnect_timeout_ms / 1000
        pause_s = _HEAD_WARNING_S
        while not self.wait(ready, pause_s):
            where = sockets.format_address(*head.address)
            text = f"The head at {where} has not answered for {monotonic() - began:.0f} s"
            if monotonic() - began > patience_s:
                raise RpcError(f"{text} ({head.lost_reason}).")
            print(f"shoal: {text}. Waiting for it.", file=sys.stderr)
            pause_s = min(2 * pause_s, 60.0)

    def ask(self, request: Request, kind: Any = Any) -> Any:
        answers: list[Answer] = []
        with self.poller.lock:
            self.check_running()
            self.end_dropped_actors()
            self.owner.head.request(request, answers.append)
        self.wait_for_head(answers.__len__)
        return read_answer(answers[0], kind)

    def end_dropped_actors(self) -> None:
        """With the lock. The head then frees their names before it hears the next request."""
        self.objects.sweep()
        self.owner.actors.release_idle()

    def explain(self, ref: ObjectRef[Any]) -> str:
        return self.explain_id(ref.binary())

    def explain_id(self, object_id: ObjectId) -> str:
        answers: list[Explained] = []
        with self.poller.lock:
            self.explainer.explain(object_id, answers.append)
        if not self.wait(answers.__len__, _EXPLAIN_TIMEOUT_S):
            return "Its owner does not answer: it is dead, or its code is holding the GIL."
        (answer,) = answers
        if answer.borrowed is not None:
            return f"{answer.text}\n{self.explain_id(answer.borrowed)}"
        question = question_for_head(answer)
        return f"{answer.text}\n{self.ask(question, str)}" if question else answer.text

    # Being looked at

    def _on_inquire(self, link: Link, inquiry: Inquire) -> None:
        try:
            if inquiry.question.topic == FAREWELL:
                self.hand_over()
                link.send(Found(inquiry.serial, Findings()))
            else:
                from shoal.worker.inspection import answer

                answer(self, link, inquiry)
        except Exception as error:  # being looked at must not end a job
            gap = self.process_id, f"could not answer: {error!a}"
            link.send(Found(inquiry.serial, Findings([], [gap])))

    def hand_over(self) -> None:
        """With the lock. Sends off the metrics and tasks that should outlive this process."""
        if self.recorder is not None:
            self.recorder.flush()
        self.reporter.hand_over()

    # Ending

    def deliver_last_calls(self, timeout_s: float = _LAST_CALLS_S) -> None:
        """Waits briefly until calls to actors that outlive this process are on their way."""
        actors = self.owner.actors
        self.poller.wait(lambda: not actors.undelivered(), timeout_s)
        with self.poller.lock:
            if self.poller.running and (lost := actors.undelivered()):
                self._say(
                    f"This process is ending, and {len(lost)} of its calls, such as "
                    f"{lost[0].callee.spec.name}, have not reached their actors. They will not "
                    "run. Wait for their results before it ends."
                )

    def check_running(self) -> None:
        if self._ended is not None:
            raise self._ended[0](self._ended[1])

    def _on_fault(self, error: Exception, link: Link | None) -> None:
        """Shoal's own code has raised, and left something half done that a `get` may wait for.

        What a peer's messages left is mended as after a reset, by breaking the link: its tasks are
        retried or fail. Nothing mends the rest, so then this process leaves the cluster.
        """
        cause = f"Shoal's own code failed with {error!a}"
        trace = "".join(traceback.format_exception(error))
        write_safely(sys.__stderr__, f"shoal: {cause}.\n{trace}")
        if link is None or link is self.agent:
            link = self.agent
            self._end(RaySystemError, f"{cause}, and this process has left the cluster.\n{trace}")
        link.close(cause)

    def _on_link_closed(self, link: Link, reason: str) -> None:
        if link is self.agent:
            node = self.membership.node.id.hex()
            self._end(LocalRayletDiedError, f"This process's node, {node}, is gone: {reason}.")

    def _end(self, kind: type[RayError], text: str) -> None:
        """With the lock. Every wait, now and later, raises this."""
        if self._ended is None:
            self._ended = kind, text
            self.poller.stop()
            while self.awaited:
                self.awaited.popitem()[1](self.check_running)

    def close(self) -> None:
        with self.poller.lock:
            if self.poller.running:
                self.loop.flush()
            self._end(RaySystemError, "shoal.shutdown() was called.")
        self.poller.join()
        with self.poller.lock:
            self.store.close()
            self.loop.close()
        restore_handlers()


def _leave_in_child(reference: weakref.ref[Core]) -> None:
    """A child that the user forks must not speak on its parent's links, or keep them open."""
    if (core := reference()) is not None:
        core.poller.abandon()
        core._ended = RaySystemError, "A forked child cannot use its parent's Shoal connection."
        core.loop.close()
        if session.backend is core:
            session.backend = session.scope = None
