"""Saving the history of each attempt of a ShoalJob, before its cluster may go.

    Pending ──► Saving ──► Saved
       └──────────┴──────► Failed

It is Pending from the pass in which the attempt ends, and Saving once the head has begun. The head
does the work, and asking it twice is harmless. Nothing is deleted, and no attempt follows, until
the stored status says Saved or Failed. Each of the two waits has its own limit, so that time in
which the operator was down cannot use up the head's.
"""

from __future__ import annotations

from msgspec.structs import replace

from shoal_operator.plan.job_observation import SILENCES, JobObservation, attempt_cluster
from shoal_operator.plan.job_queue import Place
from shoal_operator.plan.runtime import ACTIVE
from shoal_operator.plan.submitters import is_ours
from shoal_operator.spec.fields import epoch_seconds, timestamp
from shoal_operator.spec.objects import Job
from shoal_operator.spec.status import HistoryStatus, JobStatus

PENDING, SAVING, SAVED, FAILED = "Pending", "Saving", "Saved", "Failed"
LAST_WORDS_S = 60

_OVER = ("Complete", "Failed", "Retrying", "Suspending", "Suspended")
_SLACK_S = 15  # so that the head's own reason comes first


def is_unsaved(status: JobStatus) -> bool:
    return status.history is not None and status.history.state in (PENDING, SAVING)


def is_ready_to_save(job: Job, now: float) -> bool:
    """An entrypoint that is being stopped gets time to end first."""
    status = job.status
    if job.spec.history is None or status.history is None or not is_unsaved(status):
        return False
    if status.history.state == SAVING or status.job_status not in ACTIVE:
        return True
    return now >= epoch_seconds(status.history.since) + LAST_WORDS_S


def with_history(
    job: Job, status: JobStatus, seen: JobObservation, place: Place, now: float
) -> JobStatus:
    """`status` is what the job would move on to."""
    if status.attempt != job.status.attempt:
        if not is_unsaved(job.status):
            return status
        status = job.status
        if seen.head and seen.head.submission and status.job_status in ACTIVE:
            status = replace(status, job_status=seen.head.submission.status)
    if job.spec.history is None:
        return replace(status, history=None) if is_unsaved(status) else status
    if status.history is None:
        if status.job_deployment_status not in _OVER or not status.cluster_id:
            return status
        status = replace(status, history=HistoryStatus(state=PENDING, since=timestamp(now)))
    if status.history is None or not is_unsaved(status):
        return status
    if (news := seen.history) is not None and news.state != status.history.state:
        return replace(status, history=replace(news, since=timestamp(now)))
    limit_s = job.spec.history.timeout_seconds + _SLACK_S
    limit_s += LAST_WORDS_S * (status.history.state == PENDING and status.job_status in ACTIVE)
    why = _why_hopeless(job, status, seen, place)
    if not why and now >= epoch_seconds(status.history.since) + limit_s:
        why = f"It was not written within {job.spec.history.timeout_seconds} s."
        why += f" {seen.silence.message}" if seen.silence else ""
    failed = HistoryStatus(state=FAILED, message=why, since=timestamp(now))
    return replace(status, history=failed) if why else status


def _why_hopeless(job: Job, status: JobStatus, seen: JobObservation, place: Place) -> str:
    if attempt_cluster(job, seen.clusters) is None:
        return f"ShoalCluster {status.cluster_name} had been deleted."
    if seen.head is None:
        if place.has_lost_head:
            return "The head had gone with the cluster's quota."
        return "The head does not answer." if status.reason in SILENCES else ""
    if seen.head.cluster_id != status.cluster_id or seen.head.submission is None:
        return "The cluster does not know the job."
    return "" if is_ours(job, seen.head.submission) else "Another job has that id on the cluster."
