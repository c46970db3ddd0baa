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
from typing import TYPE_CHECKING

from shoal.model.memory_files import create_memory_file
from shoal.model.settings import HANDSHAKE_TIMEOUT_S
from shoal.store.allocator import CHUNK_BYTES
from shoal.wire import sockets

if TYPE_CHECKING:
    from shoal.store.mapping import ArenaMapping
    from shoal.wire.credentials import Credentials

_FLOCK = struct.Struct("hhqqi4x")


class Arena:
    """The agent's side."""

    def __init__(self, capacity_bytes: int) -> None:
        self.fd = create_memory_file("shoal-arena")
        os.ftruncate(self.fd, max(capacity_bytes + -capacity_bytes % CHUNK_BYTES, CHUNK_BYTES))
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

    def hand_over(self, sock: socket.socket) -> None:
        socket.send_fds(sock, [b"A"], [self.fd])

    def close(self) -> None:
        self._mapping = None
        os.close(self.fd)


def arena_socket_name(node_id: bytes) -> bytes:
    return sockets.local_name(node_id, "arena")


def request_arena(credentials: Credentials, own_id: bytes, node_id: bytes) -> int:
    """A descriptor of the arena of a node on this machine. Blocks, and raises OSError."""
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(HANDSHAKE_TIMEOUT_S)
        sock.connect(arena_socket_name(node_id))
        credentials.connect_blocking(sock, own_id, node_id)
        _, fds, flags, _ = socket.recv_fds(sock, 1, 1)
    if flags & socket.MSG_CTRUNC:  # it was sent, and there was no room for it
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    if not fds:
        raise ConnectionError("the node did not hand over its object store")
    os.set_inheritable(fds[0], False)
    return fds[0]


def lock_arena(shared_fd: int) -> tuple[int, int | None]:
    """Swap a descriptor for one of this process's own. Returns it, and the byte that it locks."""
    lock_byte = int.from_bytes(os.urandom(7), "big")
    try:
        fd = os.open(f"/proc/self/fd/{shared_fd}", os.O_RDWR)
    except OSError:
        return shared_fd, None
    os.close(shared_fd)
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, lock_byte, 1, 0))
    except OSError:  # some sandboxes have no such locks
        return fd, None
    return fd, lock_byte


def is_locked(fd: int, lock_byte: int) -> bool:
    question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, lock_byte, 1, 0)
    answer = fcntl.fcntl(fd, fcntl.F_OFD_GETLK, question)
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)
