"""What is told of a job, made from its records here and nowhere else.

gRPC, the REST routes, the dashboard and the state API only put a summary into their own shapes.
"""

from __future__ import annotations

import json
from typing import Any

from msgspec import Struct

from shoal.model import ids
from shoal.model.specs import JobSpec
from shoal.wire import job_records as records
from shoal.wire.job_records import Claim, Ending, Submission
from shoal.wire.messages.head import ActorRow, JobRow

# In the metadata of a driver that a submitted job started after its first.
SUBMITTED_AS = "job_submission_id"
_SUPERVISOR = "Actor JobSupervisor"


class JobSummary(Struct, kw_only=True):
    submission_id: str = ""  # empty for a mere driver
    entrypoint: str
    status: str
    message: str = ""
    runtime_env_json: str = ""
    metadata: dict[str, str] = {}
    entrypoint_resources: dict[str, float] = {}
    entrypoint_label_selector: dict[str, str] = {}
    start_time_ms: int  # as in Ray, when it was submitted
    running_since_ms: int = 0
    end_time_ms: int = 0
    exit_code: int | None = None
    job_id: str = ""
    node_id: str = ""
    driver_pid: int = 0
    namespace: str | None = None
    interrupted: bool = False

    def ray_fields(self) -> dict[str, Any]:
        """By the names, and with the blanks, of Ray's `JobDetails` and `JobState`."""
        submitted = bool(self.submission_id)
        return {
            "type": "SUBMISSION" if submitted else "DRIVER",
            "status": self.status,
            "entrypoint": self.entrypoint,
            "submission_id": self.submission_id or None,
            "job_id": self.job_id or None,
            "driver_info": self._driver_info() if self.job_id else None,
            "message": self.message if submitted else self.message or None,
            "start_time": self.start_time_ms,
            "end_time": self.end_time_ms or (None if submitted else 0),
            "metadata": self.metadata,
            "runtime_env": json.loads(self.runtime_env_json or "{}"),
            "driver_node_id": self.node_id or None,
            "driver_exit_code": self.exit_code,
            "ray_namespace": self.namespace,
        }

    def _driver_info(self) -> dict[str, str]:
        ip = ids.ip_of(bytes.fromhex(self.node_id))
        return {"id": self.job_id, "node_ip_address": ip, "pid": str(self.driver_pid or "")}


def of_driver(row: JobRow) -> JobSummary:
    spec = row.spec
    return JobSummary(
        entrypoint=spec.entrypoint,
        status=records.status_of_driver(row),
        message=row.failure,
        metadata=spec.metadata | ({SUBMITTED_AS: spec.submission_id} if spec.submission_id else {}),
        start_time_ms=int(row.started_at * 1000),
        running_since_ms=int(row.started_at * 1000),
        end_time_ms=int(row.ended_at * 1000),
        exit_code=row.exit_code,
        job_id=ids.job_name(spec.id),
        node_id=(row.moved_to or ids.node_of(spec.id)).hex(),
        driver_pid=spec.pid,
        namespace=spec.namespace,
    )


def of_submission(
    submission: Submission, claim: Claim | None, ending: Ending | None, driver: JobSpec | None
) -> JobSummary:
    """One that is PENDING has no message yet: see `describe_wait`."""
    job = JobSummary(
        submission_id=submission.id,
        entrypoint=submission.entrypoint,
        status=records.PENDING,
        runtime_env_json=submission.runtime_env_json,
        metadata=submission.metadata,
        entrypoint_resources=submission.resources,
        entrypoint_label_selector=submission.label_selector,
        start_time_ms=int(submission.submitted_at * 1000),
    )
    if claim is not None and claim.worker_id:
        job.status, job.message = records.RUNNING, "It is running."
        job.running_since_ms = int(claim.at * 1000)
        job.node_id = ids.node_of(claim.worker_id).hex()
        job.job_id = ending.job_id if ending else ""
        # Once the head has forgotten the first driver, a later one is found in its place.
        if driver is not None and job.job_id in ("", name := ids.job_name(driver.id)):
            job.job_id, job.driver_pid, job.namespace = name, driver.pid, driver.namespace
    if ending is not None:
        job.status, job.message, job.exit_code = ending.status, ending.message, ending.exit_code
        job.end_time_ms, job.interrupted = int(ending.at * 1000), ending.interrupted
    return job


def describe_wait(job: JobSummary, explanation: str | None, supervisor: ActorRow | None) -> None:
    """From the head's answers to `ExplainWait` and `ListActors` for a PENDING job's supervisor."""
    job.message = (explanation or "It is starting.").replace(_SUPERVISOR, "Its entrypoint", 1)
    if supervisor is not None and supervisor.node_id is not None:
        job.node_id = supervisor.node_id.hex()  # setting up its environment there can take long


def with_other_drivers(submitted: list[JobSummary], rows: list[JobRow]) -> list[JobSummary]:
    """The submitted jobs, and then each driver that none of them stands for."""
    taken = {job.job_id for job in submitted}
    return [*submitted, *(job for job in map(of_driver, rows) if job.job_id not in taken)]
