"""Shared memory in this process's address space, and the buffers that keep it there.

This calls libc because `mmap.mmap` holds a descriptor for each mapping, cannot align one to a huge
page, and holds the GIL while it copies or advises.
"""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import time
import weakref
from collections.abc import Callable, Sequence
from ctypes import c_int, c_int64, c_size_t, c_ssize_t, c_void_p

from shoal.model.raw_memory import Exporter, view_at
from shoal.model.settings import KIB
from shoal.store.allocator import CHUNK_BYTES
from shoal.store.copying import in_parts
from shoal.store.index import INDEX_BYTES, Index

_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000
_MADV_POPULATE_READ = 22
_MADV_COLLAPSE = 25
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
_MAP_FAILED = c_void_p(-1).value
_RELEASE_GIL_BYTES = 256 * KIB
_SLOW_HUGE_PAGE_S = 0.0015  # about what a chunk of small pages takes
_SMALL_CHUNKS_AFTER_SLOW = 64
_MOST_PRIVATE_MAPPINGS = 10_000  # each takes up to three of the 65,530 that Linux allows a process

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, c_int64]
_libc.mmap.restype = c_void_p
_libc.munmap.argtypes = [c_void_p, c_size_t]
_libc.madvise.argtypes = [c_void_p, c_size_t, c_int]


class _PyBuffer(ctypes.Structure):
    _fields_ = [("address", c_void_p), ("rest", c_ssize_t * 15)]


_get_buffer = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, c_void_p, c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, c_void_p)(("PyBuffer_Release", ctypes.pythonapi))


def address_of(data: bytes | memoryview) -> int:
    """Where contiguous bytes lie. `from_buffer` would refuse read-only ones."""
    buffer = _PyBuffer()
    _get_buffer(data, ctypes.byref(buffer), 0)
    address: int = buffer.address or 0
    _release_buffer(ctypes.byref(buffer))
    return address


def _map(address: int | None, size_bytes: int, access: int, flags: int, fd: int, start: int) -> int:
    mapped: int = _libc.mmap(address, size_bytes, access, flags, fd, start)
    if mapped == _MAP_FAILED:
        code = ctypes.get_errno()
        raise OSError(code, f"Cannot map {size_bytes} bytes: {os.strerror(code)}")
    return mapped


class _PinExporter(Exporter):
    __slots__ = ("slot", "on_release")
    slot: int
    on_release: Callable[[int], None]

    def __del__(self) -> None:
        self.on_release(self.slot)


def is_pinned(view: memoryview) -> bool:
    """Whether it keeps an object in the store, as its copy-on-write twin also does."""
    exporter: object = view.obj
    if type(exporter) is Exporter and type(exporter.holds) is tuple:
        return any(type(each) is memoryview and is_pinned(each) for each in exporter.holds)
    return type(exporter) is _PinExporter


class Mapping:
    """Unmapped when the last reference to it goes, and every view holds one."""

    def __init__(self, address: int, size_bytes: int) -> None:
        self.address = address
        self.size_bytes = size_bytes
        # Not at exit: other threads may still be reading.
        weakref.finalize(self, _libc.munmap, address, size_bytes).atexit = False

    def view(self, offset: int, size_bytes: int) -> memoryview:
        return view_at(self.address + offset, size_bytes, self)

    def pinned_view(
        self, offset: int, size_bytes: int, slot: int, on_release: Callable[[int], None]
    ) -> memoryview:
        exporter = _PinExporter.from_address(self.address + offset)
        exporter.holds, exporter.slot, exporter.on_release = self, slot, on_release
        return memoryview(exporter).cast("B")[:size_bytes].toreadonly()

    def reopen(self) -> int:
        """A new descriptor of the mapped file."""
        raise NotImplementedError


def keep_open(fd: int) -> Mapping:
    """Holds the open file, and so its locks, without a descriptor."""
    return Mapping(_map(None, 1, 0, mmap.MAP_SHARED, fd, 0), 1)


def _map_aligned(size_bytes: int, flags: int, fd: int, start: int) -> tuple[int, Mapping]:
    """An address at which the file's huge pages can be mapped whole, and what keeps it."""
    anywhere = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    room_bytes = size_bytes + CHUNK_BYTES
    room = Mapping(_map(None, room_bytes, 0, anywhere, -1, 0), room_bytes)
    address = room.address + (start - room.address) % CHUNK_BYTES
    return _map(address, size_bytes, _READ_WRITE, flags | _MAP_FIXED, fd, start), room


_private: weakref.WeakSet[Mapping] = weakref.WeakSet()
_shared: weakref.WeakValueDictionary[int, Mapping] = weakref.WeakValueDictionary()


class FileMapping(Mapping):
    """A fallback file, read-only."""

    def __init__(self, path: str, size_bytes: int) -> None:
        self._path = path
        size_bytes = max(size_bytes, 1)
        fd = self.reopen()
        try:
            if os.fstat(fd).st_size < size_bytes:  # reading past the end would be a SIGBUS
                raise FileNotFoundError(errno.ENOENT, "The file has been cut short", path)
            address = _map(None, size_bytes, mmap.PROT_READ, mmap.MAP_SHARED, fd, 0)
        finally:
            os.close(fd)
        super().__init__(address, size_bytes)
        _shared[address] = self

    def reopen(self) -> int:
        return os.open(self._path, os.O_RDONLY)


class ArenaMapping(Mapping):
    def __init__(self, fd: int) -> None:
        """Takes over `fd`."""
        self.fd = fd
        weakref.finalize(self, os.close, fd).atexit = False
        size_bytes = os.fstat(fd).st_size
        self.address, self._reservation = _map_aligned(size_bytes, mmap.MAP_SHARED, fd, 0)
        self.size_bytes = size_bytes
        _libc.madvise(self.address, size_bytes, mmap.MADV_DONTDUMP)
        self._bytes = self._reservation.view(self.address - self._reservation.address, size_bytes)
        self.index = Index(self._bytes[-INDEX_BYTES:])
        self._prepared = bytearray(size_bytes // CHUNK_BYTES)
        self._page_returns = 0
        self._small_chunks_left = 0
        _shared[self.address] = self

    def reopen(self) -> int:
        return os.dup(self.fd)

    def write(self, offset: int, data: memoryview) -> None:
        size_bytes = len(data)
        self.prepare(offset, size_bytes)
        if size_bytes < _RELEASE_GIL_BYTES:
            self._bytes[offset : offset + size_bytes] = data
        else:
            to, source = self.address + offset, address_of(data)
            in_parts(size_bytes, lambda at, count: ctypes.memmove(to + at, source + at, count))

    def write_parts(
        self, place: int, size_bytes: int, parts: Sequence[tuple[int, bytes | memoryview]]
    ) -> None:
        """Flat bytes, each at its offset within an object. It keeps the GIL."""
        self.prepare(place, size_bytes)
        room = self._bytes[place : place + size_bytes]
        for offset, data in parts:
            room[offset : offset + len(data)] = data

    def prepare(self, offset: int, size_bytes: int) -> None:
        """Map the range before it is written: a fault for each small page costs more than the copy.

        `pwrite` fills new pages faster still, but its lock lets only one writer on the node do so.
        """
        prepared, stop = self._prepared, -(-(offset + size_bytes) // CHUNK_BYTES)
        chunk = offset // CHUNK_BYTES
        while (chunk := prepared.find(0, chunk, stop)) >= 0:
            prepared[chunk] = 1
            address = self.address + chunk * CHUNK_BYTES
            if self._small_chunks_left > 0:
                self._small_chunks_left -= 1
            else:
                self._make_huge(address)
            _libc.madvise(address, CHUNK_BYTES, _MADV_POPULATE_READ)

    def _make_huge(self, address: int) -> None:
        """A collapse makes a huge page even where the system gives shared memory none by itself.

        That is slower than small pages if the kernel must compact memory for it, or if a hypervisor
        takes free huge pages away from its guest. Then small pages serve for a while.
        """
        started_s = time.thread_time()
        _libc.madvise(address, 1, _MADV_POPULATE_READ)  # an empty range is not collapsed
        _libc.madvise(address, CHUNK_BYTES, _MADV_COLLAPSE)
        if time.thread_time() - started_s > _SLOW_HUGE_PAGE_S:
            self._small_chunks_left = _SMALL_CHUNKS_AFTER_SLOW

    def note_page_returns(self, page_returns: int) -> None:
        if page_returns != self._page_returns:
            self._page_returns = page_returns
            self._prepared = bytearray(len(self._prepared))

    def return_pages(self, offset: int, size_bytes: int) -> None:
        _libc.madvise(self.address + offset, size_bytes, mmap.MADV_REMOVE)


def copy_on_write(view: memoryview) -> memoryview | None:
    if not view.nbytes or not view.contiguous or len(_private) >= _MOST_PRIVATE_MAPPINGS:
        return None
    address = address_of(view)
    for reference in _shared.valuerefs():
        mapping = reference()
        if mapping is not None and 0 <= address - mapping.address < mapping.size_bytes:
            break
    else:
        return None
    lead = address % mmap.PAGESIZE
    start, size_bytes = address - mapping.address - lead, lead + view.nbytes
    try:
        fd = mapping.reopen()
        try:
            if size_bytes >= 2 * CHUNK_BYTES:
                mapped, private = _map_aligned(size_bytes, mmap.MAP_PRIVATE, fd, start)
            else:
                mapped = _map(None, size_bytes, _READ_WRITE, mmap.MAP_PRIVATE, fd, start)
                private = Mapping(mapped, size_bytes)
        finally:
            os.close(fd)
    except OSError:
        return None
    _private.add(private)
    # Pages that have not been written to are still the store's, so the pin must last.
    return view_at(mapped + lead, view.nbytes, (private, memoryview(view)))
