"""`ray._private.worker`."""

from __future__ import annotations

from shoal.lifecycle import is_initialized
from shoal.model.ids import JobID, NodeID
from shoal.runtime_context import get_runtime_context
from shoal.util.lookups import get_node_ip_address


class Node:
    @property
    def unique_id(self) -> str:
        return get_runtime_context().get_node_id()

    node_id = unique_id

    @property
    def address(self) -> str:
        return get_runtime_context().gcs_address

    gcs_address = address

    @property
    def node_ip_address(self) -> str:
        return get_node_ip_address()


class Worker:
    @property
    def connected(self) -> bool:
        return is_initialized()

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
    def node_ip_address(self) -> str:
        return get_node_ip_address()


global_worker = Worker()
