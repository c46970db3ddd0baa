"""Reconciles ShoalClusters."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from shoal_operator import metrics
from shoal_operator.plan.actions import (
    Apply,
    ClusterAction,
    CreateReplica,
    Delete,
    RemoveReplica,
    SetStatus,
)
from shoal_operator.plan.backoff import Backoff
from shoal_operator.plan.cluster import Observation, plan_cluster
from shoal_operator.plan.dependents import key_of
from shoal_operator.plan.pods import Problem, read_pod
from shoal_operator.plan.runtime import Runtime, Submission
from shoal_operator.plan.status import unreadable_status
from shoal_operator.plan.surrender import surrender
from shoal_operator.reconcile.cluster_events import relay_errors
from shoal_operator.reconcile.cluster_view import KINDS, RESYNC_S, ClusterView
from shoal_operator.reconcile.events import announce
from shoal_operator.reconcile.gateway import Gateway
from shoal_operator.reconcile.kube import ApiError, Kube
from shoal_operator.reconcile.queue import Key, WorkQueue
from shoal_operator.reconcile.resources import kind_of
from shoal_operator.reconcile.schedulers import SCHEDULING, SchedulerWatches, read_workloads
from shoal_operator.render import names
from shoal_operator.render.site import Site
from shoal_operator.spec.fields import InvalidSpec, Json, to_json
from shoal_operator.spec.objects import Cluster, Identity, cluster_status, read_cluster
from shoal_operator.spec.queueing import ADMITTED, QUEUED, admission
from shoal_operator.spec.status import ClusterStatus, find

POLL_S = 5.0
AUTOSCALING_POLL_S = 1.0
HEADLESS_POLL_S = 15.0  # with no head to ask, only time can change the plan unannounced
_ALWAYS_FRESH = frozenset({"ShoalCluster", "Pod", SCHEDULING})  # before any write


class ClusterReconciler:
    def __init__(
        self, kube: Kube, site: Site, is_abandoned: Callable[[str, Submission], Awaitable[bool]]
    ) -> None:
        self.queue = WorkQueue("ShoalCluster", self.reconcile)
        self._kube, self._site, self._is_abandoned = kube, site, is_abandoned
        self._views: dict[Key, ClusterView] = {}
        self._watches = SchedulerWatches(kube, self.changed)

    def changed(self, key: Key, kind: str) -> None:
        self._views.setdefault(key, ClusterView()).stale.add(kind)
        self.queue.add(key)

    def gateway(self, cluster: Identity) -> Gateway | None:
        view = self._views.get((cluster.namespace, cluster.name))
        return (
            view.gateway
            if view and view.body and Identity.of(view.body).uid == cluster.uid
            else None
        )

    def deleted_pods(self, key: Key) -> list[str]:
        """Those that are still in their grace period."""
        pods = self._views[key].pods if key in self._views else []
        return [pod.name for pod in pods if pod.gone_by is not None]

    async def reconcile(self, key: Key) -> float | None:
        view = self._views.setdefault(key, ClusterView())
        view.expire(time.time())
        try:
            return await self._pass(key, view)
        except BaseException:
            view.stale |= KINDS
            raise

    async def _pass(self, key: Key, view: ClusterView) -> float | None:
        fresh = view.stale >= _ALWAYS_FRESH
        if view.take("ShoalCluster") and not await self._read(key, view):
            return None
        if view.body is None or view.cluster is None:
            return await self._surrender(view, view.body) if view.body else RESYNC_S
        await view.read_children(self._kube, view.cluster, time.time())
        cluster, now = view.cluster, time.time()
        schedulers, stale = view.schedulers, view.take(SCHEDULING)
        await schedulers.refresh(self._kube, self._watches, cluster, view.pods, stale, now)
        refusals = await view.templates.refusals(
            self._kube, cluster, view.pods, view.backoff, self._site, now
        )
        runtime, gateway_problem = await view.ask_gateway(cluster, now)
        await view.rotate_token(self._kube, cluster, self._site.secret_delay_s, time.time())
        seen = Observation(
            pods=view.pods,
            dependents=view.dependents,
            runtime=runtime,
            gateway_problem=gateway_problem,
            secret_problem=view.secret_problem,
            secret_warnings=view.secret_warnings + view.rotation.warnings,
            token_rotation=view.rotation.done,
            refusals=refusals,
            backoff=view.backoff,
            kueue=schedulers.kueue,
            pod_groups=schedulers.pod_groups,
            gang_problem=schedulers.gang_problem,
        )
        plan = plan_cluster(cluster, seen, self._site, now)
        if plan.actions and not fresh:
            view.stale |= _ALWAYS_FRESH
            return 0
        for group in plan.recovered:
            view.backoff.clear(group)
        if (
            runtime is not None and runtime.wire_version
        ):  # before the status lets a job be submitted
            sizes = {each.group_name: each.desired_replicas for each in plan.status.worker_groups}
            await view.link.expect_workers(plan.expected, now, sizes)
        if await self._perform(view, cluster.id, plan.actions):
            last = plan.status.last_event
            if runtime is not None and view.gateway is not None:
                last = await relay_errors(self._kube, cluster.id, view.gateway, runtime, last)
            await self._report(view, view.body, replace(plan.status, last_event=last))
        await self._stop_abandoned_jobs(view, cluster, runtime)

        view.writing_passes = view.writing_passes + 1 if plan.actions else 0
        if plan.actions:
            view.stale |= _ALWAYS_FRESH
            # If another controller keeps undoing a change, the two must not fight at full speed.
            return 0 if view.writing_passes < 10 else POLL_S
        if view.gateway is None:
            unwatched = view.secret_problem or schedulers.kueue.problem or schedulers.gang_problem
            poll_s = POLL_S if unwatched else HEADLESS_POLL_S
        else:
            fast = cluster.spec.enable_in_tree_autoscaling or runtime is None
            fast = fast or bool(plan.status.draining_nodes or plan.status.workers_left_at)
            poll_s = AUTOSCALING_POLL_S if fast and not gateway_problem else POLL_S
        retry_at = view.backoff.next_retry(now)
        return poll_s if retry_at is None else min(poll_s, retry_at - now)

    async def _surrender(self, view: ClusterView, body: Json) -> float:
        owner, status = Identity.of(body), cluster_status(body)
        if admission(status.conditions) is None:
            return RESYNC_S
        found = await self._kube.select("Pod", owner.namespace, names.selector(owner))
        pods = [read_pod(each) for each in found if owner.owns(each)]
        kueue = await read_workloads(self._kube, self._watches, owner)
        actions, after = surrender(owner, status, pods, kueue.workloads, time.time())
        await self._perform(view, owner, actions)
        if after != status:
            await self._report(view, body, after)
        return HEADLESS_POLL_S if pods else RESYNC_S

    async def _read(self, key: Key, view: ClusterView) -> bool:
        """False once the cluster is deleted. Kubernetes removes what it owned."""
        body = await self._kube.get("ShoalCluster", *key)
        before = Identity.of(view.body) if view.body else None
        gone = body is None or "deletionTimestamp" in body["metadata"]
        if body is None or gone or (before and before.uid != body["metadata"]["uid"]):
            del self._views[key]
            metrics.forget_cluster(key)
            await view.link.disconnect()
            if not gone:
                self.queue.add(key)
            return False
        if before != Identity.of(body):  # a new spec deserves a try at once
            view.backoff = Backoff()
            view.stale.add("Secret")
        view.body, view.cluster = body, None
        try:
            view.cluster = read_cluster(body)
        except InvalidSpec as error:
            generation = body["metadata"]["generation"]
            status = unreadable_status(cluster_status(body), generation, str(error), time.time())
            await self._report(view, body, status)
        return True

    async def _perform(
        self, view: ClusterView, owner: Identity, actions: list[ClusterAction]
    ) -> bool:
        """False if the plan turned out to be stale."""
        for action in actions:
            match action:
                case Apply() | Delete() | SetStatus():
                    await self._change(view, owner, action)
                case RemoveReplica():
                    if not await self._remove(view, owner, action):
                        return False
                case CreateReplica() if view.backoff.allows(action.group, time.time()):
                    await self._create(view, owner, action)
        return True

    async def _change(
        self, view: ClusterView, owner: Identity, action: Apply | Delete | SetStatus
    ) -> None:
        kind, meta, key = action.body["kind"], action.body["metadata"], key_of(action.body)
        view.stale.add(kind if kind in KINDS else SCHEDULING)
        try:
            if isinstance(action, Apply):
                await self._kube.apply(owner, action.body, action.exists)
            elif isinstance(action, SetStatus):
                await self._kube.set_status(action.body, action.status)
            else:
                await self._kube.delete(
                    kind_of(action.body), owner.namespace, meta["name"], meta["uid"]
                )
        except ApiError as error:
            if not error.is_refusal or (isinstance(action, SetStatus) and error.code == 409):
                raise
            view.backoff.fail(key, Problem(f"{kind}Refused", f"{key}: {error}"), time.time())
        else:
            view.backoff.clear(key)

    async def _create(self, view: ClusterView, owner: Identity, action: CreateReplica) -> None:
        for pod in action.pods:
            try:
                await self._kube.create(pod)
            except ApiError as error:
                if not error.is_refusal:
                    raise
                reason = "QuotaExceeded" if "exceeded quota" in str(error) else "PodRefused"
                view.backoff.fail(action.group, Problem(reason, str(error)), time.time())
                return
            metrics.POD_CHANGES.labels("Created").inc()
        last = view.backoff.problem(action.group)
        if last and last.reason in ("QuotaExceeded", "PodRefused"):
            view.backoff.clear(action.group)
        listed = ", ".join(pod["metadata"]["name"] for pod in action.pods)
        await announce(self._kube, owner, "Created", f"Created pod {listed}")

    async def _remove(self, view: ClusterView, owner: Identity, action: RemoveReplica) -> bool:
        for node_id in action.if_idle:
            if view.gateway is None or not await view.gateway.drain_if_idle(node_id):
                return False
        replica = action.replica
        for pod in replica.pods:
            await self._kube.delete("Pod", owner.namespace, pod.name, pod.uid)
            metrics.POD_CHANGES.labels(action.reason).inc()
            if pod.finished:
                problem = pod.trouble or Problem("PodFinished", f"Pod {pod.name} ended.")
                view.backoff.fail(replica.group, problem, time.time())
        await announce(self._kube, owner, action.reason, f"Removed pod {', '.join(replica.names)}")
        return True

    async def _report(self, view: ClusterView, body: Json, status: ClusterStatus) -> None:
        if view.credentials is not None:
            scrub = view.credentials.scrub
            conditions = [replace(each, message=scrub(each.message)) for each in status.conditions]
            status = replace(status, conditions=conditions)
        owner, before = Identity.of(body), cluster_status(body)
        metrics.observe_cluster((owner.namespace, owner.name), status)
        if status == before:
            return
        view.stale.add("ShoalCluster")
        await self._kube.set_status(body, to_json(status))
        for kind in ("Ready", "Degraded"):
            old, new = find(before.conditions, kind), find(status.conditions, kind)
            unchanged = old and new and (old.reason, old.message) == (new.reason, new.message)
            if new and new.status == "True" and not unchanged:
                message = new.message or "The cluster is ready"
                await announce(self._kube, owner, new.reason, message, kind == "Degraded")
        old, new = find(before.conditions, ADMITTED), find(status.conditions, ADMITTED)
        told = find(status.conditions, "Degraded")
        if new and new.message and all(not e or e.reason != new.reason for e in (old, told)):
            await announce(
                self._kube, owner, new.reason, new.message, new.reason not in (ADMITTED, QUEUED)
            )
        for warning in status.warnings:
            if warning not in before.warnings:
                await announce(self._kube, owner, "Warning", warning, warning=True)

    async def _stop_abandoned_jobs(
        self, view: ClusterView, cluster: Cluster, runtime: Runtime | None
    ) -> None:
        """Does a finalizer's work without one, which would block deletion while we are down."""
        for job in runtime.active_jobs if runtime else []:
            if await self._is_abandoned(cluster.id.namespace, job) and view.gateway:
                await view.gateway.stop(job.id)
                message = f"Stopped job {job.id}: its ShoalJob no longer wants it"
                await announce(self._kube, cluster.id, "JobStopped", message)
