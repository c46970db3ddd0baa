"""Attempts of tasks as the state API sees them: how they are chosen, counted and packed.

Owners run this over what they hold, and the head over what owners have left with it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from shoal.model import ids
from shoal.model.ids import ObjectId, ProcessId
from shoal.model.settings import MIB
from shoal.model.specs import TaskSpec
from shoal.wire.gathering import Slices
from shoal.wire.reports import Selection

_SLICE = 2000
_ERROR_CHARS = 4 * MIB  # in one report; further errors are cut down to their two ends
_ERROR_END_CHARS = 150

# Ray's names for failures, by how an owner's text for them begins.
_ERROR_TYPES = {
    "ActorDiedError": "ACTOR_DIED",
    "ActorPlacementGroupRemoved": "ACTOR_PLACEMENT_GROUP_REMOVED",
    "ActorUnavailableError": "ACTOR_UNAVAILABLE",
    "ActorUnschedulableError": "ACTOR_UNSCHEDULABLE_ERROR",
    "An argument could not be computed.": "DEPENDENCY_RESOLUTION_FAILED",
    "LocalRayletDiedError": "LOCAL_RAYLET_DIED",
    "NodeDiedError": "NODE_DIED",
    "ObjectFetchTimedOutError": "OBJECT_FETCH_TIMED_OUT",
    "ObjectLostError": "OBJECT_LOST",
    "OutOfDiskError": "OUT_OF_DISK_ERROR",
    "OutOfMemoryError": "OUT_OF_MEMORY",
    "OwnerDiedError": "OWNER_DIED",
    "RuntimeEnvSetupError": "RUNTIME_ENV_SETUP_FAILED",
    "TaskCancelledError": "TASK_CANCELLED",
    "TaskPlacementGroupRemoved": "TASK_PLACEMENT_GROUP_REMOVED",
    "TaskUnschedulableError": "TASK_UNSCHEDULABLE_ERROR",
    "WorkerCrashedError": "WORKER_DIED",
}


class TaskRecord(Struct, gc=False):
    job_id: ProcessId
    state: str
    # From here on, as in an owner's history.
    id: ObjectId
    spec: TaskSpec
    attempt: int
    parent: ObjectId | None
    actor_id: ObjectId | None
    worker_id: bytes
    submitted_at: float
    started_at: float
    ended_at: float
    error: str
    number: int = 1  # when only counting, one record may stand for many of its kind


_Packed = tuple[
    str, ObjectId, int, int, ObjectId | None, ObjectId | None, bytes, float, float, float, str
]


class TaskReport(Struct):
    """Of one owner. Each spec is written once."""

    job_id: ProcessId = b""
    specs: list[TaskSpec] = []
    rows: list[_Packed] = []
    counts: list[tuple[str, str, str, int]] = []  # by name, type and state

    def records(self) -> Iterator[TaskRecord]:
        for row in self.rows:
            yield TaskRecord(self.job_id, row[0], row[1], self.specs[row[2]], *row[3:])


def _hex(some_id: bytes | None) -> str | None:
    return some_id.hex() if some_id else None


def _type(record: TaskRecord) -> str:
    if record.actor_id is None:
        return "NORMAL_TASK"
    return "ACTOR_CREATION_TASK" if record.id == record.actor_id else "ACTOR_TASK"


def _function(record: TaskRecord) -> str:
    return record.spec.target if record.spec.code_id else record.spec.name


def _error_type(record: TaskRecord) -> str | None:
    if not record.error:
        return None
    return _ERROR_TYPES.get(record.error.partition(":")[0], "TASK_EXECUTION_EXCEPTION")


FIELDS: dict[str, Callable[[TaskRecord], Any]] = {
    "task_id": lambda record: record.id.hex(),
    "attempt_number": lambda record: record.attempt,
    "name": lambda record: record.spec.name,
    "state": lambda record: record.state,
    "job_id": lambda record: ids.job_name(record.job_id),
    "actor_id": lambda record: _hex(record.actor_id),
    "type": _type,
    "func_or_class_name": _function,
    "parent_task_id": lambda record: _hex(record.parent),
    "node_id": lambda record: _hex(ids.node_of(record.worker_id)),
    "worker_id": lambda record: (
        None if ids.is_node_id(record.worker_id) else _hex(record.worker_id)
    ),
    "error_type": _error_type,
    "language": lambda _: "PYTHON",
    "placement_group_id": lambda record: _hex(record.spec.demand.group_id),
}


# These depend on nothing but a task's function, options and state.
KIND_FIELDS = frozenset(
    ["name", "state", "job_id", "type", "func_or_class_name", "language", "placement_group_id"]
)


def select(records: Iterable[TaskRecord | None], selection: Selection) -> Slices[TaskReport]:
    """None asks for a pause. It stops at one more than the limit, to show that there are more."""
    tests = [(FIELDS[each.field], each.accepts) for each in selection.filters]
    chosen: list[TaskRecord] = []
    counts: Counter[tuple[str, str, str]] = Counter()
    for seen, record in enumerate(records, 1):
        if (record is None or not seen % _SLICE) and (yield):
            break
        if record is None:
            continue
        for read, accepts in tests:
            if not accepts(read(record)):
                break
        else:
            if selection.counting:
                counts[record.spec.name, _type(record), record.state] += record.number
                continue
            chosen.append(record)
            if len(chosen) > selection.limit:
                break
    report = pack(chosen)
    report.counts = [(*key, count) for key, count in counts.items()]
    return report


def pack(records: list[TaskRecord]) -> TaskReport:
    numbers: dict[TaskSpec, int] = {}
    rows: list[_Packed] = []
    error_chars = 0
    for each in records:
        if (error := each.error) and (error_chars := error_chars + len(error)) > _ERROR_CHARS:
            if len(error) > 2 * _ERROR_END_CHARS:
                error = f"{error[:_ERROR_END_CHARS]}\n...\n{error[-_ERROR_END_CHARS:]}"
        rows.append(
            (each.state, each.id, numbers.setdefault(each.spec, len(numbers)), each.attempt,
             each.parent, each.actor_id, each.worker_id, each.submitted_at, each.started_at,
             each.ended_at, error)
        )  # fmt: skip
    return TaskReport(records[0].job_id if records else b"", list(numbers), rows)


decode_report = msgspec.msgpack.Decoder(TaskReport).decode
