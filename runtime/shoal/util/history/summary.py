"""What became of a job and, if it failed, why: all from its history."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from shoal.model import ids
from shoal.model.events import INFO, actor_title
from shoal.util.history.archive import OUTPUT, Archive, log_member
from shoal.util.history.replay import Replay
from shoal.util.state import StateClient
from shoal.util.state.tasks import count_tasks
from shoal.wire.job_records import FAILED
from shoal.wire.messages.head import DEAD, MEANT_ENDS
from shoal.wire.task_reports import error_type
from shoal.wire.task_search import headline

_FAILURES_SHOWN = 10
_EVENTS_SHOWN = 10
_LAST_LINES = 20
_QUOTING_BYTES = 16_000  # of the output's end, in which the error that ended the job is looked for
# These follow from some other failure, or from the job's end.
_CONSEQUENCES = ("DEPENDENCY_RESOLUTION_FAILED", "OWNER_DIED", "TASK_CANCELLED")
# A driver prints these as it exits, after the error that ended it. One that was not read did not.
_UNREAD = re.compile(r"shoal: Unhandled error: .*\n(?:(?:shoal::|Traceback |[ \t]).*\n)*.*")


class Failure(Struct, kw_only=True):
    """Those that are alike are one, and it is the first of them."""

    resource: str  # "tasks" or "actors"
    id: str
    name: str
    time: float
    count: int = 1
    headline: str
    error: str
    worker_id: str | None
    node: str | None = None
    node_end: str | None = None  # why that node is gone, if it is
    pid: int | None = None
    stdout: str = ""  # the last lines of its worker
    stderr: str = ""


class Summary(Struct, kw_only=True):
    path: str
    job: str
    status: str
    entrypoint: str
    message: str
    exit_code: int | None
    started_at: float
    ended_at: float | None
    saved_at: float
    tasks: dict[str, int]  # attempts, by state
    cause: Failure | None  # the failure that the job's own error quotes, if there is one
    failures: list[Failure]  # the others, the earliest first
    events: list[dict[str, object]]  # the last warnings and errors
    output: str  # its last lines
    missing: list[str]


def summarize(archive: Archive) -> Summary:
    manifest, state = archive.manifest, StateClient(Replay(archive).ask)
    job = state.get("jobs", manifest.job).value[0]
    tasks: Counter[str] = Counter()
    for (_, _, task_state), count in count_tasks(state.source(), []).items():
        tasks[task_state] += count
    output = _end(archive, OUTPUT)
    message = (job.message or "").partition(" Its output ended with:")[0] if output else job.message
    last_words = f"{_UNREAD.sub('', output)}\n{message or ''}"
    failures = _grouped(_failures(archive), last_words)
    cause = _quoted_last(failures, last_words) if job.status == FAILED else None
    others = [each for each in failures if each is not cause][:_FAILURES_SHOWN]
    for failure in filter(None, [cause, *others]):
        _locate(failure, archive)
    events = [each for each in archive.records.events if each.severity != INFO][-_EVENTS_SHOWN:]
    return Summary(
        path=archive.path,
        job=manifest.job,
        status=job.status,
        entrypoint=job.entrypoint,
        message=message or "",
        exit_code=job.driver_exit_code,
        started_at=manifest.started_at,
        ended_at=(job.end_time or 0) / 1000 or None,
        saved_at=manifest.saved_at,
        tasks=dict(sorted(tasks.items())),
        cause=cause,
        failures=others,
        events=[{"time": e.time, "kind": e.kind, "message": e.message} for e in events],
        output=_last_lines(output),
        missing=manifest.missing,
    )


def _failures(archive: Archive) -> Iterator[Failure]:
    """An attempt that was followed by another is none."""
    last: dict[bytes, int] = {}
    for task in archive.tasks:
        last[task.id] = max(task.attempt, last.get(task.id, 0))
    lost = [r for r in archive.records.actors if r.state == DEAD and r.cause not in MEANT_ENDS]
    lost_ids = {row.spec.id for row in lost}
    for task in archive.tasks:
        kind = error_type(task.error)
        if kind in (None, *_CONSEQUENCES) or task.attempt < last[task.id]:
            continue
        if kind != "ACTOR_DIED" or task.actor_id not in lost_ids:  # else the actor stands for it
            yield _failure(
                "tasks", task.id, task.spec.name, task.ended_at, task.error, task.worker_id
            )
    for row in lost:
        if not row.orphaned:
            title, place = actor_title(row.spec), row.worker_id or row.node_id or b""
            yield _failure("actors", row.spec.id, title, row.ended_at, row.detail, place)


def _failure(
    resource: str, its_id: bytes, name: str, at: float, error: str, place: bytes
) -> Failure:
    return Failure(
        resource=resource, id=its_id.hex(), name=name, time=at, headline=headline(error),
        error=error, worker_id=place.hex() or None,
    )  # fmt: skip


def _grouped(failures: Iterator[Failure], last_words: str) -> list[Failure]:
    """One that is quoted goes before those like it."""
    kinds: dict[tuple[str, str], Failure] = {}
    for each in sorted(failures, key=lambda each: (_place_in(last_words, each) < 0, each.time)):
        key = each.name, re.sub(r"[0-9a-f]{8,}|\d+", "", each.headline)
        if kinds.setdefault(key, each) is not each:
            kinds[key].count += 1
    return sorted(kinds.values(), key=lambda each: each.time)


def _place_in(text: str, failure: Failure) -> int:
    """A caller's traceback may name the error's class in another way."""
    words = failure.headline.partition(": ")[2] or failure.headline
    return text.rfind(words) + len(words) if words and words in text else -1


def _quoted_last(failures: list[Failure], last_words: str) -> Failure | None:
    """Of a task and the caller that let its error through, the earlier is the one that raised."""
    quoted = [each for each in failures if _place_in(last_words, each) >= 0]
    return max(quoted, key=lambda each: (_place_in(last_words, each), -each.time), default=None)


def _locate(failure: Failure, archive: Archive) -> None:
    place, records = bytes.fromhex(failure.worker_id or ""), archive.records
    node_id = ids.node_of(place)
    for node in (row for row in records.nodes if row.info.id == node_id):
        failure.node = node.info.name or ids.ip_of(node_id)
        failure.node_end = node.death_reason or None
    for worker in (each for each in records.workers if each.id == place):
        stem = log_member(node_id, ids.log_stem(worker.job_id, worker.pid))
        failure.pid = worker.pid
        failure.stdout = _last_lines(_end(archive, f"{stem}.out"))
        failure.stderr = _last_lines(_end(archive, f"{stem}.err"))
    if ids.is_node_id(place):
        failure.worker_id = None


def _end(archive: Archive, member: str) -> str:
    return (archive.log(member) or (0, b""))[1][-_QUOTING_BYTES:].decode(errors="replace")


def _last_lines(text: str) -> str:
    return "\n".join(text.splitlines()[-_LAST_LINES:])
