"""What ran where and when, as a trace for Perfetto or chrome://tracing."""

from __future__ import annotations

import json
import os
import time
import warnings
from typing import Any

from shoal.model import ids
from shoal.util.state.client import StateClient
from shoal.util.state.source import Source
from shoal.util.state.tasks import count_tasks, task_records
from shoal.wire.reports import Filter
from shoal.wire.task_reports import FIELDS, TaskRecord

_MAX_EVENTS = 1_000_000
_ARGUMENTS = (
    "task_id", "attempt_number", "state", "job_id", "actor_id", "func_or_class_name",
    "parent_task_id", "error_type",
)  # fmt: skip


def timeline(filename: str | os.PathLike[str] | None = None) -> list[dict[str, Any]] | None:
    """An event for each attempt that has started and is still remembered.

    With a file name they are written there as JSON, and None is returned.
    """
    source = StateClient.find().source()
    events = trace_of(source, [])
    for text in source.missing():
        warnings.warn(f"The timeline is incomplete. {text}", stacklevel=2)
    if filename is None:
        return events
    with open(filename, "w") as file:
        json.dump(events, file)
    return None


def trace_of(source: Source, filters: list[Filter]) -> list[dict[str, Any]]:
    attempts = count_tasks(source, filters).total()
    remembered = task_records(source, filters, _MAX_EVENTS)
    if (forgotten := attempts - len(remembered)) > 0:
        source.caveats.append(f"{forgotten} attempts are no longer remembered (task_history_size).")
    return _events([each for each in remembered if each.started_at], time.time())


def _events(records: list[TaskRecord], now: float) -> list[dict[str, Any]]:
    events = []
    # Viewers want the spans of a track to nest, so calls that overlap get a track each.
    busy_until: dict[bytes, list[float]] = {}
    for record in sorted(records, key=lambda record: record.started_at):
        started, worker = record.started_at, record.worker_id
        ended = max(record.ended_at or now, started)
        tracks = busy_until.setdefault(worker, [])
        track = next((n for n, until in enumerate(tracks) if until <= started), len(tracks))
        tracks[track : track + 1] = [ended]
        events.append(
            {
                "cat": f"task::{record.spec.name}",
                "name": record.spec.name,
                "pid": ids.ip_of(worker),
                "tid": f"worker:{worker.hex()}" + (f":{track}" if track else ""),
                "ts": started * 1e6,
                "dur": (ended - started) * 1e6,
                "ph": "X",
                "cname": "terrible" if record.error else "generic_work",
                "args": {name: FIELDS[name](record) for name in _ARGUMENTS},
            }
        )
    return events
