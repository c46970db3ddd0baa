"""Reading the log files of any node, through the head. Of a dead node it has the last lines."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from shoal.model import ids
from shoal.util.state.cluster import node_rows, parse_id, worker_records
from shoal.util.state.exception import DataSourceUnavailable, InvalidQuery
from shoal.util.state.source import Source
from shoal.util.state.tasks import task_records
from shoal.wire.messages.head import ActorRow, ListActors
from shoal.wire.messages.inspection import LOG_FILES, LOG_TEXT
from shoal.wire.reports import Filter, LogRequest, LogText, WorkerRecord

FOLLOW_S = 0.25

_ANSI_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")


class LogFile(NamedTuple):
    node_id: bytes
    name: str


def find_node(source: Source, node: str | None) -> bytes:
    """By id, name or IP address. With none, the head. Of dead ones, the last to go."""
    rows = node_rows(source)
    if node is None:
        found = [row for row in rows if row.info.is_head]
    else:
        found = [r for r in rows if node in (r.info.id.hex(), r.info.name, ids.ip_of(r.info.id))]
    alive = [row.info.id for row in found if row.alive]
    if len(alive) > 1:
        choices = ", ".join(each.hex() for each in alive)
        raise InvalidQuery(
            f"Several nodes are known as {node!r}. Give one of their ids: {choices}."
        )
    if not found:
        raise InvalidQuery(f"Node {node or 'head'!r} is not in this cluster.")
    return alive[0] if alive else max(found, key=lambda row: row.ended_at).info.id


def file_names(source: Source, node_id: bytes, pattern: str | None = None) -> list[str]:
    for _, names in source.survey(LOG_FILES, list[str], only=[node_id]):
        return [name for name in names if fnmatchcase(name, pattern or "*")]
    raise _unavailable(source, node_id)


def by_category(names: list[str]) -> dict[str, list[str]]:
    """Under Ray's names."""
    categories: dict[str, list[str]] = {}
    for name in names:
        stream = "worker_err" if ".err" in name else "worker_out"
        categories.setdefault(stream if name.startswith("worker-") else "internal", []).append(name)
    return categories


def without_colours(chunk: bytes) -> bytes:
    return _ANSI_COLOUR.sub(b"", chunk)


def pause(interval_s: float | None) -> Iterator[bytes]:
    """With no interval it is for the reader to wait, each time that it gets an empty chunk."""
    if interval_s is None:
        yield b""
    else:
        time.sleep(interval_s)


def find_log(
    source: Source,
    node: str | None = None,
    filename: str | None = None,
    actor_id: str | None = None,
    task_id: str | None = None,
    pid: int | None = None,
    suffix: str = "out",
    attempt: int = 0,
    worker_id: str | None = None,
) -> LogFile:
    if sum(each is not None for each in (filename, actor_id, task_id, pid, worker_id)) != 1:
        raise InvalidQuery("Name one log: by its file name, an actor's id, a task's id or a pid.")
    if suffix not in ("out", "err"):
        raise InvalidQuery(f"suffix must be 'out' or 'err', not {suffix!r}.")
    if filename is not None:
        node_id = find_node(source, node)
        names = file_names(source, node_id)
        found = [filename] if filename in names else [n for n in names if fnmatchcase(n, filename)]
        if len(found) != 1:
            count = "Several log files match" if found else "No log file matches"
            raise InvalidQuery(f"{count} {filename!r} on node {node_id.hex()}.")
        return LogFile(node_id, found[0])
    if pid is not None:
        only = None if node is None else [find_node(source, node)]
        workers = [each for each in worker_records(source, only) if each.pid == int(pid)]
        if len({ids.node_of(each.id) for each in workers}) > 1:
            raise InvalidQuery(f"Workers on several nodes have had pid {pid}. Name the node too.")
        what = f"pid {pid}"
    elif worker_id is not None:
        wanted, what = parse_id(worker_id), f"process {worker_id}"
        workers = [each for each in worker_records(source, [wanted]) if each.id == wanted]
    elif actor_id is not None:
        workers, what = _workers_of_actor(source, actor_id), f"actor {actor_id}"
    else:
        workers, what = _workers_of_task(source, str(task_id), attempt), f"task {task_id}"
    if not workers:
        raise InvalidQuery(
            f"No worker is known for {what}. Of a node that has gone, only those whose last lines "
            "were kept are."
        )
    worker = max(workers, key=lambda each: each.started_at)
    name = f"{ids.log_stem(worker.job_id, worker.pid)}.{suffix}"
    return LogFile(ids.node_of(worker.id), name)


def _workers_of_actor(source: Source, actor_id: str) -> list[WorkerRecord]:
    wanted = parse_id(actor_id)
    rows: list[ActorRow] = source.ask(ListActors(), list[ActorRow])
    only = [row.worker_id for row in rows if row.spec.id == wanted and row.worker_id] or None
    return [each for each in worker_records(source, only) if each.actor_id == wanted]


def _workers_of_task(source: Source, task_id: str, attempt: int) -> list[WorkerRecord]:
    filters = [
        Filter("task_id", True, frozenset([task_id.lower()])),
        Filter("attempt_number", True, frozenset([str(attempt)])),
    ]
    for record in task_records(source, filters, 1):
        if record.id == record.actor_id:
            return _workers_of_actor(source, task_id)
        if record.worker_id:
            return worker_records(source, [record.worker_id])
    return []


def read_chunk(source: Source, node_id: bytes, request: LogRequest) -> LogText:
    source.gaps.clear()
    for _, text in source.survey(LOG_TEXT, LogText, request, only=[node_id]):
        return text  # type: ignore[no-any-return]
    raise _unavailable(source, node_id)


def read_log(
    source: Source, file: LogFile, tail: int, follow: bool, interval_s: float | None
) -> Iterator[bytes]:
    request = LogRequest(file.name, tail=tail)
    while True:
        text = read_chunk(source, file.node_id, request)
        if text.data:
            yield text.data
        request = LogRequest(file.name, text.offset, text.inode)
        if text.at_end:
            if not follow:
                return
            yield from pause(interval_s)


def _unavailable(source: Source, node_id: bytes) -> DataSourceUnavailable:
    return DataSourceUnavailable(" ".join(source.missing()) or f"Node {node_id.hex()} is gone.")
