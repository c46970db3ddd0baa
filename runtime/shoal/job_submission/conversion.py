"""What users read of a submitted job. Both gRPC and the REST routes give it through this."""

from __future__ import annotations

import codecs
import json

from shoal.job_submission.details import DriverInfo, JobDetails, JobStatus
from shoal.model.ids import ip_of
from shoal.protocol import jobs_pb2 as pb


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


def details_of(job: pb.Job) -> JobDetails:
    return JobDetails(
        JobStatus(pb.Job.Status.Name(job.status)),
        job.entrypoint,
        submission_id=job.submission_id,
        job_id=job.job_id or None,
        driver_info=_driver_info(job) if job.job_id else None,
        message=job.message,
        start_time=job.start_time_ms or None,
        end_time=job.end_time_ms or None,
        metadata=dict(job.metadata),
        runtime_env=json.loads(job.runtime_env_json or "{}"),
        driver_node_id=job.node_id or None,
        driver_exit_code=job.exit_code if job.HasField("exit_code") else None,
    )


def _driver_info(job: pb.Job) -> DriverInfo:
    return DriverInfo(job.job_id, ip_of(bytes.fromhex(job.node_id)), str(job.driver_pid or ""))
