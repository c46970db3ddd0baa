"""How a ShoalJob moves from one phase to the next.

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

from typing import Any

from msgspec.structs import replace

from shoal_operator.plan import submitters
from shoal_operator.plan.actions import JobAction, StopJob, SubmitJob
from shoal_operator.plan.entrypoints import needs_head_pod
from shoal_operator.plan.job_observation import (
    HEAD_UNREACHABLE,
    SUBMISSION_REFUSED,
    JobObservation,
    attempt_cluster,
)
from shoal_operator.plan.job_queue import Place
from shoal_operator.plan.pods import Problem
from shoal_operator.plan.runtime import ACTIVE, Submission
from shoal_operator.plan.status import INVALID_SPEC
from shoal_operator.render import names
from shoal_operator.spec.fields import InvalidSpec, Json, epoch_seconds, timestamp
from shoal_operator.spec.job import PRE_RUNNING_DEADLINE_S
from shoal_operator.spec.objects import Job, check_job, cluster_status, digest
from shoal_operator.spec.queueing import PREEMPTED, QUEUED
from shoal_operator.spec.status import JobStatus, find, holds

FINAL = ("Complete", "Failed")
_FIRST_RETRY_S, _LONGEST_RETRY_S = 5, 300
_MESSAGE_LIMIT = 4000
_NEW_HEAD_S = 120


def advance(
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
            return ended(started, "Failed", INVALID_SPEC, str(error), now), []
        return _next_attempt(job, started, now), []

    if place.waits and phase in ("Initializing", "Waiting"):
        return _moved(status, phase, QUEUED, place.message), []
    limit_s = 0 if place.waits else spec.active_deadline_seconds
    # Only the head can tell whether it ended in time, so one that is being replaced is awaited.
    unknown = (phase, status.job_status) == ("Running", "RUNNING") and seen.head is None
    spared_s = status.queued_seconds + unknown * _NEW_HEAD_S
    if limit_s and now >= epoch_seconds(status.start_time) + limit_s + spared_s:
        late = f"The job did not end within {limit_s} s. {status.message}"
        return ended(status, "Failed", "DeadlineExceeded", late, now), stop
    if place.is_handed_on(status):
        return replace(_next_attempt(job, status, now), cluster_name=status.cluster_name), stop
    if phase == "Retrying":
        due = now >= epoch_seconds(status.attempt_start_time)
        return _next_attempt(job, status, now) if due else status, stop
    if seen.refusal and seen.refusal.reason in (INVALID_SPEC, SUBMISSION_REFUSED):
        return ended(status, "Failed", seen.refusal.reason, seen.refusal.message, now), []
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
    return ended(status, "Failed", "JobIdTaken", taken, now)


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
        return ended(status, "Failed", INVALID_SPEC, ready.message, now)
    # A shared cluster that is short of a worker can still take a job.
    usable = holds(conditions, "HeadReady" if job.cluster_spec is None else "Ready")
    if usable and _has_old_sidecar(job, body):
        return _moved(status, "Initializing", "WaitingForCluster", "Its head is being replaced.")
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


def _has_old_sidecar(job: Job, cluster: Json) -> bool:
    """A sidecar follows one attempt, so a cluster that is handed on gets a new head pod first."""
    own, status = job.spec.ray_cluster_spec, cluster_status(cluster)
    update = find(status.conditions, "UpToDate")
    if job.spec.mode != "SidecarMode" or not (own and update):
        return False
    unseen = status.observed_generation != cluster["metadata"]["generation"]
    return unseen or (update.status == "False" and own.upgrade_strategy.type != "None")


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
        return ended(status, "Complete", "Succeeded", submission.message, now)
    if submission.status == "STOPPED":  # someone meant it, so it is not retried
        return ended(status, "Failed", "Stopped", "The job was stopped on its cluster.", now)
    if submission.interrupted or (status.pod_deleted and submission.exit_code is None):
        pod = f"Pod {status.pod_name}" if status.pod_name else "Its pod"
        message = f"{pod} was drained before the entrypoint ended."
        return _cut_short(job, status, "Interrupted", message, now)
    return _attempt_failed(job, status, "AppFailed", submission.message, now)


def _cut_short(job: Job, status: JobStatus, reason: str, message: str, now: float) -> JobStatus:
    if job.spec.mode == "InteractiveMode":  # only the person could submit it again
        return ended(status, "Failed", reason, message, now)
    message += " This uses up no retry."
    return _moved(status, "Retrying", reason, message, attempt_start_time=timestamp(now))


def _attempt_failed(
    job: Job, status: JobStatus, reason: str, message: str, now: float
) -> JobStatus:
    status = replace(status, failed=status.failed + 1)
    if status.failed > job.spec.backoff_limit:
        return ended(status, "Failed", reason, message, now)
    delay_s = min(_FIRST_RETRY_S * 2 ** min(status.failed - 1, 10), _LONGEST_RETRY_S)
    return _moved(status, "Retrying", reason, message, attempt_start_time=timestamp(now + delay_s))


def ended(status: JobStatus, phase: str, reason: str, message: str, now: float) -> JobStatus:
    return _moved(status, phase, reason, message, end_time=timestamp(now))


def _moved(status: JobStatus, phase: str, reason: str, message: str = "", **more: Any) -> JobStatus:
    message = message.strip()[-_MESSAGE_LIMIT:]
    return replace(status, job_deployment_status=phase, reason=reason, message=message, **more)
