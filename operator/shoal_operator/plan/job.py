"""The plan for one ShoalJob.

    Initializing ──► Running ──► Complete
       ▲  │             │
       │  └─────────────┼──────► Failed
       ├── Retrying ◄───┤
       └── Suspended ◄── Suspending

In InteractiveMode, Waiting comes before Running, and lasts until a person has submitted the job.

An attempt runs at most once. Its submission id is derived, and the gateway starts nothing for an id
that it knows. That holds only while the head keeps its journal, so the journal's id is written to
the status in one pass, and the job is submitted in a later one, and only to that journal. An
attempt whose journal is gone has failed, and only `backoffLimit` runs the job again. One that a
drain cut short has not failed, and the next follows at once.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from shoal_operator.plan import submitters
from shoal_operator.plan.actions import Delete, JobAction, StopJob, SubmitJob
from shoal_operator.plan.cleanup import due_deletion, without_workers
from shoal_operator.plan.conditions import Conditions
from shoal_operator.plan.dependents import converge
from shoal_operator.plan.entrypoints import needs_head_pod
from shoal_operator.plan.job_output import with_output
from shoal_operator.plan.job_queue import QUEUED_POLL_S, Place
from shoal_operator.plan.pods import Problem
from shoal_operator.plan.runtime import ACTIVE, Submission
from shoal_operator.plan.status import INVALID_SPEC
from shoal_operator.render import names
from shoal_operator.render.site import Site
from shoal_operator.render.submitter import with_sidecar
from shoal_operator.spec.fields import API_VERSION, InvalidSpec, Json, epoch_seconds, timestamp
from shoal_operator.spec.job import PRE_RUNNING_DEADLINE_S
from shoal_operator.spec.objects import Identity, Job, check_job, cluster_status, digest
from shoal_operator.spec.queueing import PREEMPTED, QUEUED
from shoal_operator.spec.status import JobStatus, find, holds

FINAL = ("Complete", "Failed")
_BETWEEN_ATTEMPTS = ("Retrying", "Suspending", "Suspended")
HEAD_UNREACHABLE, TOKEN_REFUSED, TLS_FAILED = "HeadUnreachable", "TokenRefused", "TlsFailed"
_SILENCES = (HEAD_UNREACHABLE, TOKEN_REFUSED, TLS_FAILED)
SUBMISSION_REFUSED = "SubmissionRefused"
POLL_S, _SLOWEST_POLL_S = 1.0, 5.0
_FIRST_RETRY_S, _LONGEST_RETRY_S = 5, 300
_MESSAGE_LIMIT = 4000
_LAST_WORDS_S = 60
_NEW_HEAD_S = 120


@dataclass(frozen=True)
class HeadReport:
    cluster_id: str
    submission: Submission | None


@dataclass(frozen=True)
class JobObservation:
    # The job's own ShoalClusters, or those that it selects.
    clusters: list[Json] = field(default_factory=list)
    head: HeadReport | None = None  # None unless the attempt's cluster has answered
    refusal: Problem | None = None  # of the job's cluster or of its submission, in this pass
    silence: Problem | None = None  # why the head did not answer, if it was called
    output: str | None = None  # the end of the attempt's output, as it was last read
    pod_is_deleted: bool = False  # the entrypoint's
    # Read before the head, so one that has ended has no submission that is yet to be seen.
    submitter_jobs: list[submitters.Submitter] = field(default_factory=list)
    site: Site = field(default_factory=Site)


@dataclass(frozen=True)
class JobPlan:
    actions: list[JobAction]
    status: JobStatus
    again_in_s: float | None


def attempt_cluster(job: Job, clusters: list[Json]) -> Json | None:
    """The cluster of the current attempt, if it is there."""
    living = [body for body in clusters if "deletionTimestamp" not in body["metadata"]]
    if job.cluster_spec is None and not job.status.cluster_id:
        return living[0] if len(living) == 1 else None
    return next((b for b in living if b["metadata"]["name"] == job.status.cluster_name), None)


def plan_job(job: Job, seen: JobObservation, now: float) -> JobPlan:
    place = Place(attempt_cluster(job, seen.clusters))
    status, actions = _advance(job, seen, place, now)
    phase = status.job_deployment_status
    if phase in FINAL and status.job_status in ACTIVE and _is_forgotten(job, seen):
        status = replace(status, job_status="")
    status = with_output(job.status, _with_stopping_time(status, now), seen.output, now)
    # Only what is stored counts: the cluster holds the only other record of the attempt.
    awaited = _awaits_last_words(job.status, now) or _awaits_last_words(status, now)
    again_in_s: float | None = _poll_s(status, now)
    if status.reason == QUEUED and job.cluster_spec is not None:
        again_in_s = QUEUED_POLL_S
    if phase in (*FINAL, "Suspended") and not actions:
        again_in_s = 10 * POLL_S if phase in FINAL and status.job_status in ACTIVE else None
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
        before = _end(before, "Failed", INVALID_SPEC, message, now)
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
    return status.job_deployment_status == "Failed" and status.reason in _SILENCES


def _awaits_last_words(status: JobStatus, now: float) -> bool:
    """What an entrypoint prints as it is stopped often says where it was stuck."""
    since = status.stopping_since
    return bool(since) and now < epoch_seconds(since) + _LAST_WORDS_S


def _is_forgotten(job: Job, seen: JobObservation) -> bool:
    """No cluster will ever say how the attempt ended."""
    if seen.head is None:
        return attempt_cluster(job, seen.clusters) is None
    return seen.head.submission is None or seen.head.cluster_id != job.status.cluster_id


def _advance(
    job: Job, seen: JobObservation, place: Place, now: float
) -> tuple[JobStatus, list[JobAction]]:
    spec, status = job.spec, job.status
    submission = None
    if seen.head and seen.head.cluster_id == status.cluster_id:
        submission = seen.head.submission
    if submission and not submitters.is_ours(job, submission):
        if status.job_deployment_status == "Running":
            return _id_taken(status, now), []
        submission = None
    if submission:
        status = replace(
            status,
            job_status=submission.status,
            exit_code=submission.exit_code,
            pod_name=submission.pod_name or status.pod_name,
        )
    active = submission is not None and submission.status in ACTIVE
    stop: list[JobAction] = [StopJob(status.job_id)] if active else []

    phase = status.job_deployment_status
    if phase in FINAL:
        return status, stop
    status = place.timed(status, now)
    if phase == "Running" and _is_preempted(place, seen, submission):
        return _cut_short(
            job, status, PREEMPTED, f"Its cluster lost its quota. {place.message}", now
        ), []
    if phase == "Running" and submission and not active:
        return _outcome(job, status, submission, now), []
    # An attempt that was given up as silent can turn out to have worked, or can outrun its stop.
    if phase in ("Retrying", "Suspending") and submission and submission.status == "SUCCEEDED":
        return _outcome(job, status, submission, now), []
    if phase == "Suspending":
        return _suspending(job, status, seen, submission, now), stop
    if spec.suspend:
        next_phase = "Suspended" if phase == "Suspended" or not status.attempt else "Suspending"
        return _moved(status, next_phase, next_phase), stop
    if phase == "Suspended" or not status.attempt:
        started = replace(status, start_time=timestamp(now), queued_since="", queued_seconds=0)
        try:
            check_job(spec)
        except InvalidSpec as error:
            return _end(started, "Failed", INVALID_SPEC, str(error), now), []
        return _next_attempt(job, started, now), []

    if place.waits and phase in ("Initializing", "Waiting"):
        return _moved(status, phase, QUEUED, place.message), []
    limit_s = 0 if place.waits else spec.active_deadline_seconds
    # Only the head can tell whether it ended in time, so one that is being replaced is awaited.
    unknown = (phase, status.job_status) == ("Running", "RUNNING") and seen.head is None
    spared_s = status.queued_seconds + unknown * _NEW_HEAD_S
    if limit_s and now >= epoch_seconds(status.start_time) + limit_s + spared_s:
        late = f"The job did not end within {limit_s} s. {status.message}"
        return _end(status, "Failed", "DeadlineExceeded", late, now), stop
    if place.is_handed_on(status):
        return replace(_next_attempt(job, status, now), cluster_name=status.cluster_name), stop
    if phase == "Retrying":
        due = now >= epoch_seconds(status.attempt_start_time)
        return _next_attempt(job, status, now) if due else status, stop
    if seen.refusal and seen.refusal.reason in (INVALID_SPEC, SUBMISSION_REFUSED):
        return _end(status, "Failed", seen.refusal.reason, seen.refusal.message, now), []
    limit_s = _pre_running_limit_s(job)
    started_at = epoch_seconds(status.attempt_start_time)
    if limit_s and status.job_status != "RUNNING" and now >= started_at + limit_s:
        late = f"The entrypoint did not start within {limit_s} s. {status.message}"
        return _attempt_failed(job, status, "PreRunningDeadlineExceeded", late, now), stop
    if phase == "Initializing":
        return _initializing(job, status, seen, now), []
    if phase == "Waiting":
        return _waiting(job, status, seen), []
    status, actions = _running(job, status, seen, submission, now)
    if place.waits and status.reason == "Running":
        status = _moved(status, phase, PREEMPTED, f"Its cluster is draining. {place.message}")
    elif status.reason == "Running" and (note := place.misplaced_label(job)):
        status = _moved(status, phase, status.reason, f"{status.message} {note}")
    return status, actions


def _is_preempted(place: Place, seen: JobObservation, submission: Submission | None) -> bool:
    """An entrypoint that fails as its workers leave is not to blame. One that runs may yet end."""
    if seen.head is None:
        return place.has_lost_head
    return place.waits and (submission is None or submission.status == "FAILED")


def _pre_running_limit_s(job: Job) -> int:
    if job.spec.pre_running_deadline_seconds is not None:
        return job.spec.pre_running_deadline_seconds
    # Someone may be at work on the cluster by then.
    open_to_people = job.status.job_deployment_status != "Initializing"
    return 0 if job.spec.mode == "InteractiveMode" and open_to_people else PRE_RUNNING_DEADLINE_S


def _id_taken(status: JobStatus, now: float) -> JobStatus:
    taken = f"The cluster already has another job with the id {status.job_id!r}."
    return _end(status, "Failed", "JobIdTaken", taken, now)


def _next_attempt(job: Job, status: JobStatus, now: float) -> JobStatus:
    attempt = status.attempt + 1
    if job.spec.mode == "InteractiveMode":
        job_id = job.spec.job_id
    elif job.spec.job_id:
        job_id = job.spec.job_id if attempt == 1 else f"{job.spec.job_id}-{attempt}"
    else:
        job_id = names.dns_label(job.id.name, f"-{digest(job.id.uid, 6)}-{attempt}")
    own = names.object_name(job.id.name, f"-{digest([job.id.uid, attempt], 5)}")
    return JobStatus(
        conditions=status.conditions,
        reason="WaitingForCluster",
        attempt=attempt,
        failed=status.failed,
        job_id=job_id,
        cluster_name="" if job.cluster_spec is None else own,
        start_time=status.start_time,
        queued_since=status.queued_since,
        queued_seconds=status.queued_seconds,
        attempt_start_time=timestamp(now),
    )


def _initializing(job: Job, status: JobStatus, seen: JobObservation, now: float) -> JobStatus:
    body = attempt_cluster(job, seen.clusters)
    if body is None:
        if job.cluster_spec is not None:
            message = seen.refusal.message if seen.refusal else "The cluster is being created."
        else:
            found = ", ".join(sorted(each["metadata"]["name"] for each in seen.clusters)) or "none"
            message = f"clusterSelector must match one ShoalCluster, and it matches {found}."
        return _moved(status, "Initializing", "WaitingForCluster", message)
    status = replace(status, cluster_name=body["metadata"]["name"])
    conditions = cluster_status(body).conditions
    ready = find(conditions, "Ready")
    if job.cluster_spec is not None and ready and ready.reason == INVALID_SPEC:
        return _end(status, "Failed", INVALID_SPEC, ready.message, now)
    # A shared cluster that is short of a worker can still take a job.
    usable = holds(conditions, "HeadReady" if job.cluster_spec is None else "Ready")
    if usable and job.spec.mode == "InteractiveMode":
        return _waiting(job, status, seen)
    if usable and seen.head:
        # Later on, an unmarked submission of that id would be taken for the submitter's.
        if job.spec.mode == "K8sJobMode" and seen.head.submission:
            return _id_taken(status, now)
        return _moved(status, "Running", "Submitting", cluster_id=seen.head.cluster_id)
    if seen.silence:
        return _moved(status, "Initializing", seen.silence.reason, seen.silence.message)
    degraded = find(conditions, "Degraded")
    cause = degraded if degraded and degraded.status == "True" else ready
    message = f"{cause.reason}: {cause.message}" if cause and cause.message else ""
    return _moved(status, "Initializing", "WaitingForCluster", message)


def _waiting(job: Job, status: JobStatus, seen: JobObservation) -> JobStatus:
    wanted = job.spec.job_id
    if seen.head and seen.head.submission and seen.head.submission.id == wanted:
        reason = seen.head.submission.status.title()
        return _moved(status, "Running", reason, cluster_id=seen.head.cluster_id)
    if attempt_cluster(job, seen.clusters) is None:
        why = Problem("WaitingForCluster", f"ShoalCluster {status.cluster_name} is not there.")
    elif not wanted:
        ask = f"Submit a job to ShoalCluster {status.cluster_name}, and set spec.jobId to its id."
        why = Problem("WaitingForSubmission", ask)
    else:
        unknown = f"ShoalCluster {status.cluster_name} has no job with the id {wanted!r} yet."
        why = seen.silence or Problem("WaitingForSubmission", unknown)
    return _moved(status, "Waiting", why.reason, why.message, job_id=wanted)


def _running(
    job: Job, status: JobStatus, seen: JobObservation, submission: Submission | None, now: float
) -> tuple[JobStatus, list[JobAction]]:
    if (cluster := attempt_cluster(job, seen.clusters)) is None:
        gone = f"ShoalCluster {status.cluster_name} was deleted."
        return _attempt_failed(job, status, "ClusterDeleted", gone, now), []
    if seen.head is None:
        # The next head may never hear of this pod's drain, and take its end for a crash.
        status = replace(status, pod_deleted=status.pod_deleted or seen.pod_is_deleted)
        return _silent(job, status, seen, now), []
    status = replace(status, unreachable_since="")
    if submission is not None:
        message = f"{submission.message} {seen.refusal.message if seen.refusal else ''}"
        return _moved(status, "Running", submission.status.title(), message), []
    was_there = status.job_status or job.spec.mode == "InteractiveMode"
    if seen.head.cluster_id != status.cluster_id or was_there:
        lost = "The cluster no longer knows the job: it was deleted there, or the journal was lost."
        return _attempt_failed(job, status, "JobLost", lost, now), []
    why = seen.refusal or Problem("Submitting", "")
    actions: list[JobAction] = []
    if job.spec.mode != "K8sJobMode":
        actions = [SubmitJob(status.job_id, needs_head_pod(job.spec, cluster))]
    elif submitter := submitters.current_submitter(job, seen.submitter_jobs):
        why = submitters.why_unsubmitted(job, submitter)
        if submitter.outcome:
            return _attempt_failed(job, status, why.reason, why.message, now), []
    else:
        try:
            job.spec.check_submission("spec")  # the template can have been edited
            actions = [submitters.start_submitter(job, cluster, seen.site)]
        except InvalidSpec as error:
            why = Problem("SubmitterRefused", f"The submitter cannot be made: {error}")
    return _moved(status, "Running", why.reason, why.message), actions


def _suspending(
    job: Job, status: JobStatus, seen: JobObservation, submission: Submission | None, now: float
) -> JobStatus:
    if job.cluster_spec is not None:
        stopped = not seen.clusters
    elif not status.cluster_id or attempt_cluster(job, seen.clusters) is None:
        stopped = True
    elif seen.head is None:
        if not job.spec.suspend:  # it must not wait for ever to learn that it has stopped
            return _silent(job, status, seen, now)
        why = _why_silent(job, seen)
        return _moved(status, "Suspending", why.reason, why.message)
    else:
        stopped = not (submission and submission.status in ACTIVE)
    status = replace(status, unreachable_since="")
    if stopped:
        return _moved(status, "Suspended", "Suspended", job_status="")
    why = seen.refusal or Problem("Suspending", "")
    return _moved(status, "Suspending", why.reason, why.message)


def _silent(job: Job, status: JobStatus, seen: JobObservation, now: float) -> JobStatus:
    since, why = status.unreachable_since or timestamp(now), _why_silent(job, seen)
    silent = f"{why.message} There has been no news of the job since {since}."
    if now >= epoch_seconds(since) + job.spec.head_timeout_seconds:
        return _attempt_failed(job, status, why.reason, silent, now)
    phase = status.job_deployment_status
    return _moved(status, phase, why.reason, silent, unreachable_since=since)


def _why_silent(job: Job, seen: JobObservation) -> Problem:
    if seen.silence:
        return seen.silence
    conditions = cluster_status(attempt_cluster(job, seen.clusters) or {}).conditions
    connected = holds(conditions, "HeadReady")
    message = "The head has not been called." if connected else "The head pod is not ready."
    if (degraded := find(conditions, "Degraded")) and degraded.status == "True":
        message += f" {degraded.reason}: {degraded.message}"
    return Problem(HEAD_UNREACHABLE, message)


def _outcome(job: Job, status: JobStatus, submission: Submission, now: float) -> JobStatus:
    if submission.status == "SUCCEEDED":
        return _end(status, "Complete", "Succeeded", submission.message, now)
    if submission.status == "STOPPED":  # someone meant it, so it is not retried
        return _end(status, "Failed", "Stopped", "The job was stopped on its cluster.", now)
    if submission.interrupted or (status.pod_deleted and submission.exit_code is None):
        pod = f"Pod {status.pod_name}" if status.pod_name else "Its pod"
        message = f"{pod} was drained before the entrypoint ended."
        return _cut_short(job, status, "Interrupted", message, now)
    return _attempt_failed(job, status, "AppFailed", submission.message, now)


def _cut_short(job: Job, status: JobStatus, reason: str, message: str, now: float) -> JobStatus:
    if job.spec.mode == "InteractiveMode":  # only the person could submit it again
        return _end(status, "Failed", reason, message, now)
    message += " This uses up no retry."
    return _moved(status, "Retrying", reason, message, attempt_start_time=timestamp(now))


def _attempt_failed(
    job: Job, status: JobStatus, reason: str, message: str, now: float
) -> JobStatus:
    status = replace(status, failed=status.failed + 1)
    if status.failed > job.spec.backoff_limit:
        return _end(status, "Failed", reason, message, now)
    delay_s = min(_FIRST_RETRY_S * 2 ** min(status.failed - 1, 10), _LONGEST_RETRY_S)
    return _moved(status, "Retrying", reason, message, attempt_start_time=timestamp(now + delay_s))


def _end(status: JobStatus, phase: str, reason: str, message: str, now: float) -> JobStatus:
    return _moved(status, phase, reason, message, end_time=timestamp(now))


def _moved(status: JobStatus, phase: str, reason: str, message: str = "", **more: Any) -> JobStatus:
    message = message.strip()[-_MESSAGE_LIMIT:]
    return replace(status, job_deployment_status=phase, reason=reason, message=message, **more)


def _with_conditions(job: Identity, status: JobStatus, now: float) -> JobStatus:
    make, phase = (
        Conditions(status.conditions, job.generation, now).make,
        status.job_deployment_status,
    )
    reason = status.reason if phase in FINAL else phase
    conditions = [make(kind, phase == kind, reason) for kind in FINAL]
    conditions.append(make("Finished", phase in FINAL, reason))
    return replace(status, observed_generation=job.generation, conditions=conditions)


def _render_cluster(job: Job, status: JobStatus) -> Json:
    spec = job.cluster_spec or {}
    if job.spec.mode == "SidecarMode":
        with contextlib.suppress(InvalidSpec):  # the cluster's status will say what is wrong
            spec = with_sidecar(spec, job.id.namespace, status.cluster_name, status.job_id)
    metadata = names.metadata(job.id, status.cluster_name)
    metadata["labels"] |= job.labels
    return {"apiVersion": API_VERSION, "kind": "ShoalCluster", "metadata": metadata, "spec": spec}
