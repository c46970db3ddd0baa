"""The plan for one ShoalCronJob.

A run takes three steps, and the operator may stop after any of them:

1. Its ShoalJob is created, under a name that is derived from its time.
2. That time is read back from the job, and stored in the status.
3. The job starts, which it does only after the second step.

The status never tells of a job that was not created, so no run is dropped. A job that is deleted
before the second step is created again, but had not started, so no run is repeated.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

from msgspec.structs import replace

from shoal_operator.plan.conditions import Conditions
from shoal_operator.plan.job_history import is_unsaved
from shoal_operator.plan.job_phases import FINAL
from shoal_operator.plan.pods import Problem
from shoal_operator.plan.status import INVALID_SPEC
from shoal_operator.render.scheduled_jobs import render_job, scheduled_time
from shoal_operator.spec.cron_job import (
    CronJob,
    CronJobStatus,
    JobReference,
    cron_job_status,
    read_cron_job,
)
from shoal_operator.spec.fields import InvalidSpec, Json, epoch_seconds, timestamp
from shoal_operator.spec.objects import job_status

_MANY_MISSED = 100
_LONGEST_SLEEP_S = 300  # a timer does not follow a clock that is set
_REFUSED_RETRY_S = 10


@dataclass(frozen=True)
class CronPlan:
    status: CronJobStatus
    again_in_s: float | None = None
    # Performed in this order.
    expired: list[Json] = field(default_factory=list)
    replaced: list[Json] = field(default_factory=list)
    created: Json | None = None
    warning: Problem | None = None


def plan_cron_job(body: Json, jobs: list[Json], now: float, refusal: str = "") -> CronPlan:
    """`jobs` are those that it owns. `refusal` is why this pass could not create one."""
    before, generation = cron_job_status(body), body["metadata"]["generation"]
    status = replace(_recorded(before, jobs), observed_generation=generation, next_schedule_time="")

    def saying(status: CronJobStatus, reason: str, message: str = "") -> CronJobStatus:
        make = Conditions(before.conditions, generation, now).make
        return replace(status, conditions=[make("Ready", reason == "Scheduled", reason, message)])

    try:
        cron = read_cron_job(body)
    except InvalidSpec as error:
        return CronPlan(saying(status, INVALID_SPEC, str(error)))
    expired = _beyond_history(cron, before, jobs)
    if cron.spec.suspend:
        return CronPlan(saying(status, "Suspended"), expired=expired)

    since = int(epoch_seconds(status.last_schedule_time or body["metadata"]["creationTimestamp"]))
    due, again_in_s = cron.schedule.latest(since, int(now)), float(_LONGEST_SLEEP_S)
    if coming := next(cron.schedule.after(due or since), None):
        status = replace(status, next_schedule_time=timestamp(coming))
        again_in_s = min(coming - now, again_in_s)
    if due is None:
        return CronPlan(saying(status, "Scheduled"), again_in_s, expired)

    run, limit_s = f"The run of {timestamp(due)}", cron.spec.starting_deadline_seconds
    if limit_s is not None and int(now) > due + limit_s:
        missed = Problem("MissSchedule", f"{run} did not start within {limit_s} s, and is skipped.")
        warning = None if status.last_missed_time == timestamp(due) else missed
        status = saying(
            replace(status, last_missed_time=timestamp(due)), missed.reason, missed.message
        )
        return CronPlan(status, again_in_s, expired, warning=warning)
    active = [job for job in jobs if _is_active(job)]
    if active and cron.spec.concurrency_policy == "Forbid":
        waits = f"{run} waits for the end of {active[0]['metadata']['name']}."
        if limit_s is not None:
            again_in_s = min(due + limit_s + 1 - now, again_in_s)
        return CronPlan(saying(status, "JobAlreadyActive", waits), again_in_s, expired)
    if refusal:
        status = saying(status, "JobRefused", f"{run} cannot be created: {refusal}")
        return CronPlan(status, min(_REFUSED_RETRY_S, again_in_s))
    replaced = active if cron.spec.concurrency_policy == "Replace" else []
    status, job = saying(status, "Scheduled"), render_job(cron, due)
    return CronPlan(status, 0, expired, replaced, job, _many_missed(cron, since, due))


def is_held(cron_job: Json, job: Json) -> bool:
    """Whether a job must wait until its ShoalCronJob has noted that it exists, or has ended."""
    noted, status = cron_job_status(cron_job), job_status(job)
    if status.job_deployment_status in FINAL:  # it may be about to delete itself
        return any(each.uid == job["metadata"]["uid"] for each in noted.active)
    return not status.attempt and not _covers(noted, job)


def _covers(status: CronJobStatus, job: Json) -> bool:
    due = scheduled_time(job)
    return due is None or timestamp(due) <= status.last_schedule_time


def _is_active(job: Json) -> bool:
    ended = job_status(job).job_deployment_status in FINAL
    return not ended and "deletionTimestamp" not in job["metadata"]


def _recorded(before: CronJobStatus, jobs: list[Json]) -> CronJobStatus:
    due = [timestamp(each) for each in map(scheduled_time, jobs) if each is not None]
    ends = [s.end_time for s in map(job_status, jobs) if s.job_deployment_status == "Complete"]
    active = sorted((j["metadata"]["name"], j["metadata"]["uid"]) for j in jobs if _is_active(j))
    return replace(
        before,
        active=[JobReference(name=name, uid=uid) for name, uid in active],
        last_schedule_time=max([before.last_schedule_time, *due]),
        last_successful_time=max([before.last_successful_time, *ends]),
    )


def _beyond_history(cron: CronJob, stored: CronJobStatus, jobs: list[Json]) -> list[Json]:
    """Only jobs that the stored status has taken in: until then they are the only record."""
    limits = cron.spec.successful_jobs_history_limit, cron.spec.failed_jobs_history_limit
    living = [job for job in jobs if "deletionTimestamp" not in job["metadata"]]
    living.sort(key=lambda job: (job["metadata"]["creationTimestamp"], scheduled_time(job) or 0))
    unnoted, expired = {each.uid for each in stored.active}, []
    for phase, limit in zip(("Complete", "Failed"), limits, strict=True):
        ended = [job for job in living if job_status(job).job_deployment_status == phase]
        expired += ended[: max(len(ended) - limit, 0)]
    expired = [job for job in expired if not is_unsaved(job_status(job))]
    return [j for j in expired if _covers(stored, j) and j["metadata"]["uid"] not in unnoted]


def _many_missed(cron: CronJob, since: int, due: int) -> Problem | None:
    limit_s = cron.spec.starting_deadline_seconds
    times = cron.schedule.after(since if limit_s is None else max(since, due - limit_s))
    passed = itertools.takewhile(lambda each: each <= due, times)
    if next(itertools.islice(passed, _MANY_MISSED, None), None) is None:
        return None
    many = f"More than {_MANY_MISSED} runs were missed since {timestamp(since)}."
    return Problem("TooManyMissedTimes", f"{many} Only the last is made up for.")
