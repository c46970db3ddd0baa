"""Bounds the strangers on the gRPC port.

gRPC accepts connections by itself and names only those that make a call, and a proxy in front of
it would slow every client. So this looks through the process's descriptors now and then, and
shuts down the oldest connections that have made no call with the token.
"""

from __future__ import annotations

import asyncio
import errno
import os
import socket
import stat
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from shoal.gateway.heap import return_freed_memory
from shoal.model.settings import MAX_CLIENT_CONNECTIONS, MAX_UNPROVEN_CLIENTS
from shoal.wire.accepting import Strangers, shut_down
from shoal.wire.host import Address

_CALM_PAUSE_S = 0.1
_CROWDED_PAUSE_S = 0.01
_TRIM_AFTER_S = 1.0

T = TypeVar("T")


class _Open(NamedTuple):
    """A socket. Its descriptor alone may soon mean another."""

    fd: int
    inode: int


def most_connections() -> int:
    """For gRPC, which refuses more, so that a burst between two looks is bounded too.

    It counts clients as well, each of which needs a second descriptor for its session.
    """
    return min(os.sysconf("SC_OPEN_MAX") // 2, MAX_CLIENT_CONNECTIONS)


class GrpcStrangers:
    def __init__(self, ports: Collection[int]) -> None:
        self._ports = ports
        self._strangers = Strangers(MAX_UNPROVEN_CLIENTS, self._push_out, files_each=8)
        self._seen: set[_Open] = set()
        self._by_peer: dict[Address, _Open] = {}
        self._proven: set[str] = set()  # since the last look
        self._crowded = False
        self._trim_due = False

    def on_proven(self, peer: str) -> None:
        self._proven.add(peer)

    def keep_watch(self) -> None:
        self._crowded = False
        with suppress(OSError):  # out of descriptors: the next look finds the same
            self._look()
        if self._crowded and not self._trim_due:
            self._trim_due = True
            asyncio.get_running_loop().call_later(_TRIM_AFTER_S, self._trim)
        pause_s = _CROWDED_PAUSE_S if self._crowded else _CALM_PAUSE_S
        asyncio.get_running_loop().call_later(pause_s, self.keep_watch)

    def _trim(self) -> None:
        self._trim_due = False
        return_freed_memory()

    def _look(self) -> None:
        found = _open_sockets()
        if gone := self._seen - found:
            self._seen -= gone
            self._by_peer = {peer: each for peer, each in self._by_peer.items() if each in found}
            for each in gone:
                self._strangers.discard(each)
        proven = set(map(_address_of, self._proven))
        for peer in proven & self._by_peer.keys():
            self._strangers.discard(self._by_peer.pop(peer))
        # Linux hands out the lowest free descriptor, so this is near the order of arrival.
        for each in sorted(found - self._seen):
            caller = _borrow(each, self._caller_of)
            if caller is not None and caller not in proven:
                self._strangers.add(each)
                self._by_peer[caller] = each
            self._seen.add(each)
        self._proven.clear()

    def _caller_of(self, sock: socket.socket) -> Address | None:
        if sock.family in (socket.AF_INET, socket.AF_INET6):
            with suppress(OSError):  # a listener, or reset already
                if sock.getsockname()[1] in self._ports:
                    host, port = sock.getpeername()[:2]
                    return host.removeprefix("::ffff:"), port
        return None

    def _push_out(self, stranger: _Open) -> None:
        self._crowded = True
        _borrow(stranger, shut_down)


def _address_of(peer: str) -> Address:
    """Reads gRPC's name for a peer, such as `ipv6:%5B::1%5D:40000`."""
    host, _, port = unquote(peer).partition(":")[2].rpartition(":")
    return host.strip("[]").partition("%")[0], int(port)


def _open_sockets() -> set[_Open]:
    found = set()
    for fd in map(int, os.listdir("/proc/self/fd")):
        if inode := _inode_of_socket(fd):
            found.add(_Open(fd, inode))
    return found


def _inode_of_socket(fd: int) -> int:
    try:
        status = os.fstat(fd)
    except OSError:
        return 0
    return status.st_ino if stat.S_ISSOCK(status.st_mode) else 0


def _borrow(wanted: _Open, use: Callable[[socket.socket], T]) -> T | None:
    """Through a copy, since gRPC's threads may close the descriptor and reuse it at any time."""
    try:
        fd = os.dup(wanted.fd)
    except OSError as error:
        if error.errno == errno.EBADF:
            return None
        raise
    if _inode_of_socket(fd) != wanted.inode:
        os.close(fd)
        return None
    with socket.socket(fileno=fd) as sock:
        return use(sock)
