"""Reads a cluster's Workloads and PodGroups, whose CRDs may come and go while the operator runs.

A cluster that uses neither costs no call. kopf watches only what was installed when it started, so
these kinds have watches of their own, from when a cluster first needs one in its namespace.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import aiohttp

from shoal_operator.plan.admission import Kueue, present
from shoal_operator.plan.pods import Pod, Problem
from shoal_operator.plan.workloads import Workload
from shoal_operator.reconcile.kube import ApiError, Kube
from shoal_operator.reconcile.queue import Key
from shoal_operator.reconcile.resources import qualified
from shoal_operator.render import names
from shoal_operator.render.footprint import priority_class
from shoal_operator.render.gangs import POD_GROUP_APIS, gang_name
from shoal_operator.render.workloads import VERSIONS, Priority
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import Cluster, Identity
from shoal_operator.spec.queueing import ADMITTED, OUTSIDE, PRIORITY_LABEL, QUEUE_LABEL
from shoal_operator.spec.status import find

SCHEDULING = "Scheduling"  # stands for both kinds, among those that a view marks as stale
_SHORTEST_WATCH_S = 5  # so that one which keeps ending is not started at full speed


class SchedulerWatches:
    def __init__(self, kube: Kube, changed: Callable[[Key, str], None]) -> None:
        self._kube, self._changed = kube, changed
        self._watches: dict[tuple[str, str], tuple[asyncio.Task[None], set[str]]] = {}

    def follow(self, kind: str, cluster: Key) -> None:
        key = kind, cluster[0]
        if key not in self._watches:
            self._watches[key] = asyncio.create_task(self._watch(*key)), set()
        self._watches[key][1].add(cluster[1])

    async def _watch(self, kind: str, namespace: str) -> None:
        began = time.monotonic()
        try:
            # The reads that follow report the cause.
            with suppress(ApiError, aiohttp.ClientError, TimeoutError):
                async for body in self._kube.watch(kind, namespace, names.CLUSTER_LABEL):
                    for owner in body["metadata"].get("ownerReferences", []):
                        if owner["kind"] == "ShoalCluster":
                            self._changed((namespace, owner["name"]), SCHEDULING)
            await asyncio.sleep(began + _SHORTEST_WATCH_S - time.monotonic())
        finally:
            # Each reads what it may have missed, and starts the next watch if it still needs one.
            for name in self._watches.pop((kind, namespace))[1]:
                self._changed((namespace, name), SCHEDULING)


class SchedulerView:
    def __init__(self) -> None:
        self.kueue = Kueue()
        self.pod_groups: list[Json] = []
        self.gang_problem: Problem | None = None
        self._read_for: object = None

    async def refresh(
        self,
        kube: Kube,
        watches: SchedulerWatches,
        cluster: Cluster,
        pods: list[Pod],
        stale: bool,
        now: float,
    ) -> None:
        last = find(cluster.status.conditions, ADMITTED)
        queued = last.reason != OUTSIDE if last else QUEUE_LABEL in cluster.labels
        queued = queued or bool(self.kueue.workloads) or any(pod.seat for pod in pods)
        starting = not present(pods, now)
        asked = cluster.id.generation, cluster.labels, queued, starting
        if not (stale or asked != self._read_for or self.kueue.problem or self.gang_problem):
            return
        self._read_for = None

        kueue = Kueue()
        try:
            if queued:
                kueue = await read_workloads(kube, watches, cluster.id)
                kueue = await _with_references(kube, cluster, kueue, starting)
        except ApiError as error:
            kueue = replace(kueue, problem=_problem("Kueue", f"the label {QUEUE_LABEL}", error))
        self.kueue = kueue

        gang, pod_groups, self.gang_problem = cluster.spec.gang_scheduling, [], None
        known = {pod.gang for pod in pods} | {each["metadata"]["name"] for each in self.pod_groups}
        for scheduler, version in POD_GROUP_APIS.items():
            chosen = gang is not None and gang.scheduler == scheduler
            if chosen or gang_name(cluster.id, scheduler) in known:
                try:
                    pod_groups += await _owned(
                        kube, watches, cluster.id, qualified("PodGroup", version)
                    )
                except ApiError as error:
                    if chosen:
                        self.gang_problem = _problem(scheduler, "gangScheduling", error)
        self.pod_groups, self._read_for = pod_groups, asked


async def read_workloads(kube: Kube, watches: SchedulerWatches, cluster: Identity) -> Kueue:
    for version in VERSIONS:
        try:
            found = await _owned(kube, watches, cluster, qualified("Workload", version))
            break
        except ApiError as error:
            if error.code != 404 or version == VERSIONS[-1]:
                raise
    return Kueue(version, list(map(Workload.of, found)))


async def _owned(kube: Kube, watches: SchedulerWatches, cluster: Identity, kind: str) -> list[Json]:
    found = await kube.select(kind, cluster.namespace, names.selector(cluster))
    watches.follow(kind, (cluster.namespace, cluster.name))
    return [body for body in found if cluster.owns(body)]


async def _with_references(kube: Kube, cluster: Cluster, kueue: Kueue, starting: bool) -> Kueue:
    flavors = {}
    for name in sorted({name for workload in kueue.workloads for name in workload.flavors}):
        flavor = await kube.get(qualified("ResourceFlavor", kueue.api_version), "", name)
        if flavor is None:
            missing = Problem("FlavorMissing", f"There is no ResourceFlavor {name}.")
            return replace(kueue, problem=missing)
        flavors[name] = flavor.get("spec", {})
    kueue = replace(kueue, flavors=flavors)
    if not starting or (kueue.workloads and all(each.admitted for each in kueue.workloads)):
        return kueue

    if name := cluster.labels.get(PRIORITY_LABEL, ""):
        kind = "WorkloadPriorityClass"
        classes = await kube.select(qualified(kind, kueue.api_version), "", {})
    else:
        kind, name = "PriorityClass", priority_class(cluster)
        classes = await kube.select(kind, "", {})
    chosen = [
        e for e in classes if (e["metadata"]["name"] == name if name else e.get("globalDefault"))
    ]
    if chosen:
        lowest = min(chosen, key=lambda each: each["value"])
        return replace(kueue, priority=Priority(lowest["value"], kind, lowest["metadata"]["name"]))
    if name:
        return replace(kueue, problem=Problem("PriorityMissing", f"There is no {kind} {name}."))
    return replace(kueue, priority=Priority())


def _problem(component: str, request: str, error: ApiError) -> Problem:
    if error.code == 404:
        advice = f"No pod is created until it is, or until you remove {request}."
        return Problem(f"{component}NotInstalled", f"{component} is not installed. {advice}")
    advice = " See rbac.queues in the operator's chart." if error.code == 403 else ""
    return Problem(f"{component}Unreadable", f"{component}'s objects: {error}.{advice}")
