"""Uploaded archives: which the head takes, and which make way.

An upload is promised its room when it begins, arrives in chunks, and becomes a package in one
commit. Its chunks are in the journal, so it can go on after the head restarts. One that falls
silent is dropped.

What a running job or a live actor needs stays, and so does what is named in `NEEDS`. The rest goes
when room is wanted, least recently used first. Spares then go too, except for another spare.
Nothing goes unless that is enough.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from shoal.head.answers import Refusal, answers, reply
from shoal.head.journal import Journal, NoRoomError, in_mib
from shoal.head.pacing import Pacing
from shoal.head.package_storage import Batch, PackageStorage
from shoal.head.value_files import DamagedError
from shoal.model.settings import GIB, MAX_STORED_BYTES, MAX_STORED_PACKAGES
from shoal.wire.host import Host, Link
from shoal.wire.messages import packages as api
from shoal.wire.messages.head import Answer
from shoal.wire.messages.packages import CHUNK_BYTES, SPARE_PREFIX, Package
from shoal.wire.routing import handles

# Between an upload and the start of its job, nothing else shows that a package is wanted.
FRESH_S = 120.0
# An upload is dropped after so long without a chunk: the first if its room is wanted.
STALLED_S = 20.0
ABANDONED_S = 60.0

_SWEEP_S = 10.0
_HOLDERS_BEFORE_PRUNING = 100


class Users(Struct):
    jobs: set[str]  # ids in hex, of those that run or that a detached actor carries on
    runtime_envs: set[str]  # of the live actors


class _Upload(Struct):
    heard_at: float
    promised_bytes: int = 0
    chunks: int = 0

    @property
    def size_bytes(self) -> int:
        return max(self.promised_bytes, self.chunks * CHUNK_BYTES)

    @property
    def awaited_bytes(self) -> int:
        return self.size_bytes - self.chunks * CHUNK_BYTES


def _total(packages: dict[str, Package]) -> int:
    return sum(each.size_bytes for each in packages.values())


def _check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.+-]{0,199}", name, re.ASCII):
        raise Refusal(f"{name!r} cannot be the name of a package.")


class Packages:
    def __init__(
        self, host: Host, journal: Journal, storage: PackageStorage, users: Callable[[], Users]
    ) -> None:
        self._host = host
        self._journal = journal
        self._storage = storage
        self._users = users
        self._uploads: dict[Batch, _Upload] = {}
        self._pacing = Pacing(host)
        self._sweep()

    # Reading

    @answers(api.FindPackage)
    def on_find(self, _link: Link, request: api.FindPackage) -> Package | None:
        _check_name(name := request.name)
        if (package := self._whole(name)) is None:
            return None
        package.used_at = self._host.wall_time()
        self._storage.save(name, package)
        if request.job_id:
            if len(holders := self._storage.holders(name)) > _HOLDERS_BEFORE_PRUNING:
                for job in set(holders) - self._users().jobs:
                    self._storage.release(name, job)
            self._storage.hold(name, request.job_id.hex())
        return package

    @handles(api.GetChunk)
    def on_get_chunk(self, link: Link, request: api.GetChunk) -> None:
        self._pacing.add(link, partial(self._send_chunk, link, request))

    def _send_chunk(self, link: Link, request: api.GetChunk, sent: Callable[[], None]) -> None:
        def answer(encoded: bytes | OSError) -> None:
            sent()
            if not isinstance(encoded, OSError):
                link.send(Answer(request.request_id, encoded))
                return
            text = f"The head cannot read the package {request.name}: {encoded}."
            if isinstance(encoded, DamagedError):
                self._delete(request.name, request.digest)  # or the next upload would be skipped
                text += " Upload it again."
            reply(link, request, Refusal(text))

        if self._storage.has_chunk(batch := (request.name, request.digest), request.index):
            self._storage.get_chunk(batch, request.index, answer)
        else:
            sent()
            reply(link, request, None)

    def _whole(self, name: str) -> Package | None:
        if (package := self._storage.about(name)) is None or not package.complete:
            return None
        if not self._storage.has_chunks((name, package.digest), package.chunks):
            self._storage.delete(name)
            return None
        return package

    # Writing

    @answers(api.BeginPackage)
    def on_begin(self, _link: Link, request: api.BeginPackage) -> bool:
        _check_name(name := request.name)
        size_bytes, is_spare = request.size_bytes, name.startswith(SPARE_PREFIX)
        self._uploads.pop((name, request.upload_id), None)
        packages = self._survey()
        if self._shortfall(packages, size_bytes) > 0:
            self._drop_silent(STALLED_S)
        short_bytes = self._shortfall(packages, size_bytes)
        surplus = len({name, *packages, *(each for each, _ in self._uploads)}) - MAX_STORED_PACKAGES
        if short_bytes > 0 or surplus > 0:
            if any(each == name for each, _ in self._uploads):
                return False  # once that has come, this one may not be needed
            victims = self._dispensable(packages, spares_too=not is_spare)
            if not self._evict(victims, short_bytes, surplus):
                hope_bytes = _total(victims) + self._unfinished_bytes()
                if surplus <= 0 and not is_spare and short_bytes <= hope_bytes:
                    return False  # their uploaders may have vanished
                raise Refusal(self._why_not(packages, size_bytes))
        self._uploads[name, request.upload_id] = _Upload(self._host.now(), size_bytes)
        return True

    @handles(api.PutChunk)
    def on_put_chunk(self, link: Link, request: api.PutChunk) -> None:
        batch, index = (request.name, request.upload_id), request.index

        def keep(packed: object) -> None:
            if isinstance(packed, NoRoomError):
                self._drop(batch)
                reply(link, request, Refusal(f"The upload of {batch[0]} was refused. {packed}"))
            elif index and not self._storage.has_chunk(batch, index - 1):
                self._journal.discard(packed)
                reply(link, request, _dropped(batch[0]))
            else:
                self._storage.put_chunk(batch, index, packed)
                upload = self._uploads.setdefault(batch, _Upload(0.0))
                upload.heard_at, upload.chunks = self._host.now(), index + 1
                reply(link, request, None)

        data, request.data = request.data, b""  # not to be held while its copy is written
        self._journal.pack_later(data, keep)

    @answers(api.FinishPackage)
    def on_finish(self, _link: Link, request: api.FinishPackage) -> None:
        _check_name(name := request.name)
        package, batch, known = request.package, (name, request.upload_id), self._whole(name)
        if self._storage.has_chunks(batch, package.chunks):
            if known is not None:
                self._storage.delete_chunks((name, known.digest))
            self._storage.move_chunks(batch, (name, package.digest), package.chunks)
        elif known is None or known.digest != package.digest:  # else it is a repeat
            raise _dropped(name)
        self._uploads.pop(batch, None)
        package.used_at, package.complete = self._host.wall_time(), True
        self._storage.save(name, package)

    @answers(api.AbandonPackage)
    def on_abandon(self, _link: Link, request: api.AbandonPackage) -> None:
        self._drop((request.name, request.upload_id))

    @answers(api.DeletePackage)
    def on_delete(self, _link: Link, request: api.DeletePackage) -> None:
        self._delete(request.name, request.digest)

    def _delete(self, name: str, digest: str) -> None:
        if (package := self._storage.about(name)) is not None and digest in ("", package.digest):
            self._storage.delete(name)

    # Room

    def make_room(self, short_bytes: int) -> None:
        """For any value that the journal would have to refuse."""
        packages = self._survey()
        if (short_bytes := short_bytes - self._drop_silent(STALLED_S)) > 0:
            self._evict(self._dispensable(packages, spares_too=True), short_bytes, 0)

    def _unfinished_bytes(self) -> int:
        return sum(upload.size_bytes for upload in self._uploads.values())

    def _disk_room(self) -> int:
        awaited_bytes = sum(upload.awaited_bytes for upload in self._uploads.values())
        return self._journal.room_bytes(True) - awaited_bytes

    def _shortfall(self, packages: dict[str, Package], size_bytes: int) -> int:
        kept_bytes = _total(packages) + self._unfinished_bytes()
        return size_bytes - min(MAX_STORED_BYTES - kept_bytes, self._disk_room())

    def _dispensable(self, packages: dict[str, Package], spares_too: bool) -> dict[str, Package]:
        """In the order in which they go."""
        users, stale_before = self._users(), self._host.wall_time() - FRESH_S
        held = {name for name, job in self._storage.holds() if job in users.jobs}
        envs = "\n".join([*users.runtime_envs, *self._storage.needs()])
        oldest_first = sorted(packages, key=lambda name: packages[name].used_at)
        spares = [name for name in oldest_first if name.startswith(SPARE_PREFIX)]
        unwanted = [
            name
            for name in oldest_first
            if packages[name].used_at <= stale_before
            and not (name.startswith(SPARE_PREFIX) or name in held or name in envs)
        ]
        return {name: packages[name] for name in unwanted + (spares if spares_too else [])}

    def _evict(self, victims: dict[str, Package], short_bytes: int, surplus: int) -> bool:
        if len(victims) < surplus or _total(victims) < short_bytes:
            return False
        for name, package in victims.items():
            if short_bytes <= 0 and surplus <= 0:
                break
            self._storage.delete(name)
            short_bytes, surplus = short_bytes - package.size_bytes, surplus - 1
        self._journal.commit()  # only then do their files go
        return True

    def _why_not(self, packages: dict[str, Package], size_bytes: int) -> str:
        kept = f"its {len(packages)} packages ({in_mib(_total(packages))}) are in use or new"
        if size_bytes <= (room_bytes := self._disk_room()):
            return (
                f"The cluster has no room for a package of {in_mib(size_bytes)}. It keeps up to "
                f"{MAX_STORED_PACKAGES} packages and {MAX_STORED_BYTES // GIB} GiB, and too many "
                f"of {kept}. Wait for jobs to end, or upload less."
            )
        reason = f"it is too full, with {in_mib(max(room_bytes, 0))} left for uploads"
        if packages:
            reason += f", and too many of {kept}"
        return f"The upload was refused. {NoRoomError(size_bytes, reason)}"

    # Unfinished uploads

    def _survey(self) -> dict[str, Package]:
        """The complete packages. It also notes uploads that were begun without this head."""
        counts, packages, now = self._storage.chunk_counts(), {}, self._host.now()
        for name, package in self._storage.all().items():
            if package.complete:
                packages[name] = package
                del counts[name, package.digest]
                self._uploads.pop((name, package.digest), None)
            else:
                counts[name, package.digest] += 0
        for batch, count in counts.items():
            if (upload := self._uploads.setdefault(batch, _Upload(now))).chunks != count:
                upload.heard_at, upload.chunks = now, count
        return packages

    def _drop_silent(self, silence_s: float) -> int:
        """After a survey. Returns about how many bytes that freed."""
        heard_by, freed_bytes = self._host.now() - silence_s, 0
        for batch, upload in list(self._uploads.items()):
            if upload.heard_at <= heard_by:
                freed_bytes += upload.chunks * CHUNK_BYTES
                self._drop(batch)
        self._journal.commit()
        return freed_bytes

    def _drop(self, batch: Batch) -> None:
        self._uploads.pop(batch, None)
        self._storage.delete_chunks(batch)
        if (package := self._storage.about(batch[0])) is not None and package.digest == batch[1]:
            self._storage.delete(batch[0])

    def _sweep(self) -> None:
        self._survey()
        if self._uploads:
            self._drop_silent(ABANDONED_S)
        self._host.call_later(_SWEEP_S, self._sweep)


def _dropped(name: str) -> Refusal:
    return Refusal(f"The upload of {name} stalled, and the head dropped it. Upload it again.")
