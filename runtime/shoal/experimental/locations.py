"""Which nodes hold an object."""

from __future__ import annotations

from typing import Any

from shoal.api import wait
from shoal.lifecycle import connected
from shoal.model import ids
from shoal.model.values import Stored
from shoal.worker.core import Core
from shoal.worker.object_ref import ObjectRef

_OWNERS_ANSWER_S = 0.1


def get_object_locations(
    obj_refs: list[ObjectRef[Any]], timeout_ms: int = -1
) -> dict[ObjectRef[Any], dict[str, Any]]:
    """`node_ids` and `object_size` of each. One that is not ready has no node and no size.

    A small value is on its owner's node. A borrower may not know of the newest copies.
    """
    backend = connected()
    if not isinstance(backend, Core):
        raise RuntimeError("get_object_locations is not available through a shoal:// address.")
    if borrowed := [ref for ref in set(obj_refs) if not _is_owned(ref, backend)]:
        timeout_s = _OWNERS_ANSWER_S if timeout_ms < 0 else timeout_ms / 1000
        wait(borrowed, num_returns=len(borrowed), timeout=timeout_s, fetch_local=False)
    return {ref: _locate(ref) for ref in obj_refs}


def _is_owned(ref: ObjectRef[Any], core: Core) -> bool:
    return ids.owner_of(ref.binary()) == core.process_id


def _locate(ref: ObjectRef[Any]) -> dict[str, Any]:
    if (value := ref._entry.value) is None:
        return {"node_ids": [], "object_size": None}
    if type(value) is Stored:
        return {"node_ids": [each.hex() for each in value.nodes], "object_size": value.size_bytes}
    node_id = ids.node_of(ids.owner_of(ref.binary()))
    return {"node_ids": [node_id.hex()], "object_size": len(getattr(value, "data", value))}
