"""Jobs: each driver, and each submitted entrypoint, whether or not it has become one."""

from __future__ import annotations

from typing import TypeVar

import msgspec

from shoal.util.state.rows import JobState
from shoal.util.state.source import Source
from shoal.wire import job_records as records
from shoal.wire import job_summaries as summaries
from shoal.wire.messages.head import ActorRow, ExplainWait, JobRow, KvList, ListActors, ListJobs

R = TypeVar("R", bound=records.Record)


def list_jobs(source: Source) -> list[JobState]:
    drivers: list[JobRow] = source.ask(ListJobs(), list[JobRow])
    keys = source.ask(KvList(records.Submission.space), list[bytes])
    submissions = filter(None, (_read(source, records.Submission, key) for key in keys))
    jobs = summaries.with_other_drivers(
        [_submitted(source, each, drivers) for each in submissions], drivers
    )
    jobs.sort(key=lambda job: (bool(job.end_time_ms), -job.start_time_ms))
    return [msgspec.convert(job.ray_fields(), JobState) for job in jobs]


def _read(source: Source, kind: type[R], key: bytes) -> R | None:
    return records.decode(kind, source.ask(records.read(kind, key), bytes | None))


def _submitted(
    source: Source, submission: records.Submission, drivers: list[JobRow]
) -> summaries.JobSummary:
    key, driver = submission.actor_id, records.driver_of(submission, drivers)
    ending = _read(source, records.Ending, key)  # first, or its claim might be missed
    claim = _read(source, records.Claim, key)
    job = summaries.of_submission(submission, claim, ending, driver.spec if driver else None)
    if job.status == records.PENDING:
        supervisor = next(iter(source.ask(ListActors(id=key), list[ActorRow])), None)
        summaries.describe_wait(job, source.ask(ExplainWait(key), str | None), supervisor)
    return job
