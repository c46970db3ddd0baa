"""Tasks. Owners know of every attempt, and only workers know which of them have started."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec.msgpack import encode

from shoal.model import ids
from shoal.model.resources import Demand, to_floats
from shoal.util.state.cluster import worker_records
from shoal.util.state.rows import TaskState
from shoal.util.state.source import Source
from shoal.wire.messages.head import ActorRow, ListActors
from shoal.wire.messages.inspection import RUNNING, TASKS
from shoal.wire.reports import Filter, Started
from shoal.wire.task_reports import FIELDS, FILTERED, TaskRecord, TaskReport, constructor_record
from shoal.wire.task_search import Search, TaskSelection, keep_first, matcher

_PARTIAL = (
    "Only the attempts that are still remembered are counted, since totals are not kept by node, "
    "worker, actor, parent or attempt."
)


def task_records(
    source: Source, filters: list[Filter], limit: int, search: Search | None = None
) -> list[TaskRecord]:
    """Unfinished ones first, and then the newest. More than `limit` means that there are more."""
    search = search or Search()
    filters = [_by_worker_id(source, each) for each in filters]
    found: dict[tuple[bytes, int], TaskRecord] = {}
    for report in _reports(source, TaskSelection(filters, limit, search=search)):
        for record in report.records():
            found[record.id, record.attempt] = record
    records = [*found.values(), *filter(matcher(search), _constructors(source, filters))]
    records.sort(key=lambda r: (r.ended_at > 0, -r.ended_at, r.submitted_at))
    if search.order:
        keep_first(records, search, limit + 1)
    return records


def list_tasks(
    source: Source, filters: list[Filter], limit: int, search: Search | None = None
) -> list[TaskState]:
    records = task_records(source, filters, limit, search)[: limit + 1]
    workers = list({record.worker_id for record in records if record.worker_id})
    pids = {worker.id: worker.pid for worker in worker_records(source, workers)} if workers else {}
    return [_row(record, pids.get(record.worker_id)) for record in records]


def count_tasks(source: Source, filters: list[Filter]) -> Counter[tuple[str, str, str]]:
    """By name, type and state."""
    filters = [_by_worker_id(source, each) for each in filters]
    counts = Counter(
        (r.spec.name, FIELDS["type"](r), r.state) for r in _constructors(source, filters)
    )
    reports = _reports(source, TaskSelection(filters, counting=True))
    if any(report.partial for report in reports):
        source.caveats.append(_PARTIAL)
    for report in reports:
        for name, kind, state, count in report.counts:
            counts[name, kind, state] += count
    return counts


def count_unplaced(source: Source) -> Counter[tuple[str, Demand]]:
    """The tasks that wait for a worker, of the owners that answer."""
    waiting = Filter("state", True, frozenset(["pending_node_assignment"]))
    counts: Counter[tuple[str, Demand]] = Counter()
    for report in _reports(source, TaskSelection([waiting], counting=True)):
        for name, demand, count in report.unplaced:
            counts[name, demand] += count
    return counts


def summarize_tasks(source: Source, filters: list[Filter]) -> dict[str, Any]:
    summary: dict[str, Any] = {}
    totals: Counter[str] = Counter()
    for (name, kind, state), count in sorted(count_tasks(source, filters).items()):
        blank = {"func_or_class_name": name, "type": kind, "state_counts": {}}
        states = summary.setdefault(name, blank)["state_counts"]
        states[state] = states.get(state, 0) + count
        totals[kind] += count
    return {
        "summary": summary,
        "total_tasks": totals["NORMAL_TASK"],
        "total_actor_tasks": totals["ACTOR_TASK"],
        "total_actor_scheduled": totals["ACTOR_CREATION_TASK"],
        "summary_by": "func_name",
    }


def _reports(source: Source, selection: TaskSelection) -> list[TaskReport]:
    if (only := _owners(selection.filters)) == []:
        return []
    by_owner: dict[bytes, list[Started]] = {}
    if _needs_workers(selection.filters):
        for _, running in source.survey(RUNNING, list[Started]):
            for started in running:
                by_owner.setdefault(ids.owner_of(started[0]), []).append(started)
    hints = {owner: encode(started) for owner, started in by_owner.items()}
    return [report for _, report in source.survey(TASKS, TaskReport, selection, only, hints)]


def _needs_workers(filters: list[Filter]) -> bool:
    states = [each for each in filters if each.field == "state"]
    return any(
        all(each.accepts(state) for each in states) for state in ("RUNNING", "SUBMITTED_TO_WORKER")
    )


def _owners(filters: list[Filter]) -> list[bytes] | None:
    """A task's id names its owner, so no one else need be asked."""
    for each in filters:
        if each.field == "task_id" and each.wanted:
            owners = map(ids.owner_of, each.ids())
            return [owner for owner in owners if ids.is_node_id(ids.node_of(owner))]
    return None


def _by_worker_id(source: Source, by: Filter) -> Filter:
    """Owners know workers by id, and not by pid."""
    if by.field != "worker_pid":
        return by
    named = [each.id.hex() for each in worker_records(source) if str(each.pid) in by.values]
    return Filter("worker_id", by.wanted, frozenset(named) | (by.values & {"none"}))


def _constructors(source: Source, filters: list[Filter]) -> Iterator[TaskRecord]:
    if not all(each.accepts("ACTOR_CREATION_TASK") for each in filters if each.field == "type"):
        return
    for row in source.ask(ListActors(), list[ActorRow]):
        record = constructor_record(row)
        if all(each.accepts(FILTERED[each.field](record)) for each in filters):
            yield record


def _row(record: TaskRecord, pid: int | None) -> TaskState:
    spec = record.spec
    # The head does not keep the time at which a constructor returned.
    ended_at = 0.0 if record.id == record.actor_id and not record.error else record.ended_at
    moments = [
        ("PENDING_ARGS_AVAIL", record.submitted_at),
        ("RUNNING", record.started_at),
        (record.state, ended_at),
    ]
    created, started, ended = (round(when * 1000, 3) or None for _, when in moments)
    return TaskState(
        **{name: read(record) for name, read in FIELDS.items()},
        worker_pid=pid,
        required_resources=to_floats(spec.demand.amounts),
        runtime_env_info={"serialized_runtime_env": spec.scope.runtime_env or "{}"},
        events=[{"state": state, "created_ms": when * 1000} for state, when in moments if when],
        creation_time_ms=created,
        start_time_ms=started,
        end_time_ms=ended,
        error_message=record.error or None,
        label_selector=dict(spec.demand.selector),
    )
