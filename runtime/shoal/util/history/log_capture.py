"""Which logs go into a history, and how much of each. Those that explain a failure come first."""

from __future__ import annotations

import time
from collections.abc import Iterator

from shoal.model import ids
from shoal.model.settings import KIB, MIB
from shoal.util.history.archive import OUTPUT, Manifest, Records, Writer, log_member
from shoal.util.state import logs
from shoal.util.state.exception import DataSourceUnavailable
from shoal.util.state.source import Source
from shoal.wire import job_records
from shoal.wire.kept_logs import CUT_NOTE
from shoal.wire.messages import head as api
from shoal.wire.reports import LogRequest
from shoal.wire.task_reports import TaskRecord

_ALL_BYTES = 256 * MIB
_FILE_BYTES = 4 * MIB
_LEAST_FILE_BYTES = 16 * KIB
_FILE_LINES = 50_000


def capture_logs(
    source: Source,
    records: Records,
    tasks: list[TaskRecord],
    writer: Writer,
    manifest: Manifest,
    deadline: float,
) -> None:
    def keep(member: str, start: int, data: bytes) -> None:
        writer.add(member, data)
        manifest.starts[member] = start

    if records.submission is not None:
        keep(OUTPUT, *_output(source, records.submission.actor_id))
    silent: set[bytes] = set()
    files = _by_importance(list(_files(source, records, silent)), records, tasks)
    room, left_out = _ALL_BYTES, 0
    for index, file in enumerate(files):
        if room <= 0 or time.monotonic() > deadline:
            left_out = len(files) - index
            break
        if file.node_id not in silent:
            share = min(max(room // (len(files) - index), _LEAST_FILE_BYTES), _FILE_BYTES)
            try:
                start, data = _end_of(source, file, share, deadline)
            except DataSourceUnavailable:
                silent.add(file.node_id)
            else:
                keep(log_member(*file), start, data)
                room -= len(data)
    manifest.missing += [f"Node {each.hex()} did not give its logs." for each in sorted(silent)]
    if left_out:
        manifest.missing.append(f"There was no room or no time for {left_out} logs.")


def _output(source: Source, key: bytes) -> tuple[int, bytes]:
    space, start, data = job_records.log_space(key), 0, bytearray()
    for page in sorted(source.ask(api.KvList(space), list[bytes])):
        offset = int.from_bytes(page, "big") * job_records.LOG_PAGE_BYTES
        if offset != start + len(data):
            start, data = offset, bytearray()
        data += source.ask(api.KvGet(space, page), bytes | None) or b""
    return start, bytes(data)


def _files(source: Source, records: Records, silent: set[bytes]) -> Iterator[logs.LogFile]:
    """Libraries' folders do not say whose lines they hold, so a shared cluster keeps them."""
    own = {row.spec.id for row in records.drivers}
    prefixes = tuple(f"worker-{ids.job_name(each)}-" for each in own)
    jobs: list[api.JobRow] = source.ask(api.ListJobs(), list[api.JobRow])
    is_alone = all(row.spec.id in own for row in jobs)
    for node in records.nodes:
        try:
            names = logs.file_names(source, node.info.id)
        except DataSourceUnavailable:
            names = []
            if node.alive:
                silent.add(node.info.id)
        for name in names:
            if name.startswith(prefixes) or (is_alone and not name.startswith("worker-")):
                yield logs.LogFile(node.info.id, name)


def _by_importance(
    files: list[logs.LogFile], records: Records, tasks: list[TaskRecord]
) -> list[logs.LogFile]:
    failed = {each.worker_id for each in tasks if each.error}
    failed |= {row.worker_id or b"" for row in records.actors if row.cause not in api.MEANT_ENDS}
    stems = {
        (ids.node_of(each.id), ids.log_stem(each.job_id, each.pid))
        for each in records.workers
        if each.id in failed
    }

    def rank(file: logs.LogFile) -> tuple[bool, ...]:
        stem, _, suffix = file.name.partition(".")
        return (file.node_id, stem) not in stems, suffix.endswith(".1"), suffix != "err"

    return sorted(files, key=rank)


def _end_of(
    source: Source, file: logs.LogFile, most_bytes: int, deadline: float
) -> tuple[int, bytes]:
    request, data = LogRequest(file.name, tail=min(_FILE_LINES, most_bytes // 16)), b""
    while True:
        text = logs.read_chunk(source, file.node_id, request)
        data = (data + text.data.removeprefix(CUT_NOTE))[-most_bytes:]
        if text.at_end or time.monotonic() > deadline:
            return max(text.offset - len(data), 0), data
        request = LogRequest(file.name, text.offset, text.inode)
