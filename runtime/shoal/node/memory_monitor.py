"""Kills a worker before the kernel kills the whole node."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from shoal.model.settings import MIB
from shoal.node.hosting import Actor
from shoal.node.leases import Lease
from shoal.node.workers import Worker
from shoal.wire.messages.leases import Cause

if TYPE_CHECKING:
    from shoal.node.agent import Agent

_LARGEST_USERS = 5
# Killing a worker smaller than this would not help.
_SMALLEST_VICTIM_BYTES = 32 * MIB


class MemoryMonitor:
    def __init__(
        self,
        agent: Agent,
        read_usage: Callable[[], tuple[int, int]],
        read_private_bytes: Callable[[int], int],
    ) -> None:
        self.kills = 0
        self._agent = agent
        self._read_usage = read_usage
        self._read_private_bytes = read_private_bytes
        self._settings = agent.cluster.settings
        self._victim: Worker | None = None
        if self._settings.memory_monitor_refresh_ms:
            self._check_later()

    def _check_later(self) -> None:
        self._agent.host.call_later(self._settings.memory_monitor_refresh_ms / 1000, self._check)

    def _check(self) -> None:
        self._check_later()
        if not self._agent.pool.by_id or (self._victim and not self._victim.dead):
            return
        used, limit = self._read_usage()
        if used > limit * self._settings.memory_usage_threshold:
            self._relieve(used, limit)

    def _relieve(self, used: int, limit: int) -> None:
        workers = self._agent.pool.by_id.values()
        sizes = {worker: self._read_private_bytes(worker.process.pid) for worker in workers}
        candidates = [
            worker
            for worker, size in sizes.items()
            if size >= _SMALLEST_VICTIM_BYTES and (worker.tenant is not None or not worker.needed)
        ]
        if not candidates:
            return
        victim = self._victim = min(candidates, key=_dispensability)
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_LARGEST_USERS]
        users = "".join(
            f"\n  {sizes[each] // MIB} MiB: {each.process.label} (pid {each.process.pid})"
            for each in largest
        )
        node, store = self._agent.cluster.node, self._agent.store.stats()
        detail = (
            f"its worker was killed because node {node.name or node.id.hex()} was running out of "
            f"memory ({used // MIB} of {limit // MIB} MiB in use, over the memory_usage_threshold "
            f"of {self._settings.memory_usage_threshold}). The largest users:{users}\n"
            f"  {store.used_bytes // MIB} MiB: the object store\n"
            "Ask for `memory` or more CPUs so that fewer run at once, or give the node more memory."
        )
        crowded = sum(isinstance(each.tenant, Lease) for each in candidates) > 1
        self.kills += 1
        self._agent.pool.kill(victim, Cause.CROWDED_OUT if crowded else Cause.OUT_OF_MEMORY, detail)


def _dispensability(worker: Worker) -> tuple[int, float]:
    """Idle first, then what can be retried, tasks before actors, and the newest of those."""
    tenant = worker.tenant
    if isinstance(tenant, Lease):
        return 1 if tenant.request.retriable else 3, -tenant.granted_at
    if isinstance(tenant, Actor):
        return 2 if tenant.spec.max_restarts else 4, -worker.started_at
    return 0, 0.0
