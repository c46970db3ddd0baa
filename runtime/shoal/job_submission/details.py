"""What is known of a job, in the shapes that Ray's users read."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from enum import Enum
from typing import Any


class _Text(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class JobStatus(_Text):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    STOPPED = "STOPPED"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"

    def is_terminal(self) -> bool:
        return self not in (JobStatus.PENDING, JobStatus.RUNNING)


class JobType(_Text):
    SUBMISSION = "SUBMISSION"
    DRIVER = "DRIVER"


@dataclass
class DriverInfo:
    id: str
    node_ip_address: str = ""
    pid: str = ""


# By other names, since `JobDetails` has a method called `dict`.
Fields = dict[str, Any]
Labels = dict[str, str]


@dataclass
class JobDetails:
    """Times are milliseconds since the Unix epoch."""

    status: JobStatus
    entrypoint: str
    type: JobType = JobType.SUBMISSION
    submission_id: str | None = None
    job_id: str | None = None
    driver_info: DriverInfo | None = None
    message: str | None = None
    error_type: str | None = None
    start_time: int | None = None
    end_time: int | None = None
    metadata: Labels | None = field(default_factory=dict)
    runtime_env: Fields | None = field(default_factory=dict)
    driver_agent_http_address: str | None = None
    driver_node_id: str | None = None
    driver_exit_code: int | None = None

    def model_dump(self) -> Fields:
        return dataclasses.asdict(self)

    dict = model_dump


JobInfo = JobDetails


@dataclass
class JobRequest:
    entrypoint: str
    submission_id: str
    runtime_env: Fields
    metadata: dict[str, str]
    resources: dict[str, float]
    label_selector: dict[str, str]
