"""Uploaded archives, kept by the head in its key-value store.

Format 1, in the namespace `shoal.packages.1`:

    about/NAME               a `_Record`. It is written before the chunks, so that an upload that
                             broke off is counted and collected too, and again after them.
    chunk/NAME/DIGEST/INDEX  the bytes
    job/NAME/JOB_ID          empty: this job may yet start work that needs the package

The head holds all this in memory and in its journal, so whoever uploads first makes room. What a
running job or a live actor needs stays; the rest goes, least recently used first. A spare, which
is a copy of something that has a source of its own, also makes way for any upload.
"""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import IO, Any

import msgspec

from shoal.model.settings import MAX_PACKAGE_BYTES, MAX_STORED_BYTES, MAX_STORED_PACKAGES, MIB
from shoal.model.specs import ActorSpec
from shoal.wire.messages import head

CHUNK_BYTES = 2 * MIB
SPARE_PREFIX = "spare-"

_NAMESPACE = "shoal.packages.1"
# Between an upload and the start of its job, nothing else shows that a package is wanted.
_FRESH_S = 120.0

# Takes a request and the type of its answer: `Backend.ask`, or `ask_head` with an address.
Ask = Callable[[head.Request, Any], Any]


class _Record(msgspec.Struct):
    digest: str
    size_bytes: int
    chunks: int = 0
    used_at: float = 0.0
    complete: bool = False


def check_size(what: str, size_bytes: int) -> None:
    if size_bytes > MAX_PACKAGE_BYTES:
        raise ValueError(f"{what} is larger than the {MAX_PACKAGE_BYTES // MIB} MiB of one upload.")


def is_named_by_content(name: str) -> bool:
    """Not so a wheel from Ray's submitter, which keeps its name when it is rebuilt."""
    return bool(re.match(r"(_ray_pkg_)?[0-9a-f]{16,}\.", name))


def digest_of(file: IO[bytes]) -> str:
    """Leaves the file at position 0."""
    digest = hashlib.sha256()
    file.seek(0)
    while chunk := file.read(CHUNK_BYTES):
        digest.update(chunk)
    file.seek(0)
    return digest.hexdigest()


def _gone(name: str) -> ValueError:
    return ValueError(
        f"The cluster does not have the package {name}: it was never uploaded, or it made way "
        "for newer ones. Submit the job again."
    )


class Packages:
    """Every method blocks."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def has(self, name: str) -> bool:
        """Asking counts as a use: whoever is told yes will not upload it."""
        record = self._record(name)
        if record is None or not record.complete:
            return False
        self._save(name, record)
        return True

    def digest(self, name: str) -> str:
        return self._whole_record(name).digest

    def put(self, name: str, file: IO[bytes], job_id: bytes = b"") -> None:
        """With `job_id`, the package stays for as long as that job runs."""
        if not (is_named_by_content(name) and self.has(name)):
            self._write(name, file)
        if job_id:
            self._put(f"job/{name}/{job_id.hex()}", b"")
            self._forget_ended_jobs(name)

    def read(self, name: str) -> Iterator[bytes]:
        record, digest = self._whole_record(name), hashlib.sha256()
        for index in range(record.chunks):
            chunk = self._get(f"chunk/{name}/{record.digest}/{index}")
            if chunk is None:
                if self.digest(name) == record.digest:
                    self.delete(name)  # or the next upload would be skipped
                raise _gone(name)
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != record.digest:
            self.delete(name)
            raise ValueError(f"The package {name} changed as it was uploaded. Upload it again.")

    def delete(self, name: str) -> None:
        self._save(name, _Record("", 0))
        self._delete_keys(f"chunk/{name}/")
        self._delete_keys(f"job/{name}/")
        self._ask(head.KvDelete(_NAMESPACE, f"about/{name}".encode()), int)

    def _write(self, name: str, file: IO[bytes]) -> None:
        size_bytes = file.seek(0, os.SEEK_END)
        check_size(f"The package {name}", size_bytes)
        record, known = _Record(digest_of(file), size_bytes), self._record(name)
        if known is not None and known.complete and known.digest == record.digest:
            self._save(name, known)
            return
        self._make_room(name, size_bytes)
        self._save(name, record)
        if known is not None and known.complete:
            self._delete_keys(f"chunk/{name}/{known.digest}/")
        while chunk := file.read(CHUNK_BYTES):
            self._put(f"chunk/{name}/{record.digest}/{record.chunks}", chunk)
            record.chunks += 1
        record.complete = True
        self._save(name, record)

    def _make_room(self, new_name: str, size_bytes: int) -> None:
        records = {name: record for name in self._keys("about/") if (record := self._record(name))}
        records.pop(new_name, None)

        def fits() -> bool:
            total = size_bytes + sum(record.size_bytes for record in records.values())
            return total <= MAX_STORED_BYTES and len(records) < MAX_STORED_PACKAGES

        if fits():
            return
        needed = self._needed(list(records))
        oldest_first = sorted(records, key=lambda name: records[name].used_at)
        spares = [name for name in oldest_first if name.startswith(SPARE_PREFIX)]
        unwanted = [
            name
            for name in oldest_first
            if name not in needed
            and name not in spares
            and time.time() - records[name].used_at >= _FRESH_S
        ]
        for name in unwanted if new_name.startswith(SPARE_PREFIX) else unwanted + spares:
            self.delete(name)
            del records[name]
            if fits():
                return
        raise ValueError(
            f"The cluster has no room for a package of {size_bytes / MIB:.0f} MiB. It keeps up to "
            f"{MAX_STORED_PACKAGES} packages and {MAX_STORED_BYTES // MIB} MiB, and the "
            f"{len(records)} that it has are in use or new. Wait for jobs to end, or upload less."
        )

    def _needed(self, names: list[str]) -> set[str]:
        holds = (key.partition("/") for key in self._keys("job/"))
        actors = self._live_actors()
        running, envs = self._running_jobs(actors), {each.scope.runtime_env for each in actors}
        return {name for name, _, job in holds if job in running} | {
            name for name in names if any(name in env for env in envs)
        }

    def _live_actors(self) -> list[ActorSpec]:
        rows = self._ask(head.ListActors(), list[head.ActorRow])
        return [row.spec for row in rows if row.state != head.DEAD]

    def _running_jobs(self, actors: list[ActorSpec]) -> set[str]:
        """A detached actor carries its job on."""
        jobs = self._ask(head.ListJobs(), list[head.JobRow])
        running = {row.spec.id.hex() for row in jobs if not row.ended_at}
        return running | {each.job_id.hex() for each in actors}

    def _forget_ended_jobs(self, name: str) -> None:
        if len(holders := self._keys(f"job/{name}/")) > 100:
            for job in set(holders) - self._running_jobs(self._live_actors()):
                self._ask(head.KvDelete(_NAMESPACE, f"job/{name}/{job}".encode()), int)

    def _record(self, name: str) -> _Record | None:
        if not re.fullmatch(r"\w[\w.+-]{0,199}", name, re.ASCII):
            raise ValueError(f"{name!r} cannot be the name of a package.")
        value = self._get(f"about/{name}")
        return None if value is None else msgspec.json.decode(value, type=_Record)

    def _whole_record(self, name: str) -> _Record:
        if (record := self._record(name)) is None or not record.complete:
            raise _gone(name)
        return record

    def _save(self, name: str, record: _Record) -> None:
        record.used_at = time.time()
        self._put(f"about/{name}", msgspec.json.encode(record))

    def _delete_keys(self, prefix: str) -> None:
        self._ask(head.KvDelete(_NAMESPACE, prefix.encode(), by_prefix=True), int)

    def _put(self, key: str, value: bytes) -> None:
        self._ask(head.KvPut(_NAMESPACE, key.encode(), value), bool)

    def _get(self, key: str) -> bytes | None:
        value: bytes | None = self._ask(head.KvGet(_NAMESPACE, key.encode()), bytes | None)
        return value

    def _keys(self, prefix: str) -> list[str]:
        keys = self._ask(head.KvList(_NAMESPACE, prefix.encode()), list[bytes])
        return [key.decode().removeprefix(prefix) for key in keys]
