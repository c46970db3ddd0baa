"""A driver's or a worker's place in a cluster. This only wires the parts together.

No part is handed the whole: only `driver.py` and `execution/main.py`, which go on with the wiring,
import this. Code outside `worker/` sees a `Backend`.
"""

from __future__ import annotations

import os
import socket
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from shoal.model import ids
from shoal.model.ids import NodeId, ObjectId
from shoal.model.specs import JobSpec
from shoal.store.client import AGENT_MESSAGES, StoreClient
from shoal.wire import sockets
from shoal.wire.credentials import Credentials
from shoal.wire.loop import Loop
from shoal.wire.messages.head import Request
from shoal.wire.messages.processes import Membership
from shoal.wire.routing import routes
from shoal.worker.actor_puts import ActorPuts
from shoal.worker.calls import Calls
from shoal.worker.execution.context import Execution
from shoal.worker.explanation import Explainer, Explanations
from shoal.worker.groups import Groups
from shoal.worker.head_requests import HeadRequests
from shoal.worker.head_silence import HeadSilence
from shoal.worker.inquiries import Inquiries
from shoal.worker.kept_puts import KeptPuts
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.lending import FutureLender
from shoal.worker.node_access import NodeAccess
from shoal.worker.object_ref import ObjectRef
from shoal.worker.objects import Objects
from shoal.worker.owned_streams import OwnedStreams
from shoal.worker.ownership.owner import Owner
from shoal.worker.reports import Reports
from shoal.worker.session import session
from shoal.worker.task_reporter import TaskReporter
from shoal.worker.teardown import Teardown
from shoal.worker.waiting import Waiter

if TYPE_CHECKING:
    from shoal.store.arena import ArenaFiles
    from shoal.worker.inspection import Inspector
    from shoal.worker.introspection.answers import Introspector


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
        execution: Execution,
        open_arena: Callable[[], ArenaFiles],
        say: Callable[[str], object],
    ) -> None:
        settings, node_id = membership.settings, membership.node.id
        self.process_id = process_id
        self.membership = membership
        self.job = job
        self.execution = execution

        # The links and their state. Each lambda calls a part that is made later, from this one.
        self.loop = loop = Loop(process_id, credentials, lambda *fault: teardown.on_fault(*fault))
        self.poller = poller = LeaderFollowers(loop)
        # It has this process's id and link to the agent. Only a session acts through another.
        self.home = owner = Owner(
            process_id, loop, membership, job, say, lambda *write: objects.write_later(*write)
        )
        self.agent = agent = loop.adopt(agent_socket, node_id, owner)
        self.store = store = StoreClient(loop, agent, open_arena, lambda: objects.sweep_soon())

        # Waiting, and its end
        self._silence = silence = HeadSilence(owner.head, owner.actors, say)
        patience_s = settings.head_reconnect_timeout_ms / 1000
        waiter = Waiter(poller, owner.head, patience_s, silence, loop.file_shortage.check)
        teardown: Teardown = Teardown(loop, poller, waiter, agent, store, owner.actors, say)
        self.waiter, self.teardown = waiter, teardown

        # Being looked at
        self._reporter = reporter = TaskReporter(loop, agent, process_id, job.id, owner.tasks)
        interval_s = settings.metrics_report_interval_ms / 1000
        self.reports = Reports(poller.lock, loop, agent, reporter, interval_s)
        self.node_access = NodeAccess(credentials, job.id, poller, waiter, owner, self.reports)

        explainer = self._act_through(owner)
        objects: Objects = self.objects

        def make_inspector() -> Inspector:
            from shoal.worker.inspection import Inspector

            return Inspector(loop, job.id, owner, objects, execution, reporter, explainer)

        def make_introspector() -> Introspector:
            from shoal.worker.introspection.answers import Introspector

            return Introspector(loop, job.id, owner, objects, execution, waiter)

        inquiries = Inquiries(process_id, self.reports.hand_over, make_inspector, make_introspector)
        owner.peers.outgoing[node_id] = agent
        if execution.is_worker:
            owner.settle_on(node_id)
        owner.routes.update(routes(inquiries))
        owner.routes.update(dict.fromkeys(AGENT_MESSAGES, lambda _, each: store.on_message(each)))
        owner.on_head_replaced.append(reporter.start_anew)
        owner.on_link_closed.append(teardown.on_link_closed)
        for listener in listeners:
            loop.serve(listener, owner)
        os.register_at_fork(after_in_child=partial(_leave_in_child, weakref.ref(self)))

    def _act_through(self, owner: Owner) -> Explainer:
        """Makes what the API calls."""
        loop, poller, waiter, execution = self.loop, self.poller, self.waiter, self.execution
        lock, inline_bytes = poller.lock, self.membership.settings.max_direct_call_object_size
        lender = FutureLender(lock, waiter, execution)
        sites = None
        if self.job.records_sites or self.membership.settings.record_ref_creation_sites:
            from shoal.worker.call_sites import CallSites

            sites = CallSites(lock, owner.references.entries)
        objects = Objects(loop, poller, waiter, owner, self.store, lender, inline_bytes, sites)
        streams = OwnedStreams(loop, poller, waiter, owner.tasks, objects, lender)
        self.owner, self.objects = owner, objects
        self.head = HeadRequests(lock, waiter, owner.head, owner.actors, objects.settle)
        self.calls = Calls(loop, poller, waiter, owner, self.head, objects, streams, execution)
        self.groups = Groups(poller, waiter, owner, objects)
        self.actor_puts = ActorPuts(poller, waiter, owner, objects, execution)
        self.kept_puts = KeptPuts(poller, waiter, owner, objects, self.actor_puts, self.job.id)
        explainer = Explainer(owner)
        self.explanations = Explanations(lock, waiter, explainer, self.head)
        owner.routes.update(routes(explainer))
        return explainer

    # The rest of `Backend`

    def new_id(self, index: int = 0) -> ObjectId:
        with self.poller.lock:
            return self.owner.new_id(index)

    def put_for(self, value: object, actor_id: ObjectId, in_order: bool) -> ObjectRef[Any]:
        return self.actor_puts.put(value, actor_id, in_order)

    def put_to_keep(self, value: object) -> ObjectRef[Any]:
        return self.kept_puts.put(value)

    def keep_copies(self, ref: ObjectRef[Any], copies: int) -> int:
        return self.kept_puts.keep(ref, copies)

    def ask(self, request: Request, kind: Any = Any) -> Any:
        return self.head.ask(request, kind)

    def explain(self, ref: ObjectRef[Any]) -> str:
        return self.explanations.of(ref.binary())

    def close(self) -> None:
        self.teardown.close()
        self.objects.pinned.clear()  # they lead back to it, unseen by the cycle collector


def _leave_in_child(reference: weakref.ref[Core]) -> None:
    if (core := reference()) is not None:
        core.teardown.leave_in_child()
        if session.backend is core:
            session.backend = session.scope = None
