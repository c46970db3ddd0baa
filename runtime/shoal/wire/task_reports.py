"""Attempts of tasks as the state API sees them: how they are chosen, counted and packed.

Owners run this over what they hold, and the head over what owners have told it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shoal.model import ids, short_ids
from shoal.model.delays import Delays
from shoal.model.ids import ObjectId, ProcessId
from shoal.model.resources import Demand
from shoal.model.settings import MIB
from shoal.model.specs import TaskSpec
from shoal.wire.gathering import Slices
from shoal.wire.messages.head import DEAD, DEPENDENCIES_UNREADY, ActorRow
from shoal.wire.messages.leases import Cause
from shoal.wire.reports import SHORT_ID
from shoal.wire.task_search import TaskSelection, keep_first, matcher
from shoal.wire.task_totals import Kind, is_by_kind

_SLICE = 2000
_ERROR_CHARS = 4 * MIB  # in one report; further errors are cut down to their two ends
_ERROR_END_CHARS = 150
_ABANDONED = "OwnerDiedError: the process that submitted it ended before it had finished."
_INHERITED = "DEPENDENCY_RESOLUTION_FAILED"

TYPES = ("NORMAL_TASK", "ACTOR_TASK", "ACTOR_CREATION_TASK")
STATES = (
    "PENDING_ARGS_AVAIL", "PENDING_NODE_ASSIGNMENT", "SUBMITTED_TO_WORKER", "RUNNING", "FINISHED",
    "FAILED",
)  # fmt: skip

# Ray's names for failures, by how an owner's text for them begins.
_ERROR_TYPES = {
    "ActorDiedError": "ACTOR_DIED",
    "ActorPlacementGroupRemoved": "ACTOR_PLACEMENT_GROUP_REMOVED",
    "ActorUnavailableError": "ACTOR_UNAVAILABLE",
    "ActorUnschedulableError": "ACTOR_UNSCHEDULABLE_ERROR",
    "An argument could not be computed": _INHERITED,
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
_RAISED = "TASK_EXECUTION_EXCEPTION"
ERROR_TYPES = (_RAISED, *_ERROR_TYPES.values())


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
    delays: Delays | None = None
    number: int = 1  # when only counting, one record may stand for many of its kind


_Packed = tuple[
    str, ObjectId, int, int, ObjectId | None, ObjectId | None, bytes, float, float, float, str,
    Delays | None,
]  # fmt: skip


class TaskReport(Struct):
    """Of one owner. Each spec is written once."""

    job_id: ProcessId = b""
    specs: list[TaskSpec] = []
    rows: list[_Packed] = []
    counts: list[tuple[str, str, str, int]] = []  # by name, type and state
    partial: bool = False  # attempts that have no row any more might have matched too
    totals: list[tuple[Kind, int]] = []  # in a summary for the head
    unplaced: list[tuple[str, Demand, int]] = []  # of the counted, those that wait for a worker

    def records(self) -> Iterator[TaskRecord]:
        for row in self.rows:
            yield TaskRecord(self.job_id, row[0], row[1], self.specs[row[2]], *row[3:])


def _hex(some_id: bytes | None) -> str | None:
    return some_id.hex() if some_id else None


def _type(record: TaskRecord) -> str:
    if record.actor_id is None:
        return "NORMAL_TASK"
    return "ACTOR_CREATION_TASK" if record.id == record.actor_id else "ACTOR_TASK"


def _function(spec: TaskSpec) -> str:
    return spec.target if spec.code_id else spec.name


def origin_of(error: str) -> str | None:
    """For a task that failed through an argument, the id of the one that failed first."""
    return error.rpartition(" ")[2].removesuffix(".") if error_type(error) == _INHERITED else None


def error_type(error: str) -> str | None:
    return _ERROR_TYPES.get(error.partition(":")[0], _RAISED) if error else None


FIELDS: dict[str, Callable[[TaskRecord], Any]] = {
    "task_id": lambda record: record.id.hex(),
    "attempt_number": lambda record: record.attempt,
    "name": lambda record: record.spec.name,
    "state": lambda record: record.state,
    "job_id": lambda record: ids.job_name(record.job_id),
    "actor_id": lambda record: _hex(record.actor_id),
    "type": _type,
    "func_or_class_name": lambda record: _function(record.spec),
    "parent_task_id": lambda record: _hex(record.parent),
    "node_id": lambda record: _hex(ids.node_of(record.worker_id)),
    "worker_id": lambda record: (
        None if ids.is_node_id(record.worker_id) else _hex(record.worker_id)
    ),
    "error_type": lambda record: error_type(record.error),
    "language": lambda _: "PYTHON",
    "placement_group_id": lambda record: _hex(record.spec.demand.group_id),
}
FILTERED = FIELDS | {SHORT_ID: lambda record: short_ids.of_object(record.id)}


def kind_of(job_id: ProcessId, spec: TaskSpec, state: str, error: str | None = None) -> Kind:
    """Of a call to a function or a method. `error` is the error's type."""
    task_type = "NORMAL_TASK" if spec.code_id else "ACTOR_TASK"
    group_id = _hex(spec.demand.group_id)
    return Kind(ids.job_name(job_id), spec.name, _function(spec), task_type, group_id, state, error)


def kind_of_record(record: TaskRecord) -> Kind:
    return Kind(*(FIELDS[name](record) for name in Kind.__struct_fields__))


def abandoned(record: TaskRecord, now: float) -> TaskRecord:
    """An unfinished task, once its owner has ended."""
    return replace(record, state="FAILED", ended_at=now, error=_ABANDONED)


def abandoned_kind(kind: Kind) -> Kind:
    if kind.state in ("FINISHED", "FAILED"):
        return kind
    return replace(kind, state="FAILED", error_type=error_type(_ABANDONED))


def constructor_record(row: ActorRow) -> TaskRecord:
    """An actor's constructor counts as a task, which has the actor's id."""
    actor, ended_at, error = row.spec, 0.0, ""
    if row.was_alive:
        state, ended_at = "FINISHED", row.created_at
    elif row.state == DEAD:
        state, ended_at = "FAILED", row.ended_at
        error = row.detail if row.cause == Cause.CONSTRUCTOR else f"ActorDiedError: {row.detail}"
    elif row.state == DEPENDENCIES_UNREADY:
        state = "PENDING_ARGS_AVAIL"
    else:
        state = "RUNNING" if row.node_id else "PENDING_NODE_ASSIGNMENT"
    spec = TaskSpec(f"{actor.class_name}.__init__", "__init__", b"", actor.demand, actor.scope)
    place = row.worker_id or row.node_id or b""
    return TaskRecord(
        actor.job_id, state, actor.id, spec, 0, None, actor.id, place,
        row.created_at, 0.0, ended_at, error,
    )  # fmt: skip


def select_counts(
    totals: Iterable[tuple[Kind, int]], selection: TaskSelection, remembered: int
) -> Slices[TaskReport]:
    """If a filter is not one by kind, it is the `remembered` rows that have to be counted."""
    counts: Counter[tuple[str, str, str]] = Counter()
    in_all = 0
    for seen, (kind, count) in enumerate(totals, 1):
        if not seen % _SLICE and (yield):
            break
        in_all += count
        if kind.passes(selection.filters):
            counts[kind.name, kind.type, kind.state] += count
    if is_by_kind(selection.filters):
        return TaskReport(counts=[(*key, count) for key, count in counts.items()])
    return TaskReport(partial=bool(counts) and in_all > remembered)


def select(records: Iterable[TaskRecord | None], selection: TaskSelection) -> Slices[TaskReport]:
    """Of one job's records. None asks for a pause."""
    if not selection.counting:
        return pack((yield from choose(records, selection)))
    counts: Counter[tuple[str, str, str]] = Counter()
    unplaced: Counter[tuple[str, Demand]] = Counter()

    def count(record: TaskRecord) -> None:
        spec = record.spec
        counts[spec.name, _type(record), record.state] += record.number
        if record.state == "PENDING_NODE_ASSIGNMENT" and spec.code_id:
            unplaced[spec.name, spec.demand] += record.number

    yield from _each_match(records, selection, count)
    return TaskReport(
        counts=[(*key, number) for key, number in counts.items()],
        unplaced=[(*key, number) for key, number in unplaced.items()],
    )


def choose(
    records: Iterable[TaskRecord | None], selection: TaskSelection
) -> Slices[list[TaskRecord]]:
    """Up to one more than the limit, to show that there are more."""
    chosen: list[TaskRecord] = []
    search, most = selection.search, selection.limit + 1

    def take(record: TaskRecord) -> bool:
        chosen.append(record)
        if not search.order:
            return len(chosen) >= most
        if len(chosen) > 4 * most:
            keep_first(chosen, search, most)
        return False

    yield from _each_match(records, selection, take)
    if search.order:
        keep_first(chosen, search, most)
    return chosen


def _each_match(
    records: Iterable[TaskRecord | None],
    selection: TaskSelection,
    take: Callable[[TaskRecord], bool | None],
) -> Slices[None]:
    """Until `take` says that it has enough."""
    tests = [(FILTERED[each.field], each.accepts) for each in selection.filters]
    matches = matcher(selection.search) if selection.search.words else None
    for seen, record in enumerate(records, 1):
        if (record is None or not seen % _SLICE) and (yield):
            break
        if record is None:
            continue
        for read, accepts in tests:
            if not accepts(read(record)):
                break
        else:
            if (matches is None or matches(record)) and take(record):
                break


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
             each.ended_at, error, each.delays)
        )  # fmt: skip
    return TaskReport(records[0].job_id if records else b"", list(numbers), rows)


decode_report = msgspec.msgpack.Decoder(TaskReport).decode
