"""A submitted job's output, from the pages of it that the head keeps."""

from __future__ import annotations

from collections.abc import Iterator

from shoal.util.state.exception import InvalidQuery
from shoal.util.state.logs import pause
from shoal.util.state.names import submission_of
from shoal.util.state.source import Source
from shoal.wire import job_records as records
from shoal.wire.messages.head import DEAD, ActorRow, KvGet, KvList, ListActors


def read_output(
    source: Source, submission_id: str, tail: int, follow: bool, interval_s: float | None
) -> Iterator[bytes]:
    """With `follow`, until the job has ended."""
    if (submission := submission_of(source, submission_id)) is None:
        raise InvalidQuery(f"No job was submitted as {submission_id!r}.")
    return _read(source, submission.actor_id, tail, follow, interval_s)


def _read(
    source: Source, key: bytes, tail: int, follow: bool, interval_s: float | None
) -> Iterator[bytes]:
    offset = 0
    while True:
        complete = not follow or _has_ended(source, key)  # first, or the last page might be missed
        data, offset = _since(source, records.log_space(key), offset)
        if tail >= 0:
            lines = data.removesuffix(b"\n").split(b"\n")
            data, tail = data[sum(len(line) + 1 for line in lines[: -tail or None]) :], -1
        if data:
            yield data
        if complete:
            return
        yield from pause(interval_s)


def _has_ended(source: Source, key: bytes) -> bool:
    if source.ask(records.read(records.Ending, key), bytes | None) is not None:
        return True
    supervisors: list[ActorRow] = source.ask(ListActors(id=key), list[ActorRow])
    return all(row.state == DEAD for row in supervisors)


def _since(source: Source, space: str, offset: int) -> tuple[bytes, int]:
    """And the offset to go on from."""
    parts = []
    for key in sorted(source.ask(KvList(space), list[bytes])):
        start = int.from_bytes(key, "big") * records.LOG_PAGE_BYTES
        if start + records.LOG_PAGE_BYTES > offset:
            page: bytes = source.ask(KvGet(space, key), bytes | None) or b""
            offset = max(offset, start)
            parts.append(page[offset - start :])
            offset += len(parts[-1])
    return b"".join(parts), offset
