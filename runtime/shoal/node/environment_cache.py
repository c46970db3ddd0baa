"""Folders that are built once and used by many, shared by the nodes of one machine.

Format 1: an entry is the folder KEY and the file KEY.lock. The file holds the folder's size once
the folder is whole, and nothing until then. Whoever uses an entry holds a shared `flock` on the
file, and whoever builds or removes it an exclusive one. Locks end with their process, so a node
that is killed leaves nothing to repair.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from shoal.model.settings import MIB
from shoal.store.disk_room import DiskRoom

MAX_CACHE_BYTES = 10 * 1024 * MIB
MAX_CACHE_ENTRIES = 100

_POLL_S = 0.02
_WATCH_S = 0.1
_LIMIT_SHARE = 0.25  # of a pod's ephemeral storage, for entries that nobody holds
_SMALL_BUILD_BYTES = 16 * MIB  # a node whose disk is short can still run a job's own code
_SEAL = ".seal"


class Deadline:
    def __init__(self, timeout_s: float) -> None:
        """-1 is never."""
        self._timeout_s = timeout_s
        self._at = time.monotonic() + timeout_s if timeout_s >= 0 else float("inf")
        self._watch: Callable[[], object] | None = None
        self._watch_at = 0.0

    @contextmanager
    def watching(self, watch: Callable[[], object]) -> Iterator[None]:
        """Within the block, checks call `watch` now and then, which may raise."""
        outer, self._watch = self._watch, watch
        try:
            yield
        finally:
            self._watch = outer

    def pause_s(self, at_most_s: float) -> float:
        """How long to wait for something before checking again."""
        return self.left_s(_WATCH_S if self._watch else at_most_s)

    def left_s(self, at_most_s: float) -> float:
        self.check()
        return max(min(self._at - time.monotonic(), at_most_s), 0.001)

    def check(self) -> None:
        if time.monotonic() >= self._at:
            raise TimeoutError(f"it took longer than setup_timeout_seconds ({self._timeout_s}).")
        if self._watch and (began := time.monotonic()) >= self._watch_at:
            self._watch()
            self._watch_at = began + max(_WATCH_S, 2 * (time.monotonic() - began))


class Hold(NamedTuple):
    """The folder stays until `lock` is closed."""

    folder: str
    lock: IO[bytes]


class Cache:
    def __init__(
        self,
        root: str,
        max_bytes: int = MAX_CACHE_BYTES,
        max_entries: int = MAX_CACHE_ENTRIES,
        room: DiskRoom | None = None,
    ) -> None:
        self.root = os.path.join(root, "environments-1")
        self._room = room if room and room.is_watched(root) else None
        limit_bytes = room and room.limit_bytes(root)
        self._max_bytes = min(max_bytes, limit_bytes * _LIMIT_SHARE) if limit_bytes else max_bytes
        self._max_entries = max_entries

    def folder_for(self, identity: object) -> str:
        return os.path.join(self.root, hashlib.sha256(repr(identity).encode()).hexdigest()[:24])

    def hold(self, identity: object, build: Callable[[str], object], deadline: Deadline) -> Hold:
        """Calls `build` with an empty folder, unless someone has done so for this identity."""
        os.makedirs(self.root, exist_ok=True)
        folder = self.folder_for(identity)
        while True:
            if lock := _try_lock(folder, fcntl.LOCK_SH):
                if _is_whole(folder):
                    os.utime(lock.fileno())
                    return Hold(folder, lock)
                lock.close()
            if lock := _try_lock(folder, fcntl.LOCK_EX):
                with lock:
                    if not _is_whole(folder):
                        _build(folder, lock, partial(self._build_within_room, build, deadline))
                        self._trim(self._max_bytes)
            else:
                time.sleep(deadline.left_s(_POLL_S))

    def hold_unchanged(
        self, identity: object, build: Callable[[str], object], deadline: Deadline
    ) -> Hold:
        """For a folder that its users can write to. Once one has, it goes to no one else."""

        def build_and_seal(folder: str) -> None:
            build(folder)
            Path(folder, _SEAL).write_text(_state_of(folder))

        generation = 0
        while True:
            hold = self.hold((identity, generation), build_and_seal, deadline)
            with suppress(OSError):
                if Path(hold.folder, _SEAL).read_text() == _state_of(hold.folder):
                    return hold
            hold.lock.close()
            deadline.check()
            generation += not self.discard(hold.folder)

    def discard(self, folder: str) -> bool:
        """False if someone holds it."""
        with suppress(FileNotFoundError):  # the whole cache has been removed
            if (lock := _try_lock(folder, fcntl.LOCK_EX)) is None:
                return False
            with lock:
                _remove(folder, lock)
        return True

    def _build_within_room(
        self, build: Callable[[str], object], deadline: Deadline, folder: str
    ) -> None:
        if (room := self._room) is None:
            build(folder)
            return
        free_bytes = shutil.disk_usage(folder).free

        def refusal() -> str:
            is_small = free_bytes - shutil.disk_usage(folder).free < _SMALL_BUILD_BYTES
            return room.limit_refusal(folder) or ("" if is_small else room.disk_refusal(folder, 0))

        def watch() -> None:
            if refusal():
                self._trim(0)
                if reason := refusal():
                    raise OSError(errno.ENOSPC, f"There is no room for the environment: {reason}")

        with deadline.watching(watch):
            build(folder)
        watch()

    def _trim(self, max_bytes: float) -> None:
        entries = []
        for name in os.listdir(self.root):
            if name.endswith(".lock"):
                path = os.path.join(self.root, name)
                with suppress(FileNotFoundError), open(path, "rb") as file:
                    used_at, size = os.fstat(file.fileno()).st_mtime, int(file.read() or 0)
                    entries.append((used_at, size, path.removesuffix(".lock")))
        count, total = len(entries), sum(size for _, size, _ in entries)
        for _, size, folder in sorted(entries):
            unwanted = not size or total > max_bytes or count > self._max_entries
            if unwanted and (lock := _try_lock(folder, fcntl.LOCK_EX)):
                with lock:
                    if size or not _is_whole(folder):
                        _remove(folder, lock)
                        count, total = count - 1, total - size


def _try_lock(folder: str, kind: int) -> IO[bytes] | None:
    lock = open(f"{folder}.lock", "ab", buffering=0)  # noqa: SIM115
    try:
        fcntl.flock(lock, kind | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(lock.fileno()), os.stat(lock.name)):  # not just removed
            return lock
    except (BlockingIOError, FileNotFoundError):
        pass
    lock.close()
    return None


def _state_of(folder: str) -> str:
    """Bytecode aside, which Python writes as it imports."""
    state = hashlib.sha256()
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(set(names) - {_SEAL}):
            found = os.lstat(path := os.path.join(parent, name))
            state.update(b"%b %d %d\0" % (os.fsencode(path), found.st_size, found.st_mtime_ns))
    return state.hexdigest()


def _is_whole(folder: str) -> bool:
    return os.path.getsize(f"{folder}.lock") > 0 and os.path.isdir(folder)


def _build(folder: str, lock: IO[bytes], build: Callable[[str], object]) -> None:
    """In place, since a virtual environment cannot be moved."""
    try:
        lock.truncate(0)
        shutil.rmtree(folder, ignore_errors=True)
        os.mkdir(folder)
        build(folder)
        sizes = (
            os.lstat(os.path.join(parent, name)).st_size
            for parent, _, names in os.walk(folder)
            for name in names
        )
        lock.write(b"%d" % max(sum(sizes), 1))
    except BaseException:
        _remove(folder, lock)
        raise


def _remove(folder: str, lock: IO[bytes]) -> None:
    lock.truncate(0)
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.isdir(folder):  # a job has left read-only folders in it
        for parent, folders, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in (".", *folders)):
                if not os.path.islink(path):
                    with suppress(OSError):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
    os.unlink(f"{folder}.lock")
