"""The journal on disk: an SQLite file, and the files of its large values beside it.

It holds the latest form of each record and no history, so it does not grow with time.

Format 1: the table `records (kind, key, value, crc)`. `value` is the MessagePack form of the
Struct that the kind stands for, and `crc` is the CRC-32 of the other three columns. A new field
with a default needs no new format; any other change does, with a migration from each older one.

Format 2: `value` may instead point to a file (`value_files.py`), and a dead actor may be dormant.
Every journal of format 1 is also one of format 2. So the migration raises the number, and then
moves large values out a few at a time. It can stop anywhere, and the next start carries on.
"""

from __future__ import annotations

import fcntl
import math
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial

from shoal.head.journal import JournalError, Name
from shoal.head.journal_disk import Allowance, Disk
from shoal.head.value_files import (
    FOLDER_NAME,
    LARGE_BYTES,
    CallFromThread,
    Pointer,
    ValueFiles,
    pointer_in,
)
from shoal.model.settings import MIB

FORMAT_VERSION = 2
FILE_NAME = "journal.sqlite"

_APPLICATION_ID = 0x53484F4C  # "SHOL"
_SCHEMA = f"""
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE records (kind TEXT, key BLOB, value BLOB, crc INTEGER, PRIMARY KEY (kind, key));
"""
# Not WAL: SQLite drops a damaged tail of that log in silence, commits and all. With PERSIST the
# rollback file keeps its room on a disk that fills. With `secure_delete`, or if it shrank the file
# as well, a deletion would need as much room as it frees.
_MODES = f"""
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = PERSIST;
    PRAGMA journal_size_limit = {MIB};
    PRAGMA secure_delete = OFF;
"""
_UPGRADE = f"PRAGMA user_version = {FORMAT_VERSION};"
_UNUSED_PAGES_KEPT = 256
_MOVED_AT_ONCE_BYTES = 32 * MIB


def _crc(kind: str, key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(kind.encode() + key))


def _give_up(problem: str) -> None:
    raise JournalError(problem)


class JournalFile:
    def __init__(
        self,
        folder: str,
        durable: bool = True,
        call_from_thread: CallFromThread = lambda callback: callback(),
        wait_for_room: Callable[[str], object] = _give_up,
        allowance: Allowance = lambda: math.inf,
    ) -> None:
        """Without `durable`, it survives its process and not its machine.

        A write that fails with the reserve used up is tried again when `wait_for_room` returns.
        """
        self.path = os.path.join(folder, FILE_NAME)
        self.files = ValueFiles(folder, durable, call_from_thread)
        self._wait_for_room = wait_for_room
        self._pointers: dict[Name, Pointer] = {}
        sync = f"PRAGMA synchronous = {'FULL' if durable else 'OFF'};"
        with ExitStack() as opened:
            try:
                os.makedirs(folder, 0o700, exist_ok=True)
                opened.callback(os.close, lock := os.open(folder, os.O_RDONLY))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._disk = Disk(folder, keeps_reserve=durable, allowance=allowance)
                if not os.path.exists(self.path):
                    self._create(sync)
                    if durable:
                        os.fsync(lock)
                self._db = opened.enter_context(closing(sqlite3.connect(self.path)))
                self._check()
                self._db.executescript(sync + _MODES)
                self.files.keep_only(self._pointers.values())
                self._migrate()
            except BlockingIOError:
                raise JournalError(f"Another head is using the journal in {folder}.") from None
            except (OSError, sqlite3.Error) as error:
                raise JournalError(f"The journal cannot be kept in {folder}: {error}") from None
            self._disk.fill_reserve()
            self._opened = opened.pop_all()

    # Opening

    def _create(self, sync: str) -> None:
        """Under another name first, so that a journal that exists is always a whole one."""
        draft = f"{self.path}.new"
        open(draft, "wb").close()
        with closing(sqlite3.connect(draft)) as db:
            db.executescript(f"{sync} PRAGMA journal_mode = OFF; {_SCHEMA}")
        with suppress(FileNotFoundError):  # it would be played back into the new file
            os.unlink(f"{self.path}-journal")
        os.replace(draft, self.path)

    def _check(self) -> None:
        """It writes nothing, except that SQLite undoes a commit which a crash cut short."""
        try:
            problem = self._find_problem()
        except (sqlite3.Error, UnicodeDecodeError) as error:
            problem = f"is damaged ({error})"
        if problem:
            raise JournalError(
                f"The journal {self.path} {problem}. It has not been changed. To start an empty "
                f"cluster, move it away, and {FOLDER_NAME} with it."
            )

    def _find_problem(self) -> str:
        if not os.path.getsize(self.path):  # SQLite would take it for a new one
            return "is damaged (it is empty)"
        if self._pragma("application_id") != _APPLICATION_ID:
            return "is damaged, or is not a Shoal journal"
        if (found := self._pragma("user_version")) > FORMAT_VERSION:
            return f"has format {found}, from a newer Shoal; this one reads up to {FORMAT_VERSION}"
        if (verdict := self._db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            return f"is damaged ({verdict})"
        with closing(self._db.execute("SELECT kind, key, value, crc FROM records")) as rows:
            for kind, key, value, crc in rows:
                well_typed = (type(kind), type(key), type(value)) == (str, bytes, bytes)
                if not well_typed or crc != _crc(kind, key, value):
                    return "is damaged (a record fails its checksum)"
                if pointer := pointer_in(value):
                    self._pointers[kind, key] = pointer
        return ""

    def _migrate(self) -> None:
        if self._pragma("user_version") < FORMAT_VERSION:
            self._insist(partial(self._db.executescript, _UPGRADE))
        if self._pragma("auto_vacuum") == 1:  # FULL
            self._insist(partial(self._db.executescript, "PRAGMA auto_vacuum = INCREMENTAL;"))
        self._shrink(0)
        # From the end of the file, which then shrinks with few pages moved.
        query = "SELECT kind, key, length(value) FROM records WHERE length(value) > ?"
        large = self._db.execute(f"{query} ORDER BY rowid DESC", (LARGE_BYTES,)).fetchall()
        moved: dict[Name, Pointer] = {}
        for kind, key, size_bytes in large:
            batch_bytes = size_bytes + sum(each.size_bytes for each in moved.values())
            if batch_bytes > _MOVED_AT_ONCE_BYTES or self._disk.room_for_large() < size_bytes:
                self._point_to(moved)
            if self._disk.free_bytes() > size_bytes + LARGE_BYTES:
                with suppress(OSError):  # it is as good where it is
                    moved[kind, key] = self.files.write(self.get(kind, key) or b"")
        self._point_to(moved)

    def _point_to(self, moved: dict[Name, Pointer]) -> None:
        """Empties `moved`. The records keep their order."""
        rows = [(v := each.encode(), _crc(*name, v), *name) for name, each in moved.items()]
        update = "UPDATE records SET value = ?, crc = ? WHERE kind = ? AND key = ?"

        def commit() -> None:
            with self._db:
                self._db.executemany(update, rows)

        self._insist(commit)
        self._pointers.update(moved)
        moved.clear()
        self._shrink(0)

    # Storage

    def read(self, kind: str) -> Iterator[tuple[bytes, bytes]]:
        # Sorting the values themselves would copy them to a temporary file.
        query = """SELECT key, value FROM records
            WHERE rowid IN (SELECT rowid FROM records WHERE kind = ?) ORDER BY rowid"""
        return self._db.execute(query, (kind,))

    def keys(self, kind: str) -> list[bytes]:
        query = "SELECT key FROM records WHERE kind = ? ORDER BY rowid"
        return [key for (key,) in self._db.execute(query, (kind,))]

    def get(self, kind: str, key: bytes) -> bytes | None:
        query = "SELECT value FROM records WHERE kind = ? AND key = ?"
        rows = self._db.execute(query, (kind, key)).fetchall()
        return rows[0][0] if rows else None

    def room_bytes(self, large: bool) -> int:
        if large:
            return self._disk.room_for_large() + self.files.leaving_bytes()
        return self._disk.room_for_small() + self.files.leaving_bytes()

    def write(self, changes: dict[Name, bytes | None]) -> None:
        def commit() -> None:
            with self._db:
                self._db.executemany(
                    "DELETE FROM records WHERE kind = ? AND key = ?",
                    [name for name, value in changes.items() if value is None],
                )
                self._db.executemany(
                    "REPLACE INTO records VALUES (?, ?, ?, ?)",
                    [(*name, v, _crc(*name, v)) for name, v in changes.items() if v is not None],
                )

        self._insist(commit)
        before = {self._pointers.pop(name) for name in changes if name in self._pointers}
        after = {name: pointer for name, value in changes.items() if (pointer := pointer_in(value))}
        self._pointers.update(after)
        for pointer in before.difference(after.values()):
            self.files.remove(pointer)
        self._shrink(_UNUSED_PAGES_KEPT)
        self._disk.fill_reserve()

    def close(self) -> None:
        self._shrink(0)
        self.files.close()
        self._opened.close()

    def _insist(self, commit: Callable[[], object]) -> None:
        attempt = 0
        while True:
            try:
                commit()
                return
            except sqlite3.OperationalError as error:
                if self._disk.release_reserve(attempt):
                    attempt += 1
                else:
                    self._wait_for_room(f"The journal {self.path} cannot be written: {error}.")

    def _shrink(self, kept_pages: int) -> None:
        """In steps, since each needs room to be undone. They grow with the room that they free."""
        with suppress(sqlite3.OperationalError):
            while (unused := self._pragma("freelist_count")) > kept_pages:
                fitting = self._disk.free_bytes() // (4 * self._pragma("page_size"))
                self._db.executescript(f"PRAGMA incremental_vacuum({min(unused, 1 + fitting)});")
                if self._pragma("freelist_count") >= unused:
                    return

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchall()[0][0])
