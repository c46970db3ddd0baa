"""Jobs: each driver, and each submitted entrypoint, whether or not it has become one."""

from __future__ import annotations

from typing import TypeVar

from shoal.model import ids
from shoal.util.state.rows import DriverInfo, JobState, milliseconds
from shoal.util.state.source import Source
from shoal.wire import job_records as records
from shoal.wire.messages.head import JobRow, KvList, ListJobs

R = TypeVar("R", bound=records.Record)


def list_jobs(source: Source) -> list[JobState]:
    drivers: list[JobRow] = source.ask(ListJobs(), list[JobRow])
    jobs = []
    for key in source.ask(KvList(records.Submission.space), list[bytes]):
        if (submission := _read(source, records.Submission, key)) is not None:
            if (driver := records.driver_of(submission, drivers)) is not None:
                drivers.remove(driver)
            jobs.append(_submitted(source, submission, driver))
    jobs += map(_driver, drivers)
    return sorted(jobs, key=lambda job: (bool(job.end_time), -(job.start_time or 0)))


def _read(source: Source, kind: type[R], key: bytes) -> R | None:
    return records.decode(kind, source.ask(records.read(kind, key), bytes | None))


def _driver(row: JobRow) -> JobState:
    spec, name = row.spec, ids.job_name(row.spec.id)
    return JobState(
        "DRIVER",
        name,
        spec.submission_id or None,
        records.status_of_driver(row),
        spec.entrypoint,
        DriverInfo(name, ids.ip_of(spec.id), str(spec.pid)),
        message=row.failure or None,
        start_time=milliseconds(row.started_at),
        end_time=milliseconds(row.ended_at),
        metadata={},
        driver_node_id=ids.node_of(spec.id).hex(),
        driver_exit_code=row.exit_code,
        ray_namespace=spec.namespace,
    )


def _submitted(source: Source, submission: records.Submission, driver: JobRow | None) -> JobState:
    job = _driver(driver) if driver else JobState("", None, None, "", "", None)
    job.type, job.submission_id, job.entrypoint = "SUBMISSION", submission.id, submission.entrypoint
    job.metadata, job.start_time = submission.metadata, milliseconds(submission.submitted_at)
    claim = _read(source, records.Claim, submission.actor_id)
    if claim and claim.worker_id:
        job.driver_node_id = ids.node_of(claim.worker_id).hex()
    if (ending := _read(source, records.Ending, submission.actor_id)) is not None:
        job.status, job.message, job.end_time = (
            ending.status,
            ending.message,
            milliseconds(ending.at),
        )
        job.driver_exit_code, job.job_id = ending.exit_code, job.job_id or ending.job_id or None
    else:
        job.status = records.RUNNING if claim and claim.worker_id else records.PENDING
        job.end_time, job.message, job.driver_exit_code = 0, None, None
    return job
