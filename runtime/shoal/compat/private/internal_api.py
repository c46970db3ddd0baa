"""`ray._private.internal_api`."""

from __future__ import annotations

from collections import Counter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from shoal.compat.private.core_worker import node_access
from shoal.internal import free

if TYPE_CHECKING:
    from shoal.util.state.client import StateClient

__all__ = [
    "free",
    "get_local_ongoing_lineage_reconstruction_tasks",
    "get_memory_info_reply",
    "get_state_from_address",
    "memory_summary",
]


class RebuildingTask(NamedTuple):
    name: str
    status: str
    labels: dict[str, str]


def get_local_ongoing_lineage_reconstruction_tasks() -> list[tuple[RebuildingTask, int]]:
    """Each kind of task that this process is running again for a lost result, and how many."""
    counts = Counter(node_access().rebuilding_tasks())
    return [
        (RebuildingTask(spec.name, state, dict(spec.labels)), count)
        for (spec, state), count in counts.items()
    ]


def memory_summary(address: str | None = None, **options: Any) -> str:
    from shoal.util import memory

    return memory.memory_summary(address, **options)


def get_state_from_address(address: str | None = None) -> StateClient:
    from shoal.util.state.client import StateClient

    return StateClient.find(address)


def get_memory_info_reply(state: StateClient) -> SimpleNamespace:
    """`store_stats` has the sums over all nodes."""
    from shoal.util.memory import store_totals

    totals = store_totals(state.source())
    stats = SimpleNamespace(
        object_store_bytes_avail=totals.capacity_bytes,
        object_store_bytes_used=totals.used_bytes + totals.fallback_bytes,
        object_store_bytes_primary_copy=totals.primary_bytes,
        object_store_bytes_fallback=totals.fallback_bytes,
        num_local_objects=totals.objects,
        spilled_bytes_total=totals.spilled_bytes,
        spilled_objects_total=totals.spilled_objects,
        spill_time_total_s=totals.spilling_s,
        restored_bytes_total=totals.restored_bytes,
        restored_objects_total=totals.restored_objects,
        restore_time_total_s=totals.restoring_s,
    )
    return SimpleNamespace(store_stats=stats)
