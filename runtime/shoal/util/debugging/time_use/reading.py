"""Getting a job's records, from a cluster or from whatever stands in for one."""

from __future__ import annotations

import time

from shoal.model import ids
from shoal.util.debugging.time_use.report import JobTime
from shoal.util.state.cluster import node_rows
from shoal.util.state.exception import InvalidQuery
from shoal.util.state.names import drivers_of, resolve
from shoal.util.state.source import Source
from shoal.util.state.tasks import count_tasks, task_records
from shoal.wire.messages.head import JobRow, ListJobs
from shoal.wire.reports import Filter

_MOST_ATTEMPTS = 1_000_000


def read_job_time(source: Source, job: str | None) -> JobTime:
    """With no `job`: the newest that has tasks."""
    name, drivers = _named(source, job) if job else _newest(source)
    filters = _of(drivers)
    attempts = count_tasks(source, filters).total()
    records = task_records(source, filters, _MOST_ATTEMPTS)
    begin = min(row.started_at for row in drivers)
    end = max(row.ended_at or time.time() for row in drivers)
    if (forgotten := attempts - len(records)) > 0:
        why = "missing" if source.gaps else "no longer remembered (task_history_size)"
        source.caveats.append(
            f"{forgotten:,} of its {attempts:,} attempts are {why}. On the critical path their "
            "time is that of whoever waited for them."
        )
    names = {row.info.id: row.info.name for row in node_rows(source)}
    return JobTime(name, records, begin, end, names)


def _of(drivers: list[JobRow]) -> list[Filter]:
    return [Filter("job_id", True, frozenset(ids.job_name(row.spec.id) for row in drivers))]


def _named(source: Source, text: str) -> tuple[str, list[JobRow]]:
    job = resolve(source, text, "jobs")
    if not (drivers := drivers_of(source, job)):
        raise InvalidQuery(f"Job {job.id!r} has no driver on record, and so no tasks.")
    return job.id, drivers


def _newest(source: Source) -> tuple[str, list[JobRow]]:
    rows: list[JobRow] = source.ask(ListJobs(), list[JobRow])
    is_call = Filter("type", False, frozenset(["actor_creation_task"]))
    newest = sorted(rows, key=lambda row: -row.started_at)
    # A supervisor's job has only a constructor, and that of a command like this one has nothing.
    for row in newest[:20]:
        if count_tasks(source, [*_of([row]), is_call]).total():
            return _named(source, row.spec.submission_id or ids.job_name(row.spec.id))
    raise InvalidQuery("No recent job has submitted a task. `shoal list jobs` shows the jobs.")
