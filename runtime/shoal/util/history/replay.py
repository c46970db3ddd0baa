"""Answering from a history as its cluster's head would have.

So the state API, and every command and page that is built on it, reads a history unchanged.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, TypeVar

from msgspec.msgpack import decode, encode

from shoal.model import ids
from shoal.model.settings import Settings
from shoal.model.specs import ActorSpec
from shoal.util.history.archive import OUTPUT, Archive, log_member
from shoal.wire import job_records
from shoal.wire.gathering import Slices
from shoal.wire.host import HEAD_ID
from shoal.wire.kept_logs import read_kept
from shoal.wire.messages import head as api
from shoal.wire.messages import inspection
from shoal.wire.messages.events import ListEvents
from shoal.wire.messages.inspection import Findings, Question, Survey
from shoal.wire.messages.sessions import ListSessions
from shoal.wire.reports import LogRequest
from shoal.wire.task_reports import TaskRecord, TaskReport, select, select_counts
from shoal.wire.task_search import TaskSelection

T = TypeVar("T")

_NOT_LIVE = "This is a job's history, and that needs a running cluster."
_NEED_PROCESSES = (
    inspection.STACKS, inspection.PROFILE, inspection.DEBUGGER, inspection.HOLDINGS,
    inspection.REFERENCES, inspection.STORES,
)  # fmt: skip


class Replay:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._records = archive.records

    def ask(self, request: api.Request, _kind: Any = Any) -> Any:
        records = self._records
        match request:
            case Survey(question=question):
                return Findings([(who, encode(each)) for who, each in self._survey(question)])
            case api.GetIdentity():
                return api.Identity(self._archive.manifest.cluster_id, Settings())
            case api.GetCluster():
                return api.ClusterState(list(records.nodes), [], [], [])
            case api.ListJobs():
                return list(records.drivers)
            case api.ListActors(id=wanted, named_only=named_only):
                rows = (row for row in records.actors if wanted in (None, row.spec.id))
                return [row for row in rows if row.spec.name or not named_only]
            case api.FindActor(name=name, namespace=namespace):
                rows = (row for row in records.actors if row.state != api.DEAD)
                named = (r for r in rows if (r.spec.name, r.spec.namespace) == (name, namespace))
                return next(named, None)
            case api.ListGroups():
                return list(records.groups)
            case ListSessions():
                return []
            case ListEvents(after=after, severity=severity, limit=limit):
                later = (each for each in records.events if each.number > after)
                return [each for each in later if severity in ("", each.severity)][:limit]
            case api.KvGet(namespace=space, key=key):
                return self._values.get(space, {}).get(key)
            case api.KvList(namespace=space, prefix=prefix):
                return [key for key in self._values.get(space, ()) if key.startswith(prefix)]
            case api.ExplainWait(id=wanted):
                is_job = records.submission is not None and wanted == records.submission.actor_id
                return records.wait if is_job else None
            case api.RegisterActor(spec=ActorSpec(id=its_id)) | api.LaunchActor(id=its_id):
                # The gateway repeats these for a job that it finds pending.
                if records.submission is not None and its_id == records.submission.actor_id:
                    return None
        raise ValueError(_NOT_LIVE)

    @cached_property
    def _values(self) -> dict[str, dict[bytes, bytes]]:
        """A submitted job's records and the pages of its output."""
        records, size = self._records, job_records.LOG_PAGE_BYTES
        if (submission := records.submission) is None:
            return {}
        key = submission.actor_id
        values = {submission.space: {submission.id.encode(): encode(submission)}}
        values |= {r.space: {key: encode(r)} for r in (records.claim, records.ending) if r}
        start, output = self._archive.log(OUTPUT) or (0, b"")
        values[job_records.log_space(key)] = {
            job_records.page_key((start + at) // size): output[at : at + size]
            for at in range(0, len(output), size)
        }
        return values

    def _survey(self, question: Question) -> list[tuple[bytes, object]]:
        archive, only = self._archive, question.only
        if question.topic in _NEED_PROCESSES:
            raise ValueError(_NOT_LIVE)
        if question.topic == inspection.TASKS:
            selection = decode(question.body, type=TaskSelection)
            return [(HEAD_ID, report) for report in self._tasks(selection, only)]
        if question.topic == inspection.WORKERS:
            wanted, workers = set(only or ()), self._records.workers
            found = [w for w in workers if only is None or wanted & {w.id, ids.node_of(w.id)}]
            return [(HEAD_ID, found)]
        if question.topic == inspection.LOG_FILES:
            return [(node, archive.log_names(node)) for node in only or ()]
        if question.topic == inspection.LOG_TEXT:
            request = decode(question.body, type=LogRequest)
            kept = ((node, archive.log(log_member(node, request.name))) for node in only or ())
            return [(node, read_kept(log, request)) for node, log in kept]
        return []

    @cached_property
    def _by_job(self) -> list[list[TaskRecord]]:
        jobs: dict[bytes, list[TaskRecord]] = {}
        for record in self._archive.tasks:
            jobs.setdefault(record.job_id, []).append(record)
        return list(jobs.values())

    def _tasks(self, selection: TaskSelection, only: list[bytes] | None) -> list[TaskReport]:
        """Each report is of one job."""
        jobs, reports = self._by_job, []
        if only is not None:
            owners = set(only)
            jobs = [[r for r in records if ids.owner_of(r.id) in owners] for records in jobs]
        if selection.counting:
            reports.append(_whole(select_counts(self._records.forgotten, selection, 0)))
        return reports + [_whole(select(records, selection)) for records in jobs]


def _whole(work: Slices[T]) -> T:
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
