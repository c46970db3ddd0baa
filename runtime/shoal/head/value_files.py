"""The journal's large values, a file each, for which a record holds a pointer.

A file is durable before its pointer is committed, and is removed after its pointer has gone. So a
crash can only leave a file that nothing points to, and the next start removes it.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

import msgspec

from shoal.model.settings import KIB

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

FOLDER_NAME = "journal-files"
LARGE_BYTES = 128 * KIB
POINTER_MARK = b"\xc1"  # the one byte that MessagePack never uses

_T = TypeVar("_T")
CallFromThread = Callable[[Callable[[], object]], object]


class DamagedError(OSError):
    pass


class Pointer(msgspec.Struct, frozen=True):
    name: str
    size_bytes: int
    crc: int

    def encode(self) -> bytes:
        return POINTER_MARK + msgspec.msgpack.encode(self)


def pointer_in(value: bytes | None) -> Pointer | None:
    if value is None or not value.startswith(POINTER_MARK):
        return None
    return msgspec.msgpack.decode(value[1:], type=Pointer)


class ValueFiles:
    """One thread works through the writes, reads and removals in the order that they were asked."""

    def __init__(self, parent: str, durable: bool, call_from_thread: CallFromThread) -> None:
        self._folder = os.path.join(parent, FOLDER_NAME)
        self._durable = durable
        self._call_from_thread = call_from_thread
        self._leaving: set[Pointer] = set()

    @cached_property
    def _thread(self) -> ThreadPoolExecutor:
        from concurrent.futures import ThreadPoolExecutor  # only now, to start quickly

        return ThreadPoolExecutor(1, "shoal-files")

    def leaving_bytes(self) -> int:
        """Room that is free by the time of any write that is asked for now."""
        return sum(pointer.size_bytes for pointer in self._leaving.copy())

    def write(self, value: bytes) -> Pointer:
        return self._thread.submit(self._write, value).result()

    def write_later(self, value: bytes, done: Callable[[Future[Pointer]], object]) -> None:
        self._later(partial(self._write, value), done)

    def read(self, pointer: Pointer) -> bytes:
        path = os.path.join(self._folder, pointer.name)
        try:
            with open(path, "rb") as file:
                value = file.read()
        except FileNotFoundError:
            raise DamagedError(f"{path} is missing") from None
        if (len(value), zlib.crc32(value)) != (pointer.size_bytes, pointer.crc):
            raise DamagedError(f"{path} fails its checksum")
        return value

    def read_later(self, pointer: Pointer, done: Callable[[Future[bytes]], object]) -> None:
        self._later(partial(self.read, pointer), done)

    def remove(self, pointer: Pointer) -> None:
        def work() -> None:
            self._unlink(pointer.name)
            self._leaving.discard(pointer)

        self._leaving.add(pointer)
        self._thread.submit(work)

    def keep_only(self, pointers: Iterable[Pointer]) -> None:
        with suppress(FileNotFoundError):
            for name in set(os.listdir(self._folder)) - {each.name for each in pointers}:
                self._unlink(name)

    def close(self) -> None:
        self._thread.shutdown()

    def _later(self, work: Callable[[], _T], done: Callable[[Future[_T]], object]) -> None:
        future = self._thread.submit(work)
        future.add_done_callback(lambda ended: self._call_from_thread(partial(done, ended)))

    def _write(self, value: bytes) -> Pointer:
        pointer = Pointer(os.urandom(16).hex(), len(value), zlib.crc32(value))
        with suppress(FileExistsError):
            os.mkdir(self._folder, 0o700)
            self._sync(os.path.dirname(self._folder))
        try:
            with open(os.path.join(self._folder, pointer.name), "xb") as file:
                file.write(value)
                file.flush()
                if self._durable:
                    os.fsync(file.fileno())
            self._sync(self._folder)
        except OSError:
            self._unlink(pointer.name)
            raise
        return pointer

    def _sync(self, folder: str) -> None:
        if self._durable:
            fd = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(fd)
            finally:
                os.close(fd)

    def _unlink(self, name: str) -> None:
        with suppress(OSError):  # the next start tries again
            os.unlink(os.path.join(self._folder, name))
