"""A history's format: one ZIP file, so that it is whole or plainly not.

    manifest.json     the format's number, which job this is, and what could not be kept
    cluster.msgpack   a `Records`
    tasks.msgpack     a list of `TaskRecord`
    output.log        what the entrypoint printed, if the job was submitted
    logs/NODE/FILE    the ends of its workers' logs

Nothing in it is a pickle, and nothing is ever unpacked to a disk. Its Structs may only gain fields
with defaults. Any other change needs a new FORMAT, and a reader for the old one.
"""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import IO, Any

import msgspec
from msgspec import Struct

from shoal.model.events import Event
from shoal.model.settings import MIB
from shoal.model.specs import TaskSpec
from shoal.wire.job_records import Claim, Ending, Submission
from shoal.wire.messages.head import ActorRow, GroupRow, JobRow, NodeRow
from shoal.wire.reports import WorkerRecord
from shoal.wire.task_reports import TaskRecord
from shoal.wire.task_totals import Kind

FORMAT = 1
SUFFIX = ".shoal.zip"
MANIFEST, RECORDS, TASKS, OUTPUT = "manifest.json", "cluster.msgpack", "tasks.msgpack", "output.log"

_MOST_BYTES = 2048 * MIB  # unpacked; several times what is ever written
_SHORTEST_SECRET = 12  # a shorter one might be a part of the format itself
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)


class UnreadableHistory(ValueError):
    pass


class _Versioned(Struct):
    format: int


class Manifest(Struct, kw_only=True):
    format: int = FORMAT
    shoal_version: str
    cluster_id: str
    job: str  # a submission id, or a driver's id
    status: str
    started_at: float
    saved_at: float
    missing: list[str] = []  # a sentence for each thing that could not be kept
    starts: dict[str, int] = {}  # for each log: how many bytes of its beginning were left out


class Records(Struct, kw_only=True):
    nodes: list[NodeRow]
    drivers: list[JobRow]
    actors: list[ActorRow]
    groups: list[GroupRow]
    workers: list[WorkerRecord]
    events: list[Event]
    forgotten: list[tuple[Kind, int]]  # attempts that were counted, but have no row any more
    submission: Submission | None = None
    claim: Claim | None = None
    ending: Ending | None = None
    wait: str | None = None  # why it had not started


def log_member(node_id: bytes, name: str) -> str:
    return f"logs/{node_id.hex()}/{name}"


class Writer:
    def __init__(
        self, file: IO[bytes], tokens: Iterable[str], blanks: Mapping[bytes, bytes]
    ) -> None:
        """`blanks` are for other secrets. Lengths stay: MessagePack and offsets count on them."""
        self._zip = zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3)
        secrets = [each.encode() for each in tokens if len(each) >= _SHORTEST_SECRET]
        self._blanks = {**blanks, **{each: b"[token]".ljust(len(each), b"*") for each in secrets}}

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, *_: object) -> None:
        self._zip.close()

    def add(self, member: str, data: bytes) -> None:
        for secret, blank in self._blanks.items():
            data = data.replace(secret, blank)
        with self._zip.open(member, "w") as file:
            file.write(data)

    def add_records(self, member: str, value: object) -> None:
        self.add(member, msgspec.msgpack.encode(value))

    def finish(self, manifest: Manifest) -> None:
        self.add(MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))


class Archive:
    """Reads only the manifest until it is asked for more. Several threads may use it."""

    def __init__(self, file: IO[bytes], path: str) -> None:
        self.path = path
        self._file = file
        with self._reading():
            self._zip = zipfile.ZipFile(file)
            if sum(each.file_size for each in self._zip.infolist()) > _MOST_BYTES:
                raise UnreadableHistory(f"{path} is larger than any history that Shoal writes.")
            text = self._read(MANIFEST)
            if (found := msgspec.json.decode(text, type=_Versioned).format) != FORMAT:
                raise UnreadableHistory(
                    f"{path} is a history of format {found}, and this Shoal reads format {FORMAT}. "
                    "Upgrade Shoal."
                )
            self.manifest = msgspec.json.decode(text, type=Manifest)

    def close(self) -> None:
        self._zip.close()
        self._file.close()

    def check(self) -> None:
        """That every part is there, and is as it was written."""
        with self._reading():
            for member in self.manifest.starts:
                self._read(member)
        _ = self.records, self.tasks

    @cached_property
    def records(self) -> Records:
        return self._decode(RECORDS, Records)  # type: ignore[no-any-return]

    @cached_property
    def tasks(self) -> list[TaskRecord]:
        """Unfinished ones first, and then the newest."""
        tasks: list[TaskRecord] = self._decode(TASKS, list[TaskRecord])
        specs: dict[TaskSpec, TaskSpec] = {}
        for each in tasks:
            each.spec = specs.setdefault(each.spec, each.spec)
        return tasks

    def log_names(self, node_id: bytes) -> list[str]:
        prefix = log_member(node_id, "")
        return sorted(m.removeprefix(prefix) for m in self.manifest.starts if m.startswith(prefix))

    def log(self, member: str) -> tuple[int, bytes] | None:
        """Where the kept part begins, and that part."""
        if member not in self.manifest.starts:
            return None
        with self._reading():
            return self.manifest.starts[member], self._read(member)

    def _decode(self, member: str, kind: Any) -> Any:
        with self._reading():
            return msgspec.msgpack.decode(self._read(member), type=kind)

    def _read(self, member: str) -> bytes:
        try:
            return self._zip.read(member)
        except KeyError:
            raise zipfile.BadZipFile(f"it has no {member!a}") from None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UnreadableHistory:
            raise
        except (*_DAMAGE, msgspec.DecodeError, ValueError, OSError) as error:
            raise UnreadableHistory(
                f"{self.path} is not a whole history: it was cut short or damaged, or is some "
                f"other file ({error})."
            ) from None
