"""What the head must not forget, in one SQLite file.

The file holds the latest form of each record and no history, so it does not grow with time.

Format 1: the table `records (kind, key, value, crc)`. `value` is the MessagePack form of the
Struct that the kind stands for, and `crc` is the CRC-32 of the other three columns. A new field
with a default needs no new format; any other change does, with a migration from each older one.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from typing import Any, Protocol

import msgspec

FORMAT_VERSION = 1
FILE_NAME = "journal.sqlite"

_APPLICATION_ID = 0x53484F4C  # "SHOL"
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE records (kind TEXT, key BLOB, value BLOB, crc INTEGER, PRIMARY KEY (kind, key));
"""


class JournalError(Exception):
    pass


class Storage(Protocol):
    def read(self, kind: str) -> Iterator[tuple[bytes, bytes]]:
        """Keys and values, oldest write first."""

    def write(self, changes: dict[tuple[str, bytes], bytes | None]) -> None:
        """All or nothing. None deletes."""


def _crc(kind: str, key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(kind.encode() + key))


class JournalFile:
    def __init__(self, folder: str, durable: bool = True) -> None:
        """Without `durable`, it survives its process and not its machine."""
        self.path = os.path.join(folder, FILE_NAME)
        sync = f"PRAGMA synchronous = {'FULL' if durable else 'OFF'};"
        try:
            os.makedirs(folder, 0o700, exist_ok=True)
            self._lock = os.open(folder, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise JournalError(f"Another head is using the journal in {folder}.") from None
        except OSError as error:
            raise JournalError(f"The journal cannot be kept in {folder}: {error}") from None
        try:
            self._check() if os.path.exists(self.path) else self._create(sync, durable)
        except BaseException:
            os.close(self._lock)
            raise
        self._db = sqlite3.connect(self.path)
        # Not WAL: SQLite drops a damaged tail of that log in silence, commits and all.
        self._db.executescript(
            f"{sync} PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = TRUNCATE;"
        )

    def _create(self, sync: str, durable: bool) -> None:
        """Under another name first, so that a journal that exists is always a whole one."""
        draft = f"{self.path}.new"
        try:
            open(draft, "wb").close()
            with closing(sqlite3.connect(draft)) as db:
                db.executescript(f"{sync} PRAGMA journal_mode = OFF; {_SCHEMA}")
            os.replace(draft, self.path)
            if durable:
                os.fsync(self._lock)
        except (OSError, sqlite3.Error) as error:
            raise JournalError(f"The journal {self.path} cannot be made: {error}") from None

    def _check(self) -> None:
        """Reads a copy, since SQLite may write to a file that it opens."""
        try:
            with tempfile.TemporaryDirectory() as scratch:
                copy = shutil.copy(self.path, scratch)
                if os.path.exists(rollback := f"{self.path}-journal"):
                    shutil.copy(rollback, scratch)
                with closing(sqlite3.connect(copy)) as db:
                    problem = _find_problem(db)
        except (sqlite3.Error, UnicodeDecodeError) as error:
            problem = f"is damaged ({error})"
        except OSError as error:
            problem = f"cannot be read ({error})"
        if problem:
            raise JournalError(
                f"The journal {self.path} {problem}. It has not been changed. To start an empty "
                "cluster, move it away."
            )

    def read(self, kind: str) -> Iterator[tuple[bytes, bytes]]:
        query = "SELECT key, value FROM records WHERE kind = ? ORDER BY rowid"
        return iter(self._db.execute(query, (kind,)).fetchall())

    def write(self, changes: dict[tuple[str, bytes], bytes | None]) -> None:
        with self._db:
            self._db.executemany(
                "DELETE FROM records WHERE kind = ? AND key = ?",
                [name for name, value in changes.items() if value is None],
            )
            self._db.executemany(
                "REPLACE INTO records VALUES (?, ?, ?, ?)",
                [(*name, v, _crc(*name, v)) for name, v in changes.items() if v is not None],
            )

    def close(self) -> None:
        self._db.close()
        os.close(self._lock)


def _find_problem(db: sqlite3.Connection) -> str:
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        return "is damaged, or is not a Shoal journal"
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
        return f"has format {version}, from a newer Shoal; this one reads up to {FORMAT_VERSION}"
    if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        return f"is damaged ({verdict})"
    for kind, key, value, crc in db.execute("SELECT kind, key, value, crc FROM records"):
        if (type(kind), type(key), type(value)) != (str, bytes, bytes) or crc != _crc(
            kind, key, value
        ):
            return "is damaged (a record fails its checksum)"
    return ""


class Journal:
    """Gathers changes, and commits them together before any message that tells of them leaves."""

    def __init__(self, storage: Storage, call_soon: Any) -> None:
        self._storage = storage
        self._call_soon = call_soon
        self._changes: dict[tuple[str, bytes], object] = {}

    def load(self, kind: str, type: Any) -> dict[bytes, Any]:
        decode = msgspec.msgpack.Decoder(type).decode
        return {key: decode(value) for key, value in self._storage.read(kind)}

    def put(self, kind: str, key: bytes, record: object) -> None:
        """The record is saved as it stands at the commit. None deletes it."""
        if not self._changes:
            self._call_soon(self.commit)
        self._changes[kind, key] = record

    def commit(self) -> None:
        changes, self._changes = self._changes, {}
        encode = msgspec.msgpack.encode
        if changes:
            self._storage.write({k: None if v is None else encode(v) for k, v in changes.items()})
