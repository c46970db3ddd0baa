"""A driver's or a worker's place in a cluster. This only wires the parts together."""

from __future__ import annotations

import os
import socket
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from shoal.model import ids
from shoal.model.errors import RayError
from shoal.model.ids import NodeId, ObjectId
from shoal.model.specs import JobSpec
from shoal.store.client import AGENT_MESSAGES, StoreClient
from shoal.wire import sockets
from shoal.wire.credentials import Credentials
from shoal.wire.host import Link
from shoal.wire.loop import Loop
from shoal.wire.messages.head import Request
from shoal.wire.messages.processes import Membership
from shoal.wire.routing import routes
from shoal.worker.calls import Calls
from shoal.worker.execution.context import Execution
from shoal.worker.explanation import Explainer, Explanations
from shoal.worker.groups import Groups
from shoal.worker.head_requests import HeadRequests
from shoal.worker.head_silence import HeadSilence
from shoal.worker.inquiries import Inquiries
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.lending import FutureLender
from shoal.worker.node_access import NodeAccess
from shoal.worker.object_ref import ObjectRef
from shoal.worker.objects import Objects
from shoal.worker.ownership.owner import Owner
from shoal.worker.reports import Reports
from shoal.worker.session import session
from shoal.worker.task_reporter import TaskReporter
from shoal.worker.teardown import Teardown
from shoal.worker.waiting import Wait, Waiter

if TYPE_CHECKING:
    from shoal.worker.inspection import Inspector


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
        self.loop = Loop(process_id, credentials, lambda *fault: self.teardown.on_fault(*fault))
        self.poller = LeaderFollowers(self.loop)
        self.owner = owner = Owner(
            process_id, self.loop, membership, job, say, self._write_to_store
        )
        self.agent = self.loop.adopt(agent_socket, membership.node.id, owner)
        self.store = StoreClient(self.agent, open_arena, lambda: self.objects.sweep_soon())
        self.waiter = waiter = Waiter(
            self.poller,
            owner.head,
            membership.settings.head_reconnect_timeout_ms / 1000,
            HeadSilence(owner.head, owner.actors, say),
            self.loop.file_shortage.check,
        )
        self.teardown: Teardown = Teardown(
            self.loop, self.poller, waiter, self.agent, self.store, owner.actors, say
        )
        self.execution = Execution()
        self.objects = Objects(
            self.loop,
            self.poller,
            waiter,
            owner,
            self.store,
            membership.settings.max_direct_call_object_size,
        )
        self.head = HeadRequests(
            self.poller.lock, waiter, owner.head, owner.actors, self.objects.sweep
        )
        self.calls = Calls(
            self.loop, self.poller, waiter, owner, self.head, self.objects, self.execution
        )
        self.groups = Groups(self.poller, waiter, owner, self.objects)
        self.explainer = Explainer(owner)
        self.explanations = Explanations(self.poller.lock, waiter, self.explainer, self.head)
        self.reporter = TaskReporter(self.loop, self.agent, process_id, job.id, owner.tasks)
        interval_s = membership.settings.metrics_report_interval_ms / 1000
        self.reports = Reports(self.poller.lock, self.loop, self.agent, self.reporter, interval_s)
        lender = FutureLender(self.poller.lock, waiter, self.execution)
        self.node_access = NodeAccess(
            credentials,
            job.id,
            self.poller,
            waiter,
            owner,
            self.reports,
            lender.lend_meanwhile,
        )
        inquiries = Inquiries(process_id, self.reports.hand_over, self._make_inspector)
        # For parts that are still handed the whole. New code takes `waiter`, `head` or `teardown`.
        self.wait, self.wait_for_head = waiter.wait, waiter.wait_for_head
        self.awaited, self.check_running = waiter.awaited, waiter.check_running
        self.end_dropped_actors, self.explain_id = (
            self.head.end_dropped_actors,
            self.explanations.of,
        )
        self.hand_over = self.reports.hand_over
        self.deliver_last_calls = self.teardown.deliver_last_calls

        owner.peers.outgoing[membership.node.id] = self.agent
        owner.routes.update(routes(self.explainer, inquiries))
        owner.routes.update(dict.fromkeys(AGENT_MESSAGES, self._on_store_message))
        owner.on_head_replaced.append(self.reporter.start_anew)
        owner.on_link_closed.append(self.teardown.on_link_closed)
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

    @property
    def block(self) -> Wait:
        return self.waiter.block

    def ask(self, request: Request, kind: Any = Any) -> Any:
        return self.head.ask(request, kind)

    def explain(self, ref: ObjectRef[Any]) -> str:
        return self.explanations.of(ref.binary())

    def _make_inspector(self) -> Inspector:
        from shoal.worker.inspection import Inspector

        return Inspector(
            self.loop,
            self.job.id,
            self.owner,
            self.objects,
            self.execution,
            self.reporter,
            self.explainer,
        )

    def close(self) -> None:
        self.teardown.close()


def _leave_in_child(reference: weakref.ref[Core]) -> None:
    if (core := reference()) is not None:
        core.teardown.leave_in_child()
        if session.backend is core:
            session.backend = session.scope = None
