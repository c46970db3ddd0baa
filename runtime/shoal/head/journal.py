"""What the head must not forget. `journal_file.py` has its form on disk.

The head's own records are `put`, which never fails. What users ask it to keep may be large, so it
is not held in memory, and is `pack`ed first, which fails if the disk has no room for it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from shoal.head.value_files import LARGE_BYTES, Pointer, ValueFiles, pointer_in
from shoal.model.settings import MIB

if TYPE_CHECKING:
    from concurrent.futures import Future

Name = tuple[str, bytes]  # a record's kind and key


class JournalError(Exception):
    pass


class NoRoomError(Exception):
    def __init__(self, size_bytes: int, reason: str) -> None:
        super().__init__(
            f"The head's disk has no room for {in_mib(size_bytes)}: {reason}. Free some space on "
            "the disk of its journal, or enlarge it (spec.journal.size of a ShoalCluster)."
        )


def in_mib(size_bytes: int) -> str:
    return f"{size_bytes / MIB:.1f} MiB" if size_bytes > MIB // 10 else f"{size_bytes} bytes"


class Storage(Protocol):
    files: ValueFiles

    def read(self, kind: str) -> Iterator[tuple[bytes, bytes]]:
        """Keys and values, oldest write first."""

    def keys(self, kind: str) -> list[bytes]: ...

    def get(self, kind: str, key: bytes) -> bytes | None: ...

    def room_bytes(self, large: bool) -> int:
        """For users' values. It may be below 0."""

    def write(self, changes: dict[Name, bytes | None]) -> None:
        """All or nothing. None deletes. Files that are no longer pointed to go."""


class Journal:
    """Gathers changes, and commits them together before any message that tells of them leaves."""

    def __init__(self, storage: Storage, call_soon: Any) -> None:
        # Asked to free so many bytes, if it can, before a value is refused.
        self.make_room: Callable[[int], object] = lambda _: None
        self.keys = storage.keys  # of those that are committed
        self.room_bytes = storage.room_bytes
        self._storage = storage
        self._call_soon = call_soon
        self._changes: dict[Name, object] = {}
        self._replaced: list[Pointer] = []  # before they were committed

    # Reading

    def load(self, kind: str, type: Any) -> dict[bytes, Any]:
        decode = msgspec.msgpack.Decoder(type).decode
        try:
            return {key: decode(self._follow(value)) for key, value in self._storage.read(kind)}
        except OSError as error:
            raise JournalError(f"The journal is damaged: {error}.") from None

    def get(self, kind: str, key: bytes, type: Any) -> Any:
        """The record must exist. Raises OSError if its file cannot be read."""
        return msgspec.msgpack.decode(self._follow(self._stored(kind, key)), type=type)

    def get_later(self, kind: str, key: bytes, done: Callable[[bytes | OSError], object]) -> None:
        """Gives the record's MessagePack form, at once if it is small."""

        def on_read(read: Future[bytes]) -> None:
            error = read.exception()
            done(error if isinstance(error, OSError) else read.result())

        if pointer := pointer_in(value := self._stored(kind, key)):
            self._storage.files.read_later(pointer, on_read)
        else:
            done(value)

    def _stored(self, kind: str, key: bytes) -> bytes:
        if (kind, key) in self._changes:
            value = _encode(self._changes[kind, key])
        else:
            value = self._storage.get(kind, key)
        if value is None:
            raise KeyError((kind, key))
        return value

    def _follow(self, value: bytes) -> bytes:
        pointer = pointer_in(value)
        return value if pointer is None else self._storage.files.read(pointer)

    # Packing. It may commit, so it comes before any change that must go with the record.

    def pack(self, record: object) -> object:
        """What to `put` or `discard` in place of the record. Raises NoRoomError."""
        value = self._admit(record)
        if len(value) <= LARGE_BYTES:
            return msgspec.Raw(value)
        try:
            return self._storage.files.write(value)
        except OSError as error:
            raise NoRoomError(len(value), str(error.strerror)) from None

    def pack_later(self, record: object, done: Callable[[object], object]) -> None:
        """`done` gets what `pack` would return or raise, at once if the record is small."""

        def on_written(written: Future[Pointer]) -> None:
            if isinstance(error := written.exception(), OSError):
                done(NoRoomError(size_bytes, str(error.strerror)))
            else:
                done(written.result())

        try:
            size_bytes = len(value := self._admit(record))
        except NoRoomError as error:
            done(error)
            return
        if size_bytes <= LARGE_BYTES:
            done(msgspec.Raw(value))
        else:
            self._storage.files.write_later(value, on_written)

    def discard(self, packed: object) -> None:
        if isinstance(packed, Pointer):
            self._storage.files.remove(packed)

    def _admit(self, record: object) -> bytes:
        size_bytes = len(value := msgspec.msgpack.encode(record))
        large = size_bytes > LARGE_BYTES
        if (short_bytes := size_bytes - self.room_bytes(large)) > 0:
            self.make_room(short_bytes)
            if size_bytes > self.room_bytes(large):
                raise NoRoomError(size_bytes, "it is full, but for what the journal needs")
        return value

    # Writing

    def put(self, kind: str, key: bytes, record: object) -> None:
        """The record is saved as it stands at the commit. None deletes it."""
        if not self._changes:
            self._call_soon(self.commit)
        if isinstance(replaced := self._changes.get((kind, key)), Pointer):
            self._replaced.append(replaced)
        self._changes[kind, key] = record

    def move(self, kind: str, key: bytes, new_key: bytes) -> None:
        """A large record's file is not copied."""
        value = self._stored(kind, key)
        self.put(kind, new_key, pointer_in(value) or msgspec.Raw(value))
        self._changes[kind, key] = None

    def commit(self) -> None:
        changes, self._changes = self._changes, {}
        if changes:
            self._storage.write({name: _encode(record) for name, record in changes.items()})
        while self._replaced:
            self.discard(self._replaced.pop())


def _encode(record: object) -> bytes | None:
    if record is None:
        return None
    return record.encode() if isinstance(record, Pointer) else msgspec.msgpack.encode(record)
