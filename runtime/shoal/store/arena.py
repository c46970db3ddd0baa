"""The arena's file: how it is made, how a driver gets it, and how long a process uses it.

A buffer may outlive its process's link to the agent, as an array does that is kept past `shutdown`.
So each client locks one byte of the file, through a descriptor that lives as long as its mapping,
and the store ends the pins of a closed link only when that lock is gone.
"""

from __future__ import annotations

import errno
import fcntl
import os
import socket
import struct
from typing import TYPE_CHECKING, NamedTuple

from shoal.model.memory_files import create_memory_file
from shoal.model.settings import HANDSHAKE_TIMEOUT_S
from shoal.store.allocator import CHUNK_BYTES
from shoal.wire import sockets

if TYPE_CHECKING:
    from shoal.store.mapping import ArenaMapping
    from shoal.wire.credentials import Credentials

NOTE = struct.Struct("<QQ")  # a run's number and an object's size. Its key follows.

_FLOCK = struct.Struct("hhqqi4x")
_FIRST_CLIENT_BYTE = 2**60  # those below stand for places
_NOTES_BUFFER_BYTES = 4 * 2**20  # the kernel lowers this to what it allows


class ArenaFiles(NamedTuple):
    """The descriptors that a client needs."""

    memory: int
    notes: int


class Arena:
    """The agent's side."""

    def __init__(self, capacity_bytes: int) -> None:
        self.fd = create_memory_file("shoal-arena")
        # One more chunk holds the index.
        os.ftruncate(self.fd, capacity_bytes + -capacity_bytes % CHUNK_BYTES + CHUNK_BYTES)
        self.notes, self._notes_in = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.notes.setblocking(False)
        self._notes_in.setblocking(False)
        self._notes_in.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _NOTES_BUFFER_BYTES)
        self.files = ArenaFiles(self.fd, self._notes_in.fileno())
        self.page_returns = 0
        self._mapping: ArenaMapping | None = None

    @property
    def mapping(self) -> ArenaMapping:
        if self._mapping is None:
            from shoal.store.mapping import ArenaMapping

            self._mapping = ArenaMapping(os.dup(self.fd))
        return self._mapping

    def return_pages(self, offset: int, size_bytes: int) -> None:
        self.page_returns += 1
        self.mapping.return_pages(offset, size_bytes)
        self.mapping.note_page_returns(self.page_returns)

    def list(self, key: bytes, size_bytes: int, place: int) -> None:
        if self.can_list():
            self.mapping.index.add(key, size_bytes, place)

    def unlist(self, key: bytes, place: int) -> None:
        if self._mapping is not None:
            self._mapping.index.remove(key, place)

    def can_list(self) -> bool:
        """The first use maps the arena, which takes descriptors."""
        try:
            return self.mapping is not None
        except (OSError, ImportError):
            return False

    def is_read(self, place: int) -> bool:
        try:
            return is_locked(self.fd, place)
        except OSError:  # where there are no such locks, clients always ask
            return False

    def hand_over(self, sock: socket.socket) -> None:
        socket.send_fds(sock, [b"A"], self.files)

    def close(self) -> None:
        self._mapping = None
        self.notes.close()
        self._notes_in.close()
        os.close(self.fd)


def arena_socket_name(node_id: bytes) -> bytes:
    return sockets.local_name(node_id, "arena")


def request_arena(credentials: Credentials, own_id: bytes, node_id: bytes) -> ArenaFiles:
    """The arena of a node on this machine. Blocks, and raises OSError."""
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(HANDSHAKE_TIMEOUT_S)
        sock.connect(arena_socket_name(node_id))
        credentials.connect_blocking(sock, own_id, node_id)
        _, fds, flags, _ = socket.recv_fds(sock, 1, len(ArenaFiles._fields))
    if flags & socket.MSG_CTRUNC:  # they were sent, and there was no room for them
        for fd in fds:
            os.close(fd)
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    if not fds:
        raise ConnectionError("the node did not hand over its object store")
    for fd in fds:
        os.set_inheritable(fd, False)
    return ArenaFiles(*fds)


def lock_arena(shared_fd: int) -> tuple[int, int | None]:
    """Swap a descriptor for one of this process's own. Returns it, and the byte that it locks."""
    lock_byte = _FIRST_CLIENT_BYTE + int.from_bytes(os.urandom(7), "big")
    try:
        fd = os.open(f"/proc/self/fd/{shared_fd}", os.O_RDWR)
    except OSError:
        return shared_fd, None
    os.close(shared_fd)
    return fd, lock_byte if lock_place(fd, lock_byte) else None


def lock_place(fd: int, place: int) -> bool:
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, place, 1, 0))
    except OSError:  # some sandboxes have no such locks
        return False
    return True


def unlock_place(fd: int, place: int) -> None:
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_UNLCK, os.SEEK_SET, place, 1, 0))


def is_locked(fd: int, lock_byte: int) -> bool:
    question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, lock_byte, 1, 0)
    answer = fcntl.fcntl(fd, fcntl.F_OFD_GETLK, question)
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)
