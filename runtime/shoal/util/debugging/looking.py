"""One look at processes, with what the head and the owners know of those that are silent."""

from __future__ import annotations

import time

from shoal.model import ids
from shoal.util.debugging.targets import Target
from shoal.util.state.cluster import node_rows
from shoal.util.state.source import Source
from shoal.util.state.tasks import task_records
from shoal.wire.messages.head import ALIVE, ActorRow, ListActors
from shoal.wire.messages.inspection import STACKS
from shoal.wire.reports import Filter
from shoal.wire.stacks import LIBRARY, SHOAL, USER, Call, Frame, Look, Process, Thread
from shoal.wire.task_reports import TaskRecord

_PATIENCE_S = 3.5
_MAX_SENT = 10_000


class Scene:
    def __init__(
        self, source: Source, target: Target, internals: bool = False, native: bool = False
    ) -> None:
        look = Look(target.job_ids, internals, native)
        reports = source.survey(STACKS, list[Process], look, target.only, patience_s=_PATIENCE_S)
        self.processes: list[Process] = [each for _, processes in reports for each in processes]
        self.nodes = {row.info.id: row for row in node_rows(source) if row.alive}
        rows: list[ActorRow] = source.ask(ListActors(), list[ActorRow])
        self.actors = {row.spec.id: row for row in rows}
        silent = {each.id: each for each in self.processes if each.is_silent}
        source.passed_over = set(silent)
        for process_id in silent:
            source.gaps.pop(process_id, None)
        if workers := [each for each in silent.values() if not each.is_driver]:
            self._find_calls(source, workers)

    def _find_calls(self, source: Source, workers: list[Process]) -> None:
        filters = [
            Filter("worker_id", True, frozenset(each.id.hex() for each in workers)),
            Filter("state", True, frozenset(["submitted_to_worker"])),
        ]
        sent = task_records(source, filters, _MAX_SENT)
        for process in workers:
            actor = self.actors.get(process.actor_id or b"")
            if actor is not None and actor.state != ALIVE:
                call = Call(actor.spec.id, f"{actor.spec.class_name}.__init__")
                _busiest(process).call = call
            elif records := [each for each in sent if each.worker_id == process.id]:
                _assign(process, records)

    def node_name(self, process_id: bytes) -> str:
        row = self.nodes.get(ids.node_of(process_id))
        return (row and row.info.name) or ids.ip_of(process_id)

    def actor_name(self, actor_id: bytes) -> str:
        row = self.actors.get(actor_id)
        return " ".join(filter(None, [row.spec.class_name, row.spec.name])) if row else "unknown"

    def title(self, process: Process) -> str:
        if process.is_driver:
            return f"Driver of job {ids.job_name(process.job_id)}"
        return f"Actor {self.actor_name(process.actor_id)}" if process.actor_id else "Worker"


def _busiest(process: Process) -> Thread:
    if not process.threads:
        process.threads.append(Thread("MainThread", []))
    return max(process.threads, key=lambda each: (each.name == "MainThread", each.holds_gil))


def _assign(process: Process, records: list[TaskRecord]) -> None:
    """A worker answers each call before it starts the next, so the oldest is the one that runs.

    An actor has several callers, and maybe threads, so there the method's name must match too.
    """
    for thread in process.threads if process.actor_id else ():
        names = [frame.function.rpartition(".")[2] for frame in thread.frames[:3]]
        if record := next((each for each in records if each.spec.target in names), None):
            records.remove(record)
            thread.call = _as_call(record)
    if not process.actor_id:
        _busiest(process).call = _as_call(records[0])


def _as_call(record: TaskRecord) -> Call:
    """Only the worker knows when it started, so the time is that since it was submitted."""
    spec, since_s = record.spec, max(time.time() - record.submitted_at, 0.0)
    demand = None if record.actor_id else spec.demand
    return Call(record.id, spec.name, since_s, demand, spec.concurrency_group)


def line_of(thread: Thread) -> Frame | None:
    """The innermost that is the user's, or failing that a library's."""
    for origin in (USER, LIBRARY):
        if found := [frame for frame in thread.frames if frame.origin == origin]:
            return found[-1]
    others = [frame for frame in thread.frames if frame.origin != SHOAL]
    return others[-1] if thread.holds_gil and others else None


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.2g} ms" if seconds < 0.0995 else f"{1000 * seconds:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
