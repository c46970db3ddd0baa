"""The plan for one ShoalJob: its next phase, and the cluster and submitter that it then has."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from msgspec.structs import replace

from shoal_operator.plan import submitters
from shoal_operator.plan.actions import Delete, JobAction
from shoal_operator.plan.cleanup import due_deletion, without_workers
from shoal_operator.plan.conditions import Conditions
from shoal_operator.plan.dependents import converge
from shoal_operator.plan.job_history import LAST_WORDS_S, SAVED, is_unsaved, with_history
from shoal_operator.plan.job_observation import (
    SILENCES,
    JobObservation,
    attempt_cluster,
)
from shoal_operator.plan.job_output import with_output
from shoal_operator.plan.job_phases import FINAL, advance, ended
from shoal_operator.plan.job_queue import QUEUED_POLL_S, Place
from shoal_operator.plan.runtime import ACTIVE
from shoal_operator.plan.status import INVALID_SPEC
from shoal_operator.render import names
from shoal_operator.render.submitter import with_sidecar
from shoal_operator.spec.fields import API_VERSION, InvalidSpec, Json, epoch_seconds, timestamp
from shoal_operator.spec.objects import Identity, Job
from shoal_operator.spec.queueing import QUEUED
from shoal_operator.spec.status import JobStatus

_BETWEEN_ATTEMPTS = ("Retrying", "Suspending", "Suspended")
POLL_S, _SLOWEST_POLL_S = 1.0, 5.0


@dataclass(frozen=True)
class JobPlan:
    actions: list[JobAction]
    status: JobStatus
    again_in_s: float | None


def plan_job(job: Job, seen: JobObservation, now: float) -> JobPlan:
    place = Place(attempt_cluster(job, seen.clusters))
    status, actions = advance(job, seen, place, now)
    status = with_history(job, status, seen, place, now)
    phase = status.job_deployment_status
    if phase in FINAL and status.job_status in ACTIVE and _is_forgotten(job, seen):
        status = replace(status, job_status="")
    status = with_output(job.status, _with_stopping_time(status, now), seen.output, now)
    # Only what is stored counts: the cluster holds the only other record of the attempt.
    awaited = _awaits_last_words(job.status, now) or _awaits_last_words(status, now)
    unsaved = is_unsaved(job.status) or is_unsaved(status)
    awaited = awaited or unsaved
    again_in_s: float | None = _poll_s(status, now)
    if status.reason == QUEUED and job.cluster_spec is not None:
        again_in_s = QUEUED_POLL_S
    if phase in (*FINAL, "Suspended") and not actions:
        again_in_s = 10 * POLL_S if phase in FINAL and status.job_status in ACTIVE else None
    if unsaved:
        again_in_s = POLL_S
    if phase in FINAL:
        deletions, left_s = _cleanup(job, status, seen, place, awaited, now)
        actions += deletions
        again_in_s = min((s for s in (again_in_s, left_s) if s is not None), default=None)
    elif job.cluster_spec is not None:
        if phase in _BETWEEN_ATTEMPTS:
            # Only once the reason is stored, or a crash here would read as a deleted cluster.
            stored = job.status.job_deployment_status in _BETWEEN_ATTEMPTS
            if stored and not (awaited or place.is_handed_on(status)):
                actions += converge([], seen.clusters)
        # A cluster that vanished under a submitted job is not made again: the attempt is lost.
        elif not status.cluster_id or attempt_cluster(job, seen.clusters):
            actions += converge([_render_cluster(job, status)], seen.clusters)
    has_cluster = attempt_cluster(job, seen.clusters) is not None
    actions += submitters.dismiss_submitters(job, seen.submitter_jobs, has_cluster)
    return JobPlan(actions, _with_conditions(job.id, status, now), again_in_s)


def _cleanup(
    job: Job, status: JobStatus, seen: JobObservation, place: Place, awaited: bool, now: float
) -> tuple[list[JobAction], float | None]:
    """What is to be deleted of a job that has ended, and when to look again."""
    policy, left_s = due_deletion(job.spec, status, now)
    suspends = policy in ("DeleteNone", "DeleteWorkers") and place.is_given_up(job)
    if policy == "DeleteNone" and not suspends:
        return [], left_s
    if awaited or submitters.awaits_submitter(status, seen.submitter_jobs, now):
        return [], POLL_S
    if job.status.job_deployment_status not in FINAL:
        return [], 0
    if policy == "DeleteSelf":
        metadata = {"name": job.id.name, "uid": job.id.uid}
        return [Delete({"kind": job.id.kind, "metadata": metadata})], None
    if job.cluster_spec is None:
        return [], left_s
    kept = []
    if suspends:
        cluster = _render_cluster(job, status)
        kept = [cluster | {"spec": cluster["spec"] | {"suspend": True}}]
    elif policy == "DeleteWorkers" and attempt_cluster(job, seen.clusters):
        cluster = _render_cluster(job, status)
        kept = [cluster | {"spec": without_workers(cluster["spec"])}]
    return [*converge(kept, seen.clusters)], left_s


def unreadable_job_status(job: Identity, before: JobStatus, message: str, now: float) -> JobStatus:
    if before.job_deployment_status not in FINAL:
        before = ended(before, "Failed", INVALID_SPEC, message, now)
    return _with_conditions(job, before, now)


def is_given_up(status: JobStatus, submission_id: str) -> bool:
    """Whether a submission of this job, if it still runs, must be stopped."""
    return status.job_id != submission_id or status.job_deployment_status in ("Failed", "Suspended")


def _poll_s(status: JobStatus, now: float) -> float:
    """Each pass costs the API server two reads, so a long attempt is looked at less often."""
    age_s = now - epoch_seconds(status.attempt_start_time) if status.attempt_start_time else 0
    return min(max(age_s / 60, POLL_S), _SLOWEST_POLL_S)


def _with_stopping_time(status: JobStatus, now: float) -> JobStatus:
    given_up = status.job_deployment_status in ("Failed", "Suspending")
    # A head that has been silent for its whole timeout is not waited for again.
    stopping = given_up and status.job_status in ACTIVE and not _timed_out(status)
    since = status.stopping_since or timestamp(now)
    return replace(status, stopping_since=since if stopping else "")


def _timed_out(status: JobStatus) -> bool:
    return status.job_deployment_status == "Failed" and status.reason in SILENCES


def _awaits_last_words(status: JobStatus, now: float) -> bool:
    """What an entrypoint prints as it is stopped often says where it was stuck."""
    since = status.stopping_since
    return bool(since) and now < epoch_seconds(since) + LAST_WORDS_S


def _is_forgotten(job: Job, seen: JobObservation) -> bool:
    """No cluster will ever say how the attempt ended."""
    if seen.head is None:
        return attempt_cluster(job, seen.clusters) is None
    return seen.head.submission is None or seen.head.cluster_id != job.status.cluster_id


def _with_conditions(job: Identity, status: JobStatus, now: float) -> JobStatus:
    make, phase = (
        Conditions(status.conditions, job.generation, now).make,
        status.job_deployment_status,
    )
    reason = status.reason if phase in FINAL else phase
    conditions = [make(kind, phase == kind, reason) for kind in FINAL]
    conditions.append(make("Finished", phase in FINAL, reason))
    if (history := status.history) is not None:
        saved = history.state == SAVED
        conditions.append(make("HistorySaved", saved, history.state, history.message))
    return replace(status, observed_generation=job.generation, conditions=conditions)


def _render_cluster(job: Job, status: JobStatus) -> Json:
    spec = job.cluster_spec or {}
    if job.spec.mode == "SidecarMode":
        with contextlib.suppress(InvalidSpec):  # the cluster's status will say what is wrong
            spec = with_sidecar(spec, job.id.namespace, status.cluster_name, status.job_id)
    metadata = names.metadata(job.id, status.cluster_name)
    metadata["labels"] |= job.labels
    return {"apiVersion": API_VERSION, "kind": "ShoalCluster", "metadata": metadata, "spec": spec}
