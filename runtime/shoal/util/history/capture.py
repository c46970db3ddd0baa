"""Reading all that a cluster knows of one job, through the questions that the state API asks."""

from __future__ import annotations

import hashlib
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from typing import IO, TypeVar

from msgspec.structs import replace

from shoal.model import ids
from shoal.model.events import Event
from shoal.model.version import VERSION
from shoal.util.history import archive, places
from shoal.util.history.archive import Manifest, Records, Writer
from shoal.util.history.hiding import blanks_for, hidden_actor, hidden_environment, hidden_task
from shoal.util.history.log_capture import capture_logs
from shoal.util.state.cluster import node_rows, worker_records
from shoal.util.state.names import Named, drivers_of, resolve, submission_of
from shoal.util.state.source import Source
from shoal.util.state.tasks import count_tasks, task_records
from shoal.wire import job_records
from shoal.wire.job_records import Claim, Ending
from shoal.wire.messages import head as api
from shoal.wire.messages.events import ListEvents
from shoal.wire.reports import Filter
from shoal.wire.task_reports import FIELDS, TaskRecord
from shoal.wire.task_totals import Kind

R = TypeVar("R", bound=job_records.Record)

_MOST_TASKS = 200_000
_DRIVERS_END_S = 5.0
_EVENTS_AFTER_S = 60.0  # a node's death may be noticed after the job that it ended
_PAUSES_S = 1.0, 3.0  # between tries at the store


def save_history(
    source: Source, job: str, place: str, secrets: Iterable[str] = (), logs_s: float = 120
) -> tuple[str, Manifest]:
    """Returns its path. Saving a job again replaces its history."""
    with tempfile.NamedTemporaryFile(prefix="shoal-history-") as file:
        manifest, name = _write(source, _find(source, job), file, secrets, logs_s)
        file.flush()
        for pause_s in _PAUSES_S if "://" in place else ():
            try:
                return places.put(file.name, place, name), manifest
            except OSError:
                time.sleep(pause_s)
        return places.put(file.name, place, name), manifest


def _find(source: Source, text: str) -> Named:
    """A driver that a submitted job started stands for that job."""
    named = resolve(source, text, "jobs")
    for row in drivers_of(source, named):
        submission = submission_of(source, row.spec.submission_id)
        if submission is not None and job_records.driver_of(submission, [row]):
            return named._replace(id=submission.id)
    return named


def _write(
    source: Source, job: Named, file: IO[bytes], secrets: Iterable[str], logs_s: float
) -> tuple[Manifest, str]:
    deadline = time.monotonic() + logs_s
    records, tasks = _read_job(source, job)
    blanks = _hide(records, tasks)
    manifest = Manifest(
        shoal_version=VERSION,
        cluster_id=source.ask(api.GetIdentity(), api.Identity).cluster_id,
        job=job.id,
        status=_status(records),
        started_at=_span(records)[0],
        saved_at=time.time(),
        missing=source.missing(),
    )
    with Writer(file, secrets, blanks) as writer:
        writer.add_records(archive.RECORDS, records)
        writer.add_records(archive.TASKS, tasks)
        capture_logs(source, records, tasks, writer, manifest, deadline)
        writer.finish(manifest)
    return manifest, _file_name(manifest)


def _hide(records: Records, tasks: list[TaskRecord]) -> dict[bytes, bytes]:
    """In place. Returns what is to be blanked wherever else it is quoted."""
    environments = {each.spec.scope.runtime_env for each in tasks}
    environments |= {row.spec.scope.runtime_env for row in records.actors}
    tasks[:] = [replace(each, spec=hidden_task(each.spec)) for each in tasks]
    records.actors = [replace(row, spec=hidden_actor(row.spec)) for row in records.actors]
    if (submission := records.submission) is not None:
        environments.add(submission.runtime_env_json)
        hidden = hidden_environment(submission.runtime_env_json)
        records.submission = replace(submission, runtime_env_json=hidden)
    return {secret: blank for each in environments for secret, blank in blanks_for(each).items()}


def _file_name(manifest: Manifest) -> str:
    """Many clusters may share a place, and use one submission id again and again."""
    readable = re.sub(r"[^A-Za-z0-9_.-]", "_", manifest.job).lstrip(".-")[:100] or "job"
    when = time.strftime("%Y%m%d-%H%M%S", time.gmtime(manifest.started_at))
    identity = repr((manifest.cluster_id, manifest.job, manifest.started_at))
    return f"{readable}-{when}-{hashlib.sha256(identity.encode()).hexdigest()[:6]}{archive.SUFFIX}"


def _read_job(source: Source, job: Named) -> tuple[Records, list[TaskRecord]]:
    claim = ending = wait = supervisor = None
    if (submission := submission_of(source, job.id)) is not None:
        key = submission.actor_id
        ending, claim = _read(source, Ending, key), _read(source, Claim, key)
        if ending is None:
            supervisor, wait = key, source.ask(api.ExplainWait(key), str | None)
    drivers = _drivers(source, job, ending is not None)
    own = {row.spec.id for row in drivers}
    tasks, forgotten = _tasks(source, drivers)
    actors: list[api.ActorRow] = source.ask(api.ListActors(), list[api.ActorRow])
    groups: list[api.GroupRow] = source.ask(api.ListGroups(), list[api.GroupRow])
    records = Records(
        nodes=[replace(row, activity=type(row.activity)()) for row in node_rows(source)],
        drivers=drivers,
        actors=[row for row in actors if row.spec.job_id in own or row.spec.id == supervisor],
        groups=[row for row in groups if row.spec.job_id in own],
        workers=[each for each in worker_records(source) if each.job_id in own],
        events=[],
        forgotten=forgotten,
        submission=submission,
        claim=claim,
        ending=ending,
        wait=wait,
    )
    began, ended = _span(records)
    records.events = [
        event
        for event in source.ask(ListEvents(), list[Event])
        if event.job_id in own
        or (event.job_id is None and began <= event.time <= ended + _EVENTS_AFTER_S)
    ]
    return records, tasks


def _read(source: Source, kind: type[R], key: bytes) -> R | None:
    return job_records.decode(kind, source.ask(job_records.read(kind, key), bytes | None))


def _drivers(source: Source, job: Named, has_ended: bool) -> list[api.JobRow]:
    """The head may hear of an entrypoint's end just before that of its driver."""
    deadline = time.monotonic() + _DRIVERS_END_S * has_ended
    while True:
        rows = drivers_of(source, job)
        if all(row.ended_at for row in rows) or time.monotonic() >= deadline:
            return rows
        time.sleep(0.05)


def _tasks(
    source: Source, drivers: list[api.JobRow]
) -> tuple[list[TaskRecord], list[tuple[Kind, int]]]:
    tasks: list[TaskRecord] = []
    forgotten = []
    for name in (ids.job_name(row.spec.id) for row in drivers):
        of_job = Filter("job_id", True, frozenset([name]))
        counts = count_tasks(source, [of_job])
        found: dict[tuple[bytes, int], TaskRecord] = {}
        for failed in (True, False):  # apart, so that no number of successes displaces a failure
            by_state = Filter("state", failed, frozenset(["failed"]))
            room = max(_MOST_TASKS - len(tasks) - len(found), 0)
            for each in task_records(source, [of_job, by_state], room)[:room]:
                found.setdefault((each.id, each.attempt), each)
        counts -= Counter((r.spec.name, FIELDS["type"](r), r.state) for r in found.values())
        forgotten += [
            (Kind(name, task, task, kind, None, state), count)
            for (task, kind, state), count in counts.items()
        ]
        # A constructor's row is made from its actor's.
        tasks += (r for r in found.values() if r.id != r.actor_id)
    if total := sum(count for _, count in forgotten):
        source.caveats.append(f"{total} attempts are only counted (task_history_size).")
    tasks.sort(key=lambda r: (r.ended_at > 0, -r.ended_at, r.submitted_at))
    return tasks, forgotten


def _status(records: Records) -> str:
    if records.submission is None:
        return job_records.status_of_driver(records.drivers[0])
    if records.ending is not None:
        return records.ending.status
    return job_records.RUNNING if records.claim else job_records.PENDING


def _span(records: Records) -> tuple[float, float]:
    if records.submission is not None:
        return records.submission.submitted_at, records.ending.at if records.ending else time.time()
    return records.drivers[0].started_at, records.drivers[0].ended_at or time.time()
