"""Reconciles ShoalJobs."""

from __future__ import annotations

import dataclasses
import logging
import re
import time
from collections.abc import Callable

import grpc
from msgspec.structs import replace

from shoal_operator import metrics
from shoal_operator.plan.actions import Apply, Delete, JobAction, StopJob, SubmitJob
from shoal_operator.plan.job import POLL_S, is_given_up, plan_job, unreadable_job_status
from shoal_operator.plan.job_history import is_ready_to_save, is_unsaved
from shoal_operator.plan.job_observation import HEAD_UNREACHABLE, JobObservation, attempt_cluster
from shoal_operator.plan.job_output import has_final_output
from shoal_operator.plan.job_phases import FINAL
from shoal_operator.plan.pods import Problem
from shoal_operator.plan.runtime import ACTIVE, Submission
from shoal_operator.plan.status import INVALID_SPEC
from shoal_operator.plan.submitters import OWNER_NAME, OWNER_UID, Submitter, is_ours, read_submitter
from shoal_operator.reconcile.call_errors import call_problem, submission_problem
from shoal_operator.reconcile.cron_jobs import waits_for_its_cron_job
from shoal_operator.reconcile.events import announce
from shoal_operator.reconcile.gateway import Gateway
from shoal_operator.reconcile.histories import announce_history, ask_to_save
from shoal_operator.reconcile.kube import ApiError, Kube
from shoal_operator.reconcile.queue import Key, WorkQueue
from shoal_operator.reconcile.text import OutputTail
from shoal_operator.render import names
from shoal_operator.render.site import Site
from shoal_operator.spec.fields import OBJECT_NAME, InvalidSpec, Json, to_json
from shoal_operator.spec.job import CLUSTER_NAME_KEYS
from shoal_operator.spec.objects import Identity, Job, job_status, read_job
from shoal_operator.spec.status import JobStatus

log = logging.getLogger("shoal_operator")

# An operator that has just started has not yet called every head, so their silence means nothing.
WARM_UP_S = 60


class JobReconciler:
    def __init__(
        self,
        kube: Kube,
        gateway_of: Callable[[Identity], Gateway | None],
        wake_cluster: Callable[[Key], None],
        deleted_pods: Callable[[Key], list[str]],
        site: Site = Site(),  # noqa: B008
    ) -> None:
        self._site = site
        self.queue = WorkQueue("ShoalJob", self.reconcile)
        self._kube, self._gateway_of = kube, gateway_of
        self._wake_cluster, self._deleted_pods = wake_cluster, deleted_pods
        # By ShoalJob: its uid and submission id, and what would be left of a cluster that is lost.
        self._tails: dict[Key, tuple[tuple[str, str], OutputTail]] = {}
        self._running: dict[Key, str] = {}  # submission ids
        # Running submissions that do not name their ShoalJob: its uid, their cluster, their id.
        self._unmarked: dict[Key, tuple[str, Identity, str]] = {}
        self._warm_at = time.monotonic() + WARM_UP_S

    async def is_abandoned(self, namespace: str, submission: Submission) -> bool:
        """Whether a ShoalJob submitted it, and has since been deleted or has given it up."""
        name = submission.metadata.get(OWNER_NAME, "")
        if (
            not re.fullmatch(OBJECT_NAME, name)
            or self._running.get((namespace, name)) == submission.id
        ):
            return False
        body = await self._kube.get("ShoalJob", namespace, name)
        if body is None or body["metadata"]["uid"] != submission.metadata.get(OWNER_UID):
            return True
        return "deletionTimestamp" in body["metadata"] or is_given_up(
            job_status(body), submission.id
        )

    async def reconcile(self, key: Key) -> float | None:
        again_in_s = await self._pass(key)
        if again_in_s is None:
            self._tails.pop(key, None)
        return again_in_s

    async def _pass(self, key: Key) -> float | None:
        body = await self._kube.get("ShoalJob", *key)
        self._running.pop(key, None)
        if body is not None and "deletionTimestamp" in body["metadata"]:
            body = None
        await self._stop_if_orphaned(key, body)
        if body is None:
            return None
        try:
            job = read_job(body)
        except InvalidSpec as error:
            owner, before = Identity.of(body), job_status(body)
            await self._report(body, unreadable_job_status(owner, before, str(error), time.time()))
            return None
        starts_or_ends = not job.status.attempt or job.status.job_deployment_status in FINAL
        if starts_or_ends and await waits_for_its_cron_job(self._kube, body):
            return POLL_S / 4
        if job.status.job_deployment_status == "Running" and not job.spec.job_id:
            self._running[key] = job.status.job_id

        submitters = await self._submitters(job)
        seen, gateway = await self._observe(job, self._tail_of(key, job))
        seen = dataclasses.replace(seen, submitter_jobs=submitters, site=self._site)
        self._note_unmarked(key, job, seen)
        uncalled = seen.clusters and gateway is None and time.monotonic() < self._warm_at
        if uncalled and _needs_its_head(job.status):
            return POLL_S
        if job.status.pod_name in self._deleted_pods((job.id.namespace, job.status.cluster_name)):
            seen = dataclasses.replace(seen, pod_is_deleted=True)
        plan = plan_job(job, seen, time.time())
        refusals = [await self._perform(job, action, gateway) for action in plan.actions]
        submitted = any(isinstance(action, SubmitJob) for action in plan.actions)
        if submitted or plan.status.pod_name not in ("", job.status.pod_name):
            # So that the entrypoint's pod is protected now, and not after the next poll.
            self._wake_cluster((job.id.namespace, plan.status.cluster_name))
        if refusal := next(filter(None, refusals), None):
            plan = plan_job(job, dataclasses.replace(seen, refusal=refusal), time.time())
        status = plan.status
        if submitters and gateway:  # a pod's last words can be in the message
            status = replace(status, message=gateway.credentials.scrub(status.message))
        await self._report(body, status)
        return plan.again_in_s

    def _note_unmarked(self, key: Key, job: Job, seen: JobObservation) -> None:
        cluster, submission = (
            attempt_cluster(job, seen.clusters),
            seen.head and seen.head.submission,
        )
        if cluster is None or job.status.job_status not in ACTIVE:
            self._unmarked.pop(key, None)
        elif submission and OWNER_UID not in submission.metadata and is_ours(job, submission):
            self._unmarked[key] = job.id.uid, Identity.of(cluster), submission.id

    async def _stop_if_orphaned(self, key: Key, body: Json | None) -> None:
        if key in self._unmarked:
            uid, cluster, submission_id = self._unmarked[key]
            if body is None or body["metadata"]["uid"] != uid:
                if gateway := self._gateway_of(cluster):
                    try:
                        await gateway.stop(submission_id)
                    except grpc.aio.AioRpcError as error:
                        if error.code() != grpc.StatusCode.NOT_FOUND:
                            raise
                del self._unmarked[key]

    async def _submitters(self, job: Job) -> list[Submitter]:
        if job.spec.mode != "K8sJobMode":
            return []
        found, namespace = [], job.id.namespace
        for body in await self._kube.select("Job", namespace, names.selector(job.id)):
            if job.id.owns(body):
                # Its pods matter only while they may be why nothing is submitted.
                own = {"batch.kubernetes.io/controller-uid": body["metadata"]["uid"]}
                late = not job.status.job_status
                pods = await self._kube.select("Pod", namespace, own) if late else []
                found.append(read_submitter(body, pods))
        return found

    def _tail_of(self, key: Key, job: Job) -> OutputTail:
        attempt = job.id.uid, job.status.job_id
        if key not in self._tails or self._tails[key][0] != attempt:
            self._tails[key] = attempt, OutputTail()
        return self._tails[key][1]

    async def _observe(self, job: Job, tail: OutputTail) -> tuple[JobObservation, Gateway | None]:
        try:
            clusters = await self._clusters(job)
        except InvalidSpec as error:
            return JobObservation(refusal=Problem(INVALID_SPEC, str(error))), None
        cluster = attempt_cluster(job, clusters)
        gateway = self._gateway_of(Identity.of(cluster)) if cluster else None
        if gateway is None or not job.status.job_id:
            return JobObservation(clusters, output=tail.text), None
        try:
            head = await gateway.report(job.status.job_id)
            ours = head.submission and is_ours(job, head.submission)
            # Read second, so that a job which is said to have ended has all its output.
            if ours and not has_final_output(job.status):
                await gateway.read_output(job.status.job_id, tail)
            history, same = None, ours and head.cluster_id == job.status.cluster_id
            if same and job.spec.history and is_ready_to_save(job, time.time()):
                history = await ask_to_save(gateway, job.status.job_id, job.spec.history)
        except grpc.aio.AioRpcError as error:
            silence = _scrubbed(call_problem(error, gateway.target, HEAD_UNREACHABLE), gateway)
            return JobObservation(clusters, silence=silence, output=tail.text), gateway
        except grpc.aio.UsageError:
            return JobObservation(clusters, output=tail.text), None
        return JobObservation(clusters, head, output=tail.text, history=history), gateway

    async def _clusters(self, job: Job) -> list[Json]:
        namespace, selector = job.id.namespace, job.spec.cluster_selector
        if job.cluster_spec is not None:
            found = await self._kube.select("ShoalCluster", namespace, names.selector(job.id))
            return [body for body in found if job.id.owns(body)]
        name = next((selector[key] for key in CLUSTER_NAME_KEYS if key in selector), None)
        if job.status.cluster_id:  # the choice is made, whatever happens to the labels
            name = job.status.cluster_name
        if name is not None:
            if not re.fullmatch(OBJECT_NAME, name):
                raise InvalidSpec(f"spec.clusterSelector: no cluster can be named {name!r}.")
            body = await self._kube.get("ShoalCluster", namespace, name)
            return [body] if body else []
        try:
            return await self._kube.select("ShoalCluster", namespace, selector)
        except ApiError as error:
            if error.code != 400:
                raise
            raise InvalidSpec(f"spec.clusterSelector: {error}") from None

    async def _perform(
        self, job: Job, action: JobAction, gateway: Gateway | None
    ) -> Problem | None:
        try:
            match action:
                case Apply():
                    await self._kube.apply(job.id, action.body, action.exists)
                case Delete(body={"kind": kind, "metadata": meta}):
                    await self._kube.delete(kind, job.id.namespace, meta["name"], meta["uid"])
                    reason = (
                        "SubmitterDeleted"
                        if kind == "Job"
                        else f"{kind.removeprefix('Shoal')}Deleted"
                    )
                    await announce(self._kube, job.id, reason, f"Deleted {meta['name']}")
                case SubmitJob() if gateway:
                    await gateway.submit(job, action.submission_id, action.on_head)
                case StopJob() if gateway:
                    await gateway.stop(action.submission_id)
        except InvalidSpec as error:
            return Problem(INVALID_SPEC, str(error))
        except ApiError as error:
            if not error.is_refusal:
                raise
            if isinstance(action, Apply) and action.body["kind"] == "Job":
                reason = INVALID_SPEC if error.code in (400, 422) else "SubmitterRefused"
                return Problem(reason, f"spec.submitterPodTemplate: {error}")
            invalid = error.code in (400, 422) and not job.status.cluster_id
            return Problem(INVALID_SPEC if invalid else "ClusterRefused", str(error))
        except grpc.aio.AioRpcError as error:
            assert gateway is not None
            if isinstance(action, SubmitJob):
                return _scrubbed(submission_problem(error, gateway.target), gateway)
            problem = _scrubbed(call_problem(error, gateway.target, "StopFailed"), gateway)
            log.warning("ShoalJob %s/%s: %r", job.id.namespace, job.id.name, problem)
            return problem
        except grpc.aio.UsageError:
            pass  # the head went, and its channel was closed, in mid-pass
        return None

    async def _report(self, body: Json, status: JobStatus) -> None:
        before, phase = job_status(body), status.job_deployment_status
        if status == before:
            return
        await self._kube.set_status(body, to_json(status))
        await announce_history(self._kube, Identity.of(body), before, status)
        if phase != before.job_deployment_status or not before.reason:
            if phase in FINAL:
                metrics.JOBS_FINISHED.labels(status.reason).inc()
            message = f"Attempt {status.attempt}: {status.reason}. {status.message}".strip()
            failed = phase in ("Failed", "Retrying")
            await announce(self._kube, Identity.of(body), phase, message, failed)


def _needs_its_head(status: JobStatus) -> bool:
    if status.job_deployment_status == "Running" or status.job_status in ACTIVE:
        return True
    return is_unsaved(status) or (bool(status.job_status) and not has_final_output(status))


def _scrubbed(problem: Problem, gateway: Gateway) -> Problem:
    return Problem(problem.reason, gateway.credentials.scrub(problem.message))
