"""Actors, nodes, placement groups and workers, from the head's tables and the agents'."""

from __future__ import annotations

from collections import Counter
from typing import Any

from shoal.model import ids
from shoal.model.resources import to_floats
from shoal.util.state.rows import (
    ActorState,
    NodeState,
    PlacementGroupState,
    WorkerState,
    matching,
    milliseconds,
)
from shoal.util.state.source import Source
from shoal.wire.messages import head as api
from shoal.wire.messages.inspection import TASKS, WORKERS
from shoal.wire.messages.leases import Cause
from shoal.wire.reports import Filter, Selection, WorkerRecord
from shoal.wire.task_reports import TaskReport

_EXIT_TYPES = {
    Cause.CRASH: "SYSTEM_ERROR",
    Cause.NODE_DIED: "SYSTEM_ERROR",
    Cause.OUT_OF_MEMORY: "NODE_OUT_OF_MEMORY",
    Cause.CROWDED_OUT: "NODE_OUT_OF_MEMORY",
    Cause.EXITED: "INTENDED_USER_EXIT",
    Cause.CONSTRUCTOR: "USER_ERROR",
}


def parse_id(text: str) -> bytes:
    """Empty, which is nothing's id, if it is not hexadecimal."""
    try:
        return bytes.fromhex(text)
    except ValueError:
        return b""


def _hex(some_id: bytes | None) -> str | None:
    return some_id.hex() if some_id else None


def list_actors(source: Source) -> list[ActorState]:
    rows: list[api.ActorRow] = source.ask(api.ListActors(), list[api.ActorRow])
    rows.sort(key=lambda row: (row.state == api.DEAD, -row.ended_at, row.created_at))
    return [_actor(row) for row in rows]


def _actor(row: api.ActorRow) -> ActorState:
    spec = row.spec
    death = {"reason": row.cause.name, "error_message": row.detail}
    return ActorState(
        spec.id.hex(),
        spec.class_name,
        row.state,
        ids.job_name(spec.job_id),
        spec.name,
        _hex(row.node_id),
        row.pid,
        spec.namespace,
        serialized_runtime_env=spec.scope.runtime_env or "{}",
        required_resources=to_floats(spec.demand.amounts),
        death_cause={"actor_died_error_context": death} if row.state == api.DEAD else None,
        is_detached=spec.detached,
        placement_group_id=_hex(spec.demand.group_id),
        num_restarts=row.restarts,
        label_selector=dict(spec.demand.selector),
        repr_name=row.label,
        worker_id=_hex(row.worker_id),
        start_time_ms=milliseconds(row.created_at),
        end_time_ms=milliseconds(row.ended_at),
    )


def summarize_actors(source: Source, filters: list[Filter]) -> dict[str, Any]:
    counts = Counter((a.class_name, a.state) for a in matching(list_actors(source), filters))
    counts += _count_forgotten_actors(source, filters)
    summary: dict[str, Any] = {}
    for (name, state), count in sorted(counts.items()):
        entry = summary.setdefault(name, {"class_name": name, "state_counts": {}})
        entry["state_counts"][state] = count
    return {"summary": summary, "total_actors": counts.total(), "summary_by": "class"}


def _count_forgotten_actors(source: Source, filters: list[Filter]) -> Counter[tuple[str, str]]:
    """Of the oldest dead actors, the head has kept only the counts of their constructors."""
    constructors = Filter("type", True, frozenset(["actor_creation_task"]))
    shared = [each for each in filters if each.field in ("job_id", "placement_group_id")]
    selection = Selection([constructors, *shared], counting=True)
    others = [each for each in filters if each not in shared]
    counts: Counter[tuple[str, str]] = Counter()
    for _, report in source.survey(TASKS, TaskReport, selection, only=[]):
        for name, _, _, count in report.counts:
            known = {"class_name": name.removesuffix(".__init__"), "state": api.DEAD}
            if all(each.accepts(known[each.field]) for each in others if each.field in known):
                counts[known["class_name"], api.DEAD] += count
    if counts and any(each.field not in ("class_name", "state") for each in others):
        source.caveats.append("Only the dead actors that are still remembered are counted.")
        counts.clear()
    return counts


def node_rows(source: Source) -> list[api.NodeRow]:
    cluster: api.ClusterState = source.ask(api.GetCluster(), api.ClusterState)
    return cluster.nodes


def list_nodes(source: Source) -> list[NodeState]:
    return [
        NodeState(
            row.info.id.hex(),
            ids.ip_of(row.info.id),
            row.info.is_head,
            "ALIVE" if row.alive else "DEAD",
            row.info.name or ids.ip_of(row.info.id),
            row.death_reason or None,
            to_floats(row.info.total.amounts.items()),
            row.info.labels,
            start_time_ms=milliseconds(row.info.started_at),
            end_time_ms=milliseconds(row.ended_at),
            resources_available=to_floats(row.load.free.amounts.items()) if row.alive else {},
            is_draining=row.alive and row.load.draining,
        )
        for row in sorted(node_rows(source), key=lambda row: not row.alive)
    ]


def list_placement_groups(source: Source) -> list[PlacementGroupState]:
    rows: list[api.GroupRow] = source.ask(api.ListGroups(), list[api.GroupRow])
    rows.sort(key=lambda row: (row.state == api.REMOVED, -row.created_at))
    return [_group(row) for row in rows]


def _group(row: api.GroupRow) -> PlacementGroupState:
    spec = row.spec
    bundles = [
        {
            "bundle_id": {"placement_group_id": spec.id.hex(), "bundle_index": index},
            "unit_resources": to_floats(bundle.amounts),
            "node_id": _hex(row.placed.get(index)),
            "label_selector": dict(bundle.selector),
        }
        for index, bundle in enumerate(spec.bundles)
    ]
    stats = {
        "creation_request_received_ns": int(row.created_at * 1e9),
        "end_to_end_creation_latency_us": max(int((row.placed_at - row.created_at) * 1e6), 0),
        "scheduling_attempt": row.rounds,
    }
    return PlacementGroupState(
        spec.id.hex(), spec.name, ids.job_name(spec.job_id), row.state,
        bundles, spec.detached, stats, spec.strategy,
    )  # fmt: skip


def worker_records(source: Source, only: list[bytes] | None = None) -> list[WorkerRecord]:
    reports = source.survey(WORKERS, list[WorkerRecord], only=only)
    return [record for _, records in reports for record in records]


def list_workers(source: Source) -> list[WorkerState]:
    jobs: list[api.JobRow] = source.ask(api.ListJobs(), list[api.JobRow])
    records = [*map(_driver_record, jobs), *worker_records(source)]
    records.sort(key=lambda record: (record.ended_at > 0, -record.ended_at, record.started_at))
    return [_worker(record) for record in records]


def _driver_record(job: api.JobRow) -> WorkerRecord:
    spec, cause = job.spec, Cause.CRASH if job.failure else Cause.EXITED
    return WorkerRecord(
        spec.id, spec.id, spec.pid, job.started_at, None, job.ended_at, cause, job.failure
    )


def _worker(record: WorkerRecord) -> WorkerState:
    is_driver, exit_type = record.id == record.job_id, None
    if record.ended_at:
        exit_type = _EXIT_TYPES.get(record.cause, "INTENDED_SYSTEM_EXIT")  # type: ignore[arg-type]
    return WorkerState(
        record.id.hex(),
        not record.ended_at,
        "DRIVER" if is_driver else "WORKER",
        exit_type,
        ids.node_of(record.id).hex(),
        ids.ip_of(record.id),
        record.pid,
        exit_detail=record.detail or None,
        start_time_ms=milliseconds(record.started_at),
        end_time_ms=milliseconds(record.ended_at),
        job_id=ids.job_name(record.job_id),
        actor_id=_hex(record.actor_id),
    )
