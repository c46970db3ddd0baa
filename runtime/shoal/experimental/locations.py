"""Which nodes hold an object."""

from __future__ import annotations

from typing import Any

from shoal.api import wait
from shoal.lifecycle import connected
from shoal.model import ids
from shoal.model.values import Stored
from shoal.worker.object_ref import ObjectRef

_OWNERS_ANSWER_S = 0.1


def get_object_locations(
    obj_refs: list[ObjectRef[Any]], timeout_ms: int = -1
) -> dict[ObjectRef[Any], dict[str, Any]]:
    """`node_ids` and `object_size` of each. One that is not ready has no node and no size.

    A small value is on its owner's node. A borrower may not know of the newest copies.
    """
    _refuse_in_client("get_object_locations")
    own_id = connected().process_id
    if borrowed := [ref for ref in set(obj_refs) if ids.owner_of(ref.binary()) != own_id]:
        timeout_s = _OWNERS_ANSWER_S if timeout_ms < 0 else timeout_ms / 1000
        wait(borrowed, num_returns=len(borrowed), timeout=timeout_s, fetch_local=False)
    return {ref: _locate(ref) for ref in obj_refs}


def get_local_object_locations(
    obj_refs: list[ObjectRef[Any]],
) -> dict[ObjectRef[Any], dict[str, Any]]:
    """The same, from what this process knows already. A small value is in no node's store."""
    _refuse_in_client("get_local_object_locations")
    locations = {ref: _locate(ref) for ref in obj_refs}
    for ref, location in locations.items():
        if type(ref._entry.value) is not Stored:
            location["node_ids"] = []
    return locations


def _refuse_in_client(asked: str) -> None:
    if connected().node_access is None:
        raise RuntimeError(
            f"{asked} is not available through a shoal:// address. Run the code that needs it, "
            "such as a Dataset, inside a task, or submit the program as a job."
        )


def _locate(ref: ObjectRef[Any]) -> dict[str, Any]:
    value, nodes, size_bytes = ref._entry.value, [], None
    if type(value) is Stored:
        nodes, size_bytes = value.nodes, value.size_bytes
    elif value is not None:
        nodes = [ids.node_of(ids.owner_of(ref.binary()))]
        size_bytes = len(getattr(value, "data", value))
    # Stores do not tell owners what they spill, so that is never known.
    return {"node_ids": [n.hex() for n in nodes], "object_size": size_bytes, "did_spill": None}
