"""A job's summary and its output in the shapes of gRPC, and in those that users read."""

from __future__ import annotations

import codecs

import msgspec

from shoal.job_submission.details import JobDetails
from shoal.protocol import jobs_pb2 as pb
from shoal.wire.job_summaries import JobSummary


class OutputText:
    """Turns a job's output into text, which says so where a part is no longer kept."""

    def __init__(self) -> None:
        self.offset = 0
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    def read(self, offset: int, data: bytes) -> str:
        lost_bytes, self.offset = offset - self.offset, offset + len(data)
        return f"\n[{lost_bytes} bytes are no longer kept]\n" * (lost_bytes > 0) + self._decode(
            data
        )

    def rest(self) -> str:
        return self._decode(b"", True)


def details_of(job: JobSummary) -> JobDetails:
    return msgspec.convert(job.ray_fields(), JobDetails)


def message_of(job: JobSummary) -> pb.Job:
    return pb.Job(
        submission_id=job.submission_id,
        entrypoint=job.entrypoint,
        status=pb.Job.Status.Value(job.status),
        message=job.message,
        runtime_env_json=job.runtime_env_json,
        metadata=job.metadata,
        entrypoint_resources=job.entrypoint_resources,
        entrypoint_label_selector=job.entrypoint_label_selector,
        start_time_ms=job.start_time_ms,
        end_time_ms=job.end_time_ms,
        exit_code=job.exit_code,
        job_id=job.job_id,
        node_id=job.node_id,
        driver_pid=job.driver_pid,
        interrupted=job.interrupted,
    )


def summary_of(job: pb.Job) -> JobSummary:
    return JobSummary(
        submission_id=job.submission_id,
        entrypoint=job.entrypoint,
        status=pb.Job.Status.Name(job.status),
        message=job.message,
        runtime_env_json=job.runtime_env_json,
        metadata=dict(job.metadata),
        entrypoint_resources=dict(job.entrypoint_resources),
        entrypoint_label_selector=dict(job.entrypoint_label_selector),
        start_time_ms=job.start_time_ms,
        end_time_ms=job.end_time_ms,
        exit_code=job.exit_code if job.HasField("exit_code") else None,
        job_id=job.job_id,
        node_id=job.node_id,
        driver_pid=job.driver_pid,
    )
