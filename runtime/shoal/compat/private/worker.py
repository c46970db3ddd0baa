"""`ray._private.worker`."""

from __future__ import annotations

from shoal.compat.private.client import is_client
from shoal.compat.private.core_worker import CoreWorker
from shoal.compat.private.node import Node
from shoal.compat.private.serializing import SerializationContext
from shoal.lifecycle import is_initialized
from shoal.model.ids import ActorID, Id, JobID, NodeID
from shoal.runtime_context import get_runtime_context
from shoal.util.lookups import get_node_ip_address
from shoal.worker.session import session

SCRIPT_MODE, WORKER_MODE, SPILL_WORKER_MODE, RESTORE_WORKER_MODE = range(4)

_post_init_hooks = session.after_init


class Worker:
    core_worker = CoreWorker()

    @property
    def connected(self) -> bool:
        return is_initialized()

    @property
    def mode(self) -> int | None:
        if session.backend is None:
            return None
        return WORKER_MODE if session.backend.execution.is_worker else SCRIPT_MODE

    @property
    def node(self) -> Node | None:
        return Node() if is_initialized() else None

    @property
    def current_node_id(self) -> NodeID:
        return get_runtime_context().node_id

    @property
    def current_job_id(self) -> JobID:
        return get_runtime_context().job_id

    @property
    def actor_id(self) -> Id:
        return (get_runtime_context().actor_id if is_initialized() else None) or ActorID.nil()

    @property
    def node_ip_address(self) -> str:
        return get_node_ip_address()

    @property
    def should_capture_child_tasks_in_placement_group(self) -> bool:
        return get_runtime_context().should_capture_child_tasks_in_placement_group

    def get_serialization_context(self) -> SerializationContext:
        return SerializationContext()


global_worker = Worker()


def get_dashboard_url() -> str:
    """Empty if there is none, or if the head is on another machine: only that one knows it."""
    from shoal.launch import registry

    nodes = registry.nodes_of(registry.running_nodes(), get_runtime_context().gcs_address)
    return next((node.dashboard_url for node in nodes if node.is_head), "")


def _mode() -> int | None:
    return global_worker.mode


def __getattr__(name: str) -> Node | None:
    if name != "_global_node":
        raise AttributeError(f"module 'ray._private.worker' has no attribute {name!r}")
    return None if is_client() else global_worker.node  # a client has none of the node's folders
