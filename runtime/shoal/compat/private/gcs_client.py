"""Ray's `GcsClient`: what Serve asks the head about nodes, and keeps with it."""

from __future__ import annotations

import re
from importlib import import_module
from time import monotonic
from types import SimpleNamespace
from typing import Any

from shoal.compat.private.state import drain_deadlines
from shoal.experimental.internal_kv import put_request, user_space
from shoal.lifecycle import connected
from shoal.model import ids
from shoal.model.resources import to_floats
from shoal.wire.messages.head import ClusterState, GetCluster, KvDelete, KvGet, KvPut, Request
from shoal.wire.messages.packages import NEEDS

_FRESH_S = 0.02  # Serve's controller asks three things of the nodes in a row, ten times a second
_UPLOAD = re.compile(rb"gcs://([\w.+-]{1,200})")


class GcsClient:
    """It asks through this process's own connection, whose head has `address`."""

    def __init__(self, address: str | None = None) -> None:
        self.address = address
        self._last: tuple[float, ClusterState] | None = None
        self._uploads: dict[bytes, bytes] = {}  # those that the head knows each value to name

    def _cluster(self, timeout_s: float | None) -> ClusterState:
        if self._last is None or monotonic() - self._last[0] > _FRESH_S:
            cluster = _ask(GetCluster(), ClusterState, timeout_s)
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
        value: bytes | None = _ask(KvGet(user_space(namespace), key), bytes | None, timeout)
        return value

    def internal_kv_put(
        self,
        key: bytes,
        value: bytes,
        overwrite: bool = False,
        namespace: bytes | None = None,
        timeout: float | None = None,
    ) -> int:
        """Returns how many keys are new."""
        request = put_request(key, value, overwrite, namespace)
        existed = _ask(request, bool, timeout)
        if overwrite or not existed:
            self._keep_uploads(_place(request.namespace, key), value, timeout)
        return int(not existed)

    def internal_kv_del(
        self,
        key: bytes,
        del_by_prefix: bool,
        namespace: bytes | None = None,
        timeout: float | None = None,
    ) -> int:
        space = user_space(namespace)
        count: int = _ask(KvDelete(space, key, del_by_prefix), int, timeout)
        self._uploads.clear()
        _ask(KvDelete(NEEDS, _place(space, key), del_by_prefix), int, timeout)
        return count

    def _keep_uploads(self, place: bytes, value: bytes, timeout_s: float | None) -> None:
        """While an application has no replica, only Serve's checkpoint names its uploaded code."""
        uploads = b" ".join(sorted(set(_UPLOAD.findall(value))))
        if self._uploads.pop(place, None) != uploads:
            _ask(
                KvPut(NEEDS, place, uploads) if uploads else KvDelete(NEEDS, place), Any, timeout_s
            )
        self._uploads[place] = uploads


def _place(space: str, key: bytes) -> bytes:
    return f"{space}/".encode() + key


def _ask(request: Request, kind: Any, timeout_s: float | None) -> Any:
    """A write that has timed out may yet be made."""
    backend = connected()
    if timeout_s is None or backend.node_access is None:
        return backend.ask(request, kind)
    return backend.node_access.ask_head(request, kind, timeout_s)
