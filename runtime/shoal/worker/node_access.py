"""What a driver or a worker offers beyond `Backend`, because it runs on a node. A client does not.

Code outside `worker/` gets it as `backend.node_access`, and sees no more of the engine than this.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from shoal.model.ids import NodeId, ObjectId
from shoal.wire.credentials import Credentials
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.ownership.references import References
from shoal.worker.reports import Reports
from shoal.worker.waiting import Waiter


class NodeAccess:
    def __init__(
        self,
        credentials: Credentials,
        dead_nodes: Mapping[NodeId, str],
        poller: LeaderFollowers,
        waiter: Waiter,
        references: References,
        reports: Reports,
        lend_cpu_meanwhile: Callable[[], None],
    ) -> None:
        self.credentials = credentials
        self.dead_nodes = dead_nodes  # each with its reason, kept up to date
        self.check_running = waiter.check_running
        self.metrics = reports.metrics
        self.lend_cpu_meanwhile = lend_cpu_meanwhile
        self._poller = poller
        self._references = references

    @property
    def is_connected(self) -> bool:
        return self._poller.running

    def is_referenced(self, object_id: ObjectId) -> bool:
        """For one of this process's own objects: whether any process still holds it."""
        return object_id in self._references.entries

    def after_borrows(self, callback: Callable[[], object]) -> None:
        """Calls back, with the lock, once their owners count the references unpickled so far."""
        with self._poller.lock:
            self._references.after_borrows(callback)
            self._poller.attend()
