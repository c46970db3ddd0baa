"""What the head's key-value store holds for a submitted job.

Each record is written once, and the first writer wins. That is all the coordination there is:

    Submission   by the gateway, before it answers
    Claim        by the supervisor before it starts the entrypoint, so a job runs at most once
    Ending       by the supervisor, or by the gateway if the job never ran or was lost

A stop request is an empty record that the supervisor looks for. Output is kept in pages.
"""

from __future__ import annotations

from typing import ClassVar, TypeVar

import msgspec
from msgspec import Struct

from shoal.model.ids import ObjectId, ProcessId
from shoal.model.settings import KIB
from shoal.wire.messages.head import JobRow, KvGet, KvPut

FORMAT = 1

PENDING = "PENDING"
RUNNING = "RUNNING"
SUCCEEDED = "SUCCEEDED"
FAILED = "FAILED"
STOPPED = "STOPPED"

SUPERVISORS_NAMESPACE = "_shoal_jobs"
STOP_REQUESTS = "shoal/job-stop"
LOG_PAGE_BYTES = 64 * KIB
LOG_PAGES_KEPT = 256


class Record(Struct, frozen=True, kw_only=True):
    space: ClassVar[str]
    format: int = FORMAT


class Submission(Record, frozen=True):
    space = "shoal/job"
    id: str
    entrypoint: str
    runtime_env_json: str
    metadata: dict[str, str]
    resources: dict[str, float]
    label_selector: dict[str, str]
    actor_id: ObjectId  # of its supervisor
    submitted_at: float


class Claim(Record, frozen=True):
    space = "shoal/job-claim"
    worker_id: ProcessId  # empty if a stop came first
    at: float


class Ending(Record, frozen=True):
    space = "shoal/job-end"
    status: str
    message: str
    at: float
    exit_code: int | None = None
    job_id: str = ""
    interrupted: bool = False  # it failed only because its node was drained


R = TypeVar("R", bound=Record)


def write_once(key: bytes, record: Record) -> KvPut:
    return KvPut(record.space, key, msgspec.msgpack.encode(record), overwrite=False)


def read(kind: type[Record], key: bytes) -> KvGet:
    return KvGet(kind.space, key)


def decode(kind: type[R], data: bytes | None) -> R | None:
    if data is None:
        return None
    if (found := msgspec.msgpack.decode(data, type=Record).format) > FORMAT:
        raise ValueError(f"This job was recorded by a newer Shoal, in format {found}.")
    return msgspec.msgpack.decode(data, type=kind)


def driver_of(submission: Submission, rows: list[JobRow]) -> JobRow | None:
    """The first driver that the entrypoint started."""
    # An id can be deleted and used again, so older drivers may carry it too.
    own = (
        row
        for row in rows
        if row.spec.submission_id == submission.id and row.started_at >= submission.submitted_at
    )
    return min(own, key=lambda row: row.started_at, default=None)


def status_of_driver(row: JobRow) -> str:
    return RUNNING if not row.ended_at else FAILED if row.failure else SUCCEEDED


def log_space(actor_id: ObjectId) -> str:
    return f"shoal/job-log/{actor_id.hex()}"


def page_key(number: int) -> bytes:
    return number.to_bytes(8, "big")
