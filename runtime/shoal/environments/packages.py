"""Sending archives to the head and fetching them, a chunk at a time. See `head/packages.py`."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from shoal.model.settings import MAX_PACKAGE_BYTES, MIB
from shoal.wire.messages import packages as api
from shoal.wire.messages.head import Request
from shoal.wire.messages.packages import CHUNK_BYTES, SPARE_PREFIX, Package

ASK_AGAIN_S = 0.5

# Takes a request and the type of its answer: `Backend.ask`, or `ask_head` with an address.
Ask = Callable[[Request, Any], Any]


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


class Upload:
    """One package on its way to the head. Every method blocks."""

    def __init__(self, ask: Ask, name: str) -> None:
        self._ask = ask
        self._name = name
        self._id = os.urandom(8).hex()
        self._digest = hashlib.sha256()
        self._sent_bytes = 0
        self._chunks = 0

    def begin(self, size_bytes: int) -> bool:
        """False if it must be asked again, since other uploads have the room for now."""
        check_size(f"The package {self._name}", size_bytes)
        return bool(self._ask(api.BeginPackage(self._name, self._id, size_bytes), bool))

    def send(self, chunk: bytes) -> None:
        self._sent_bytes += len(chunk)
        check_size(f"The package {self._name}", self._sent_bytes)
        self._digest.update(chunk)
        self._ask(api.PutChunk(self._name, self._id, self._chunks, chunk), None)
        self._chunks += 1

    def finish(self) -> None:
        package = Package(self._digest.hexdigest(), self._sent_bytes, self._chunks)
        self._ask(api.FinishPackage(self._name, self._id, package), None)

    def abandon(self) -> None:
        with suppress(ConnectionError):  # the head drops it by itself, later
            self._ask(api.AbandonPackage(self._name, self._id), None)


class Packages:
    """Every method blocks."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def has(self, name: str) -> bool:
        """Asking counts as a use: whoever is told yes will not upload it."""
        return self._find(name) is not None

    def digest(self, name: str) -> str:
        return self._whole(name).digest

    def put(self, name: str, file: IO[bytes], job_id: bytes = b"") -> None:
        """With `job_id`, the package stays for as long as that job runs."""
        upload, size_bytes = Upload(self._ask, name), file.seek(0, os.SEEK_END)
        name_tells = is_named_by_content(name) or name.startswith(SPARE_PREFIX)
        while True:
            known = self._find(name, job_id)
            if known is not None and (name_tells or known.digest == digest_of(file)):
                return
            if upload.begin(size_bytes):
                break
            time.sleep(ASK_AGAIN_S)
        try:
            file.seek(0)
            while chunk := file.read(CHUNK_BYTES):
                upload.send(chunk)
            upload.finish()
        except Exception:
            upload.abandon()
            raise
        if job_id:
            self._find(name, job_id)

    def read(self, name: str) -> Iterator[bytes]:
        package, digest = self._whole(name), hashlib.sha256()
        for index in range(package.chunks):
            chunk = self._ask(api.GetChunk(name, package.digest, index), bytes | None)
            if chunk is None:
                raise _gone(name)
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != package.digest:
            self._ask(api.DeletePackage(name, package.digest), None)
            raise ValueError(f"The package {name} changed as it was uploaded. Upload it again.")

    def delete(self, name: str) -> None:
        self._ask(api.DeletePackage(name), None)

    def _find(self, name: str, job_id: bytes = b"") -> Package | None:
        package: Package | None = self._ask(api.FindPackage(name, job_id), Package | None)
        return package

    def _whole(self, name: str) -> Package:
        if (package := self._find(name)) is None:
            raise _gone(name)
        return package
