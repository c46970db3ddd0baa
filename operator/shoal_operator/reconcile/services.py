"""Reconciles ShoalServices."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from shoal_operator import metrics
from shoal_operator.plan.actions import Apply, Delete
from shoal_operator.plan.backoff import Backoff
from shoal_operator.plan.dependents import key_of
from shoal_operator.plan.pods import Problem
from shoal_operator.plan.service import ServiceObservation, plan_service
from shoal_operator.plan.service_status import unreadable_service_status
from shoal_operator.plan.serving import Member
from shoal_operator.reconcile.cluster_view import RESYNC_S
from shoal_operator.reconcile.events import announce
from shoal_operator.reconcile.gateway import Gateway
from shoal_operator.reconcile.kube import ApiError, Kube
from shoal_operator.reconcile.queue import Key, WorkQueue
from shoal_operator.reconcile.serve_link import ServeLink
from shoal_operator.render import names
from shoal_operator.spec.fields import InvalidSpec, Json, to_json
from shoal_operator.spec.objects import Identity
from shoal_operator.spec.service import read_service, service_status
from shoal_operator.spec.service_status import ServiceStatus
from shoal_operator.spec.status import find


@dataclass
class _Memory:
    """None of it is needed after a restart."""

    identity: Identity | None = None
    backoff: Backoff = field(default_factory=Backoff)
    links: dict[str, ServeLink] = field(default_factory=dict)  # by the clusters' uids
    writing_passes: int = 0  # in a row


class ServiceReconciler:
    def __init__(self, kube: Kube, gateway_of: Callable[[Identity], Gateway | None]) -> None:
        self.queue = WorkQueue("ShoalService", self.reconcile)
        self._kube, self._gateway_of = kube, gateway_of
        self._memories: dict[Key, _Memory] = {}

    async def reconcile(self, key: Key) -> float | None:
        body = await self._kube.get("ShoalService", *key)
        memory = self._memories.setdefault(key, _Memory())
        if body is None or "deletionTimestamp" in body["metadata"]:
            self._tend(key, self._memories.pop(key), [])  # Kubernetes removes what it owned
            metrics.forget_service(key)
            return None
        owner = Identity.of(body)
        if memory.identity != owner:  # a new spec deserves a try at once
            memory.identity, memory.backoff = owner, Backoff()
        try:
            service = read_service(body)
        except InvalidSpec as error:
            before, now = service_status(body), time.time()
            status = unreadable_service_status(before, owner.generation, str(error), now)
            await self._report(body, status)
            return None

        seen = ServiceObservation(
            await self._owned(owner, "ShoalCluster"),
            await self._owned(owner, "Service"),
            {uid: link.heard for uid, link in memory.links.items()},
            memory.backoff,
        )
        plan = plan_service(service, seen, time.time())
        self._tend(key, memory, plan.tended)
        # First, so that no cluster is deleted, and no traffic moved, for a spec that has changed.
        await self._report(body, plan.status)
        for action in plan.actions:
            await self._perform(owner, action, memory.backoff)
        memory.writing_passes = memory.writing_passes + 1 if plan.actions else 0
        if plan.actions:
            # If another controller keeps undoing a change, the two must not fight at full speed.
            return 0 if memory.writing_passes < 10 else 5
        return min(RESYNC_S, plan.again_at - time.time()) if plan.again_at else RESYNC_S

    def close(self) -> None:
        """The links run apart from the passes, and would undo what the next leader deploys."""
        for key, memory in self._memories.items():
            self._tend(key, memory, [])

    async def _owned(self, owner: Identity, kind: str) -> list[Json]:
        found = await self._kube.select(kind, owner.namespace, names.selector(owner))
        return [body for body in found if owner.owns(body)]

    def _tend(self, key: Key, memory: _Memory, members: list[Member]) -> None:
        for uid in memory.links.keys() - {member.id.uid for member in members}:
            memory.links.pop(uid).close()
        for member in members:
            if member.id.uid not in memory.links:
                gateway_of, wake = (
                    partial(self._gateway_of, member.id),
                    partial(self.queue.add, key),
                )
                memory.links[member.id.uid] = ServeLink(gateway_of, wake)
            memory.links[member.id.uid].keep_to(member.config, member.status.head_pod_name)

    async def _perform(self, owner: Identity, action: Apply | Delete, backoff: Backoff) -> None:
        kind, meta, key = action.body["kind"], action.body["metadata"], key_of(action.body)
        try:
            if isinstance(action, Apply):
                await self._kube.apply(owner, action.body, action.exists)
            else:
                await self._kube.delete(kind, owner.namespace, meta["name"], meta["uid"])
        except ApiError as error:
            if not error.is_refusal:
                raise
            reason = f"{kind.removeprefix('Shoal')}Refused"
            backoff.fail(key, Problem(reason, f"{key}: {error}"), time.time())
            return
        backoff.clear(key)
        if kind == "ShoalCluster" and isinstance(action, Delete):
            await announce(self._kube, owner, "ClusterDeleted", f"Deleted {meta['name']}")
        elif kind == "ShoalCluster" and isinstance(action, Apply) and not action.exists:
            await announce(self._kube, owner, "ClusterCreated", f"Created {meta['name']}")

    async def _report(self, body: Json, status: ServiceStatus) -> None:
        owner, before = Identity.of(body), service_status(body)
        metrics.observe_service((owner.namespace, owner.name), status)
        if status == before:
            return
        await self._kube.set_status(body, to_json(status))
        old, new = before.active_service_status, status.active_service_status
        if new and (old and old.ray_cluster_name) != new.ray_cluster_name:
            await announce(self._kube, owner, "Switched", f"{new.ray_cluster_name} has the traffic")
        was, degraded = find(before.conditions, "Degraded"), find(status.conditions, "Degraded")
        if degraded and degraded.status == "True" and (was and was.reason) != degraded.reason:
            await announce(self._kube, owner, degraded.reason, degraded.message, warning=True)
        for warning in status.warnings:
            if warning not in before.warnings:
                await announce(self._kube, owner, "Warning", warning, warning=True)
