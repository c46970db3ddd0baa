"""What a URI or a list of requirements stands for in one job, on whichever node asks and when.

The first node to need it looks at the source, and settles it with the head. Every other takes what
was settled: from its machine's cache, from the head's spare, or else from the source, if that
still gives the same. So a job sees one content, or an error, and the next job looks again.

Format 1, in the head's namespace `shoal.contents.1`: FAMILY_ID/KEY is a `_Settled`, written once.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, NamedTuple

import msgspec

from shoal.environments.packages import Ask, Packages, digest_of
from shoal.model.ids import ProcessId
from shoal.model.settings import MIB
from shoal.node.environment_cache import MAX_CACHE_BYTES, Cache, Deadline
from shoal.wire.messages.head import KvDelete, KvGet, KvList, KvPut, ListLiveFamilies
from shoal.wire.messages.packages import SPARE_PREFIX

MAX_SPARE_BYTES = 100 * MIB

_NAMESPACE = "shoal.contents.1"
_OF_NOTHING = hashlib.sha256().hexdigest()


class ChangedError(ValueError):
    pass


class Made(NamedTuple):
    note: bytes = b""
    repeatable: bool = True  # an unchanged source would give the same bytes again


# Writes an archive, or nothing, from the source. If it is settled already, it is given the note.
Make = Callable[[IO[bytes], bytes], Made]


class Content(NamedTuple):
    archive: IO[bytes] | None
    note: bytes = b""


class _Settled(msgspec.Struct):
    digest: str
    note: bytes


class JobContents:
    """Every method blocks."""

    def __init__(self, family_id: ProcessId, ask: Ask, cache: Cache, deadline: Deadline) -> None:
        self._family_id = family_id
        self._ask = ask
        self._packages = Packages(ask)
        self._cache = cache
        self._deadline = deadline

    @contextmanager
    def uploaded(self, name: str) -> Iterator[Content]:
        """A package whose name tells its content needs no settling."""
        fill = partial(write_all, self._packages.read(name))
        with self._cached(self._packages.digest(name), fill) as archive:
            yield Content(archive)

    @contextmanager
    def settled(self, source: object, make: Make) -> Iterator[Content]:
        key = f"{self._family_id.hex()}/{hashlib.sha256(repr(source).encode()).hexdigest()}"
        settled = _read(self._ask, key.encode())
        while settled is None:
            offer = msgspec.msgpack.encode(self._offer(make))
            self._ask(KvPut(_NAMESPACE, key.encode(), offer, overwrite=False), bool)
            settled = _read(self._ask, key.encode())
        if settled.digest == _OF_NOTHING:
            yield Content(None, settled.note)
            return
        with self._cached(settled.digest, partial(self._recover, settled, make)) as archive:
            yield Content(archive, settled.note)

    def _offer(self, make: Make) -> _Settled:
        with tempfile.TemporaryFile(dir=self._cache.root) as file:
            made = make(file, b"")
            size_bytes, digest = file.seek(0, os.SEEK_END), digest_of(file)
            if size_bytes:
                with self._cached(digest, partial(shutil.copyfileobj, file)):
                    pass
            if size_bytes and (size_bytes <= MAX_SPARE_BYTES or not made.repeatable):
                with suppress(ValueError):  # the head has no room, so the source must do
                    self._packages.put(SPARE_PREFIX + digest, file)
        return _Settled(digest, made.note)

    def _recover(self, settled: _Settled, make: Make, file: IO[bytes]) -> None:
        with suppress(ValueError):
            write_all(self._packages.read(SPARE_PREFIX + settled.digest), file)
            return
        file.truncate(file.seek(0))
        make(file, settled.note)
        if digest_of(file) != settled.digest:
            raise ChangedError(
                "it has changed since this job first used it, and the head has no copy: it keeps "
                f"one of up to {MAX_SPARE_BYTES // MIB} MiB, while there is room. Put the old "
                "content back, or start the job again."
            )

    @contextmanager
    def _cached(self, digest: str, fill: Callable[[IO[bytes]], object]) -> Iterator[IO[bytes]]:
        def build(folder: str) -> None:
            with open(f"{folder}/archive", "w+b") as file:
                fill(file)

        hold = self._cache.hold(("archive", digest), build, self._deadline)
        with hold.lock, open(f"{hold.folder}/archive", "rb") as file:
            yield file


def write_all(chunks: Iterable[bytes], file: IO[bytes]) -> None:
    for chunk in chunks:
        file.write(chunk)
        if file.tell() > MAX_CACHE_BYTES:
            raise ValueError(f"it is larger than {MAX_CACHE_BYTES // MIB} MiB.")


def forget_ended_jobs(ask: Ask) -> None:
    """All of them, since the node that settled something may have ended before its job."""
    keys: list[bytes] = ask(KvList(_NAMESPACE), list[bytes])
    live = {each.hex().encode() for each in live_families(ask)}
    ended = {key for key in keys if key.partition(b"/")[0] not in live}
    if not ended:
        return
    digests = {key: settled.digest for key in keys if (settled := _read(ask, key))}
    wanted = {digest for key, digest in digests.items() if key not in ended}
    for digest in set(digests.values()) - wanted - {_OF_NOTHING}:
        Packages(ask).delete(SPARE_PREFIX + digest)
    for key in ended:
        ask(KvDelete(_NAMESPACE, key), int)


def live_families(ask: Ask) -> Collection[ProcessId]:
    return set(ask(ListLiveFamilies(), list[ProcessId]))


def _read(ask: Ask, key: bytes) -> _Settled | None:
    value = ask(KvGet(_NAMESPACE, key), bytes | None)
    return None if value is None else msgspec.msgpack.decode(value, type=_Settled)
