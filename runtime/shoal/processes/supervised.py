"""A node's helper process, which is started again when it dies."""

from __future__ import annotations

import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

from shoal.wire.loop import Loop

_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 10.0
_STABLE_S = 60.0

# Gets the child's end of a lifeline, and returns the child's pid. When either process ends, the
# other reads the end of the lifeline.
Start = Callable[[socket.socket], int]


def start_child(start: Start, orders: bytes) -> tuple[socket.socket, int]:
    """`orders` is the first packet on the lifeline, where no other user can read it.

    If it is empty, the caller sends that packet later.
    """
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        if orders:
            ours.send(orders)
        return ours, start(theirs)


class Supervised:
    """What the child sends is logged if it starts with "!". `on_packet` gets the rest."""

    def __init__(
        self,
        loop: Loop,
        name: str,
        start: Start,
        orders: bytes,
        running: tuple[socket.socket, int] | None = None,
        on_packet: Callable[[bytes, Callable[[bytes], object]], object] = lambda *_: None,
    ) -> None:
        self._on_packet = on_packet
        self._loop = loop
        self._name = name
        self._start = start
        self._orders = orders
        self._pause_s = _FIRST_PAUSE_S
        self._child: tuple[socket.socket, int] | None = None
        self._run(running)

    def _run(self, running: tuple[socket.socket, int] | None = None) -> None:
        try:
            self._child = running or start_child(self._start, self._orders)
        except OSError as error:
            self._try_again(f"could not be started ({error})")
        else:
            self._started_at = self._loop.now()
            self._child[0].setblocking(False)
            self._loop.watch(self._child[0].fileno(), self._on_readable)

    def _on_readable(self, _events: int) -> None:
        assert self._child is not None
        try:
            packet = self._child[0].recv(2**16)
        except BlockingIOError:
            return
        except OSError:
            packet = b""
        if packet.startswith(b"!"):
            print(f"shoal: {packet[1:].decode()}", file=sys.stderr)
        elif packet:
            self._on_packet(packet, self._reply)
        else:
            if self._loop.now() - self._started_at > _STABLE_S:
                self._pause_s = _FIRST_PAUSE_S
            self._try_again(f"ended with status {self.stop()}")

    def _reply(self, packet: bytes) -> None:
        assert self._child is not None
        with suppress(OSError):  # it has ended, which reading will show
            self._child[0].send(packet)

    def _try_again(self, what: str) -> None:
        print(f"shoal: the {self._name} {what}. Starting it again.", file=sys.stderr)
        self._loop.call_later(self._pause_s, self._run)
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    def stop(self) -> int:
        if self._child is None:
            return 0
        (sock, pid), self._child = self._child, None
        self._loop.unwatch(sock.fileno())
        sock.close()
        os.kill(pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
