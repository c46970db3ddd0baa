"""What a driver or a worker offers beyond `Backend`, because it runs on a node. A client does not.

Code outside `worker/` gets it as `backend.node_access`, and sees no more of the engine than this.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from shoal.model.errors import RpcError
from shoal.model.ids import NodeId, ObjectId, ProcessId
from shoal.model.specs import TaskSpec
from shoal.model.values import Inline
from shoal.wire.credentials import Credentials
from shoal.wire.head_session import read_answer
from shoal.wire.messages.calls import Progress
from shoal.wire.messages.head import Answer, Request
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.ownership.owner import Owner
from shoal.worker.reports import Reports
from shoal.worker.waiting import Waiter

_DEADLINE_EXCEEDED = 4  # as gRPC numbers it


class NodeAccess:
    def __init__(
        self,
        credentials: Credentials,
        job_id: ProcessId,
        poller: LeaderFollowers,
        waiter: Waiter,
        owner: Owner,
        reports: Reports,
    ) -> None:
        self.credentials = credentials
        self.dead_nodes: Mapping[NodeId, str] = owner.peers.dead_nodes  # each with its reason
        self.check_running = waiter.check_running
        self.metrics = reports.metrics
        self.before_ending = reports.before_ending
        self._poller = poller
        self._waiter = waiter
        self._job_id = job_id
        self._owner = owner
        self._references = owner.references

    @property
    def is_connected(self) -> bool:
        return self._poller.running

    def depend_on(self, node_id: NodeId) -> None:
        """So that it comes into `dead_nodes` if it dies."""
        roaming = self._owner.peers.roaming
        if node_id not in roaming.depended_on and node_id != self._owner.node_id:
            with self._poller.lock:
                if self._poller.running:
                    roaming.depend_on(node_id)
                    self._poller.tend()

    def is_referenced(self, object_id: ObjectId) -> bool:
        """For one of this process's own objects: whether any process still holds it."""
        return object_id in self._references.entries

    def when_unreferenced(self, object_id: ObjectId, callback: Callable[[], object]) -> None:
        """For an own object that the caller holds: calls back, with the lock, once nothing does."""
        with self._poller.lock:
            self._references.watch_scope(self._references.entries[object_id], callback)

    def small_values_bytes(self) -> int:
        """The size of the values that lie in this process's heap, and not in a store."""
        with self._poller.lock:
            values = [entry.value for entry in self._references.entries.values()]
        small = (value.data if type(value) is Inline else value for value in values)
        return sum(len(data) for data in small if type(data) is bytes)

    def rebuilding_tasks(self) -> list[tuple[TaskSpec, str]]:
        """Own tasks that are running again because a result was lost, each with its state."""
        with self._poller.lock:
            tasks = self._owner.tasks.pending.values()
            return [(task.callee.spec, task.state) for task in tasks if task.is_rebuild]

    def ask_head(self, request: Request, kind: Any, timeout_s: float) -> Any:
        """As `Backend.ask`, for a caller that would rather go on without the head."""
        answers: list[Answer] = []
        head = self._owner.head
        with self._poller.lock:
            self.check_running()
            head.request(request, answers.append)
        if not self._waiter.wait(answers.__len__, timeout_s):
            with self._poller.lock:
                head.unanswered.pop(request.request_id, None)
            raise RpcError(f"The head has not answered for {timeout_s:g} s.", _DEADLINE_EXCEEDED)
        return read_answer(answers[0], kind)

    def idle_amounts(self) -> Counter[str]:
        """The resources that this process still has from tasks that have just ended."""
        with self._poller.lock:
            return self._owner.leasing.idle_amounts()

    def tell_driver(self, progress: Progress) -> None:
        with self._poller.lock:
            if self._poller.running:
                self._owner.peers.owner_link(self._job_id).send(progress)
                self._poller.tend()

    def after_borrows(self, callback: Callable[[], object]) -> None:
        """Calls back, with the lock, once their owners count the references unpickled so far."""
        with self._poller.lock:
            self._references.after_borrows(callback)
            self._poller.attend()
