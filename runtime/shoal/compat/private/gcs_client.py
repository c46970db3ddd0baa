"""Ray's `GcsClient`: what Serve asks the head about nodes, and keeps with it."""

from __future__ import annotations

from importlib import import_module
from time import monotonic
from types import SimpleNamespace
from typing import Any

from shoal.compat.private.state import drain_deadlines
from shoal.experimental import internal_kv
from shoal.lifecycle import connected
from shoal.model import ids
from shoal.model.resources import to_floats
from shoal.wire.messages.head import ClusterState, GetCluster

_FRESH_S = 0.02  # Serve's controller asks three things of the nodes in a row, ten times a second


class GcsClient:
    """It asks through this process's own connection, whose head has `address`.

    Stored values are waited for as `internal_kv` does, through a restart of the head, since a
    write that had timed out might yet be made.
    """

    def __init__(self, address: str | None = None) -> None:
        self.address = address
        self._last: tuple[float, ClusterState] | None = None

    def _cluster(self, timeout_s: float | None) -> ClusterState:
        if self._last is None or monotonic() - self._last[0] > _FRESH_S:
            backend = connected()
            if timeout_s is None or backend.node_access is None:
                cluster = backend.ask(GetCluster(), ClusterState)
            else:
                cluster = backend.node_access.ask_head(GetCluster(), ClusterState, timeout_s)
            self._last = monotonic(), cluster
        return self._last[1]

    def get_all_node_info(self, timeout: float | None = None) -> dict[ids.NodeID, Any]:
        states = import_module("ray.core.generated.gcs_pb2").GcsNodeInfo
        return {
            ids.NodeID(row.info.id): SimpleNamespace(
                state=states.ALIVE if row.alive else states.DEAD,
                node_name=ids.ip_of(row.info.id),  # Serve takes it for the address
                instance_id=row.info.name,
                labels=row.info.labels,
                resources_total=to_floats(row.info.total.amounts.items()),
            )
            for row in self._cluster(timeout).nodes
        }

    def get_all_resource_usage(self, timeout: float | None = None) -> SimpleNamespace:
        batch = [
            SimpleNamespace(
                node_id=row.info.id, resources_available=to_floats(row.load.free.amounts.items())
            )
            for row in self._cluster(timeout).nodes
            if row.alive
        ]
        return SimpleNamespace(resource_usage_data=SimpleNamespace(batch=batch))

    def get_draining_nodes(self, timeout: float | None = None) -> dict[str, int]:
        return drain_deadlines(self._cluster(timeout))

    def internal_kv_get(
        self, key: bytes, namespace: bytes | None = None, timeout: float | None = None
    ) -> bytes | None:
        return internal_kv._internal_kv_get(key, namespace=namespace)

    def internal_kv_put(
        self,
        key: bytes,
        value: bytes,
        overwrite: bool = False,
        namespace: bytes | None = None,
        timeout: float | None = None,
    ) -> int:
        """Returns how many keys are new."""
        return int(not internal_kv._internal_kv_put(key, value, overwrite, namespace=namespace))

    def internal_kv_del(
        self,
        key: bytes,
        del_by_prefix: bool,
        namespace: bytes | None = None,
        timeout: float | None = None,
    ) -> int:
        return internal_kv._internal_kv_del(key, del_by_prefix=del_by_prefix, namespace=namespace)
