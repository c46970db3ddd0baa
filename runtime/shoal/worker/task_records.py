"""An owner's tasks and attempts in the forms that others read. Loaded at the first report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter
from typing import Final

from shoal.model.ids import ObjectId, ProcessId
from shoal.model.specs import TaskSpec
from shoal.wire.frames import encode
from shoal.wire.messages.inspection import Batch
from shoal.wire.task_reports import TaskRecord, error_type, kind_of, pack
from shoal.wire.task_totals import Kind, Totals
from shoal.worker.ownership.history import ended_at
from shoal.worker.ownership.records import FAILED, FINISHED, Attempt, Task

_BATCH_ROWS = 500
_ERROR: Final = 9  # its place in an attempt

spec_and_state = attrgetter("callee.spec", "state")


def unfinished_record(job_id: ProcessId, task: Task) -> TaskRecord:
    spec, link = task.callee.spec, task.line.link if task.line else None
    actor_id = None if spec.code_id else task.route.id  # type: ignore[attr-defined]
    return TaskRecord(
        job_id, task.state, task.id, spec, task.attempt, task.parent, actor_id,
        link.peer if link else b"", task.submitted_at, 0.0, 0.0, "", task.delays,
    )  # fmt: skip


def ended_records(job_id: ProcessId, attempts: Iterable[Attempt]) -> Iterator[TaskRecord]:
    return (TaskRecord(job_id, FAILED if each[_ERROR] else FINISHED, *each) for each in attempts)


def count_successes(job_id: ProcessId, specs: list[TaskSpec]) -> Iterator[tuple[Kind, int]]:
    """There may be 100,000 a second, so no Python runs for each."""
    for spec, count in Counter(specs).items():
        yield kind_of(job_id, spec, FINISHED), count


def count_failures(job_id: ProcessId, attempts: list[Attempt]) -> Iterator[tuple[Kind, int]]:
    for (spec, error), count in Counter(
        (each[1], error_type(each[_ERROR])) for each in attempts
    ).items():
        yield kind_of(job_id, spec, FAILED, error), count


def batches(job_id: ProcessId, attempts: list[Attempt]) -> list[Batch]:
    """Both they and the attempts are oldest first. Within one, the newest is first."""
    parts = [
        attempts[start : start + _BATCH_ROWS] for start in range(0, len(attempts), _BATCH_ROWS)
    ]
    return [
        Batch(len(part), ended_at(part[-1]), encode(pack(list(ended_records(job_id, part[::-1])))))
        for part in parts
    ]


def summarize(
    job_id: ProcessId, ended: Totals, pending: dict[ObjectId, Task], most_rows: int
) -> bytes:
    """The counts of everything, and the oldest of the unfinished tasks."""
    oldest = (unfinished_record(job_id, task) for task in islice(pending.values(), most_rows))
    report = pack([record for record in oldest if record.spec.record])
    report.totals = ended.items() + [
        (kind_of(job_id, spec, state), count)
        for (spec, state), count in Counter(map(spec_and_state, pending.values())).items()
        if spec.record
    ]
    return encode(report)
