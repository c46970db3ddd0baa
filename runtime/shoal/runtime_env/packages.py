"""Uploaded archives, kept by the head in its key-value store.

Format 1, in the namespace `shoal.packages.1`:

    about/NAME               a `_Record`. It is written before the chunks, so that an upload that
                             broke off is counted and collected too, and again after them.
    chunk/NAME/DIGEST/INDEX  the bytes
    job/NAME/JOB_ID          empty: this job may yet start work that needs the package

The head holds all this in memory and in its journal, so whoever uploads first makes room. What a
running job or a live actor needs stays; the rest goes, least recently used first.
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
from shoal.wire.messages import head

CHUNK_BYTES = 2 * MIB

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


def digest_of(file: IO[bytes]) -> str:
    """Leaves the file at position 0."""
    digest = hashlib.sha256()
    file.seek(0)
    while chunk := file.read(CHUNK_BYTES):
        digest.update(chunk)
    file.seek(0)
    return digest.hexdigest()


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

    def put(self, name: str, file: IO[bytes], job_id: bytes = b"") -> None:
        """With `job_id`, the package stays for as long as that job runs."""
        if not self.has(name):
            size_bytes = file.seek(0, os.SEEK_END)
            check_size(f"The package {name}", size_bytes)
            self._make_room(name, size_bytes)
            self._save(name, record := _Record(digest_of(file), size_bytes))
            while chunk := file.read(CHUNK_BYTES):
                self._put(f"chunk/{name}/{record.digest}/{record.chunks}", chunk)
                record.chunks += 1
            record.complete = True
            self._save(name, record)
        if job_id:
            self._put(f"job/{name}/{job_id.hex()}", b"")
            self._forget_ended_jobs(name)

    def read(self, name: str) -> Iterator[bytes]:
        gone = (
            f"The cluster does not have the package {name}: it was never uploaded, or it made way "
            "for newer ones. Submit the job again."
        )
        record, digest = self._record(name), hashlib.sha256()
        if record is None or not record.complete:
            raise ValueError(gone)
        for index in range(record.chunks):
            chunk = self._get(f"chunk/{name}/{record.digest}/{index}")
            if chunk is None:
                self._delete(name)  # or the next upload would be skipped
                raise ValueError(gone)
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != record.digest:
            self._delete(name)
            raise ValueError(f"The package {name} changed as it was uploaded. Upload it again.")

    def _make_room(self, new_name: str, size_bytes: int) -> None:
        records = {name: record for name in self._keys("about/") if (record := self._record(name))}
        records.pop(new_name, None)

        def fits() -> bool:
            total = size_bytes + sum(record.size_bytes for record in records.values())
            return total <= MAX_STORED_BYTES and len(records) < MAX_STORED_PACKAGES

        if fits():
            return
        needed = self._needed(list(records))
        for name in sorted(records.keys() - needed, key=lambda name: records[name].used_at):
            if time.time() - records[name].used_at < _FRESH_S:
                break
            self._delete(name)
            del records[name]
            if fits():
                return
        raise ValueError(
            f"The cluster has no room for a package of {size_bytes / MIB:.0f} MiB. It keeps up to "
            f"{MAX_STORED_PACKAGES} packages and {MAX_STORED_BYTES // MIB} MiB, and the "
            f"{len(records)} that it has are in use or new. Wait for jobs to end, or upload less."
        )

    def _needed(self, names: list[str]) -> set[str]:
        running = self._running_jobs()
        holds = (key.partition("/") for key in self._keys("job/"))
        actors = self._ask(head.ListActors(), list[head.ActorRow])
        envs = {row.spec.scope.runtime_env for row in actors if row.state != head.DEAD}
        return {name for name, _, job in holds if job in running} | {
            name for name in names if any(name in env for env in envs)
        }

    def _running_jobs(self) -> set[str]:
        jobs = self._ask(head.ListJobs(), list[head.JobRow])
        return {row.spec.id.hex() for row in jobs if not row.ended_at}

    def _forget_ended_jobs(self, name: str) -> None:
        if len(holders := self._keys(f"job/{name}/")) > 100:
            for job in set(holders) - self._running_jobs():
                self._ask(head.KvDelete(_NAMESPACE, f"job/{name}/{job}".encode()), int)

    def _record(self, name: str) -> _Record | None:
        if not re.fullmatch(r"\w[\w.+-]{0,199}", name, re.ASCII):
            raise ValueError(f"{name!r} cannot be the name of a package.")
        value = self._get(f"about/{name}")
        return None if value is None else msgspec.json.decode(value, type=_Record)

    def _save(self, name: str, record: _Record) -> None:
        record.used_at = time.time()
        self._put(f"about/{name}", msgspec.json.encode(record))

    def _delete(self, name: str) -> None:
        self._save(name, _Record("", 0))
        for prefix in (f"chunk/{name}/", f"job/{name}/"):
            self._ask(head.KvDelete(_NAMESPACE, prefix.encode(), by_prefix=True), int)
        self._ask(head.KvDelete(_NAMESPACE, f"about/{name}".encode()), int)

    def _put(self, key: str, value: bytes) -> None:
        self._ask(head.KvPut(_NAMESPACE, key.encode(), value), bool)

    def _get(self, key: str) -> bytes | None:
        value: bytes | None = self._ask(head.KvGet(_NAMESPACE, key.encode()), bytes | None)
        return value

    def _keys(self, prefix: str) -> list[str]:
        keys = self._ask(head.KvList(_NAMESPACE, prefix.encode()), list[bytes])
        return [key.decode().removeprefix(prefix) for key in keys]
