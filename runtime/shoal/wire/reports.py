"""What the bodies of questions and reports hold. Loaded only when someone asks."""

import re

from msgspec import Struct

from shoal.model.ids import ObjectId, ProcessId
from shoal.wire.messages.leases import Cause
from shoal.wire.messages.store import StoreStats

# A filter on tasks or references may name this, beside the state API's fields.
SHORT_ID = "short_id"


class Filter(Struct, array_like=True):
    field: str
    wanted: bool  # whether the field must be among the values, or must not
    values: frozenset[str]  # in lower case

    def accepts(self, value: object) -> bool:
        return (str(value).lower() in self.values) is self.wanted

    def ids(self) -> list[bytes]:
        """The values that are hexadecimal."""
        return [bytes.fromhex(each) for each in self.values if re.fullmatch("([0-9a-f]{2})+", each)]


class Selection(Struct):
    filters: list[Filter] = []
    limit: int = 0
    counting: bool = False  # count what matches, in place of listing it


# A task's id, its attempt, and when it started.
Started = tuple[ObjectId, int, float]


class Reference(Struct, array_like=True, gc=False):
    id: ObjectId
    size_bytes: int  # -1 while there is no value here
    task_status: str
    attempt: int  # from 1
    reason: str
    made_by: str


class References(Struct):
    pid: int
    is_driver: bool
    rows: list[Reference] = []  # the largest
    # How many match and their bytes, by what made them, the reason, the status and the attempt.
    totals: list[tuple[str, str, str, int, int, int]] = []


# A reader, the key of the object in its hands (empty once that is freed), and its size.
Pin = tuple[ProcessId, bytes, int]


class WorkerRecord(Struct, array_like=True):
    id: ProcessId
    job_id: ProcessId
    pid: int
    started_at: float
    actor_id: ObjectId | None = None
    ended_at: float = 0.0
    cause: Cause | None = None  # None if it exited by itself, in good order
    detail: str = ""


class EnvironmentRecord(Struct, array_like=True):
    job_id: ProcessId
    runtime_env: str
    workers: int
    took_s: float | None = 0.0  # None while it is being set up
    error: str = ""


class GpuUsage(Struct):
    id: str
    model: str
    percent: float
    memory_used_bytes: int
    memory_bytes: int


class Usage(Struct):
    time: float
    cpus: float
    cpu_percent: float
    memory_used_bytes: int
    memory_bytes: int
    gpus: list[GpuUsage]


class Sample(Struct):
    usage: Usage
    store: StoreStats
    workers: int


class Census(Struct):
    actors: list[tuple[str, str, int]]  # state, class and count
    groups: dict[str, int]
    running_jobs: int
    nodes: int
    ended_tasks: list[tuple[str, str, int]]  # state, name and count


class LogRequest(Struct):
    name: str
    offset: int = 0
    inode: int = 0  # of the file that the offset is in, since logs are rotated
    tail: int = -1  # lines before the end to start from, in place of the offset


class LogText(Struct):
    data: bytes = b""
    offset: int = 0  # to go on from
    inode: int = 0
    at_end: bool = True
    exists: bool = True


class Series(Struct, array_like=True):
    """One application metric with one set of tags, since it was last reported."""

    kind: str  # "counter", "gauge" or "histogram"
    name: str
    description: str
    tags: tuple[tuple[str, str], ...]
    value: float = 0.0  # an increase, the latest value, or the sum of the observations
    boundaries: tuple[float, ...] = ()
    counts: list[int] = []  # one more than there are boundaries
