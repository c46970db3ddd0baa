"""The agent's end of a template, which forks workers. `processes/template.py` is the other.

A packet is a kind, the worker's serial number and one more number.
"""

from __future__ import annotations

import os
import signal
import socket
import struct
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from msgspec import msgpack

from shoal.model.memory_files import create_memory_file
from shoal.node.output import OutputPipe
from shoal.wire.loop import Loop

PACKET = struct.Struct("<cqq")
FORK, KILL = b"f", b"k"  # to the template
PRELOAD, ADOPT = b"l", b"a"  # likewise: fork a preloader; make the spare with this pid a worker
SESSION = b"s"  # likewise: fork a client's session
FORKED, FAILED, EXITED = b"p", b"e", b"x"  # from it, with a pid, an errno and an exit status
# In the order in which they are passed: the link, the claims, stdout, stderr, the arena's two, any
# spare's socket. A preloader has its socket, its set-up and its output, and a session its set-up.
MOST_FDS = 7

_FORKS_IN_FLIGHT = 8


class Child(Protocol):
    pid: int

    def on_exit(self, how: str) -> None:
        """Any lines after the first are the last words of the process that is to blame."""


def setup_file(setup: object) -> int:
    """Its position is 0."""
    fd = create_memory_file("shoal-worker")
    try:
        os.pwrite(fd, msgpack.encode(setup), 0)
    except OSError:
        os.close(fd)
        raise
    return fd


def order_first_preloader(sock: socket.socket, fds: list[int]) -> None:
    """Before there is a `Template`, which is then told by `expect_preloader`. Closes `fds`."""
    socket.send_fds(sock, [PACKET.pack(PRELOAD, 1, 0)], fds)
    for fd in fds:
        os.close(fd)


class Template:
    def __init__(
        self, loop: Loop, sock: socket.socket, pid: int, stderr: OutputPipe | None = None
    ) -> None:
        self.pid = pid
        self.closed = False
        self.on_empty: Callable[[], object] = lambda: None
        self.children: dict[int, Child] = {}
        self._loop = loop
        self._sock = sock
        self._stderr = stderr
        self._has_answered = False
        self._exit_code = 0
        self._serial = 0
        self._queued: deque[tuple[bytes, list[int]]] = deque()
        self._held: dict[int, list[int]] = {}
        self._doomed: set[int] = set()
        self._in_flight = 0
        sock.setblocking(False)
        loop.watch(sock.fileno(), self._on_readable)

    def hold(self, child: Child, fds: list[int]) -> int:
        """It starts at `release`. Closes `fds` then. Returns the serial number."""
        self._serial += 1
        self.children[self._serial], self._held[self._serial] = child, fds
        return self._serial

    def release(self, serial: int, spare: tuple[int, int] | None = None) -> None:
        """The worker is forked, or made of a spare: a pid, and a socket which this closes."""
        if serial not in self._held:  # it has been killed
            if spare is not None:
                os.close(spare[1])
        elif spare is None:
            self._queue(PACKET.pack(FORK, serial, 0), self._held.pop(serial))
        else:
            self._queue(PACKET.pack(ADOPT, serial, spare[0]), [*self._held.pop(serial), spare[1]])

    def fork_preloader(self, child: Child, fds: list[int]) -> int:
        serial = self.hold(child, fds)
        self._queue(PACKET.pack(PRELOAD, serial, 0), self._held.pop(serial))
        return serial

    def fork_session(self, child: Child, setup_fd: int) -> int:
        serial = self.hold(child, [setup_fd])
        self._queue(PACKET.pack(SESSION, serial, 0), self._held.pop(serial))
        return serial

    def expect_preloader(self, child: Child) -> int:
        assert not self._serial
        self._serial = self._in_flight = 1
        self.children[1] = child
        return 1

    def _queue(self, packet: bytes, fds: list[int]) -> None:
        self._queued.append((packet, fds))
        self._send_forks()

    def kill(self, serial: int) -> None:
        self.release(serial)  # so that its end is told like any other
        child = self.children.get(serial)
        if child is not None and not self._has_answered:
            self._kill_if_starting()
        elif child is not None and not child.pid:
            self._doomed.add(serial)
        elif child is not None:
            self._send(PACKET.pack(KILL, serial, 0), [])

    def _kill_if_starting(self) -> None:
        """It may be stuck in an import, and then it reads nothing."""
        if not (self._has_answered or self.closed):
            os.kill(self.pid, signal.SIGKILL)

    def _send_forks(self) -> None:
        while self._queued and self._in_flight < _FORKS_IN_FLIGHT:
            self._in_flight += 1
            self._send(*self._queued.popleft())

    def _send(self, packet: bytes, fds: list[int]) -> None:
        try:
            socket.send_fds(self._sock, [packet], fds, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            self._loop.call_later(0.005, lambda: self._send(packet, fds))
            return
        except OSError:  # it has died, which reading will show
            pass
        for fd in fds:
            os.close(fd)

    def _on_readable(self, _events: int) -> None:
        try:
            packet = self._sock.recv(PACKET.size)
        except BlockingIOError:
            return
        except OSError:
            packet = b""
        if not packet:
            self._on_died()
            return
        self._has_answered = True
        kind, serial, number = PACKET.unpack(packet)
        if kind == EXITED:
            self._end(serial, _describe_exit(number))
            return
        self._in_flight -= 1
        self._send_forks()
        if kind == FAILED:
            self._end(serial, f"could not be forked ({os.strerror(number)})")
            return
        self.children[serial].pid = number
        if serial in self._doomed:
            self.kill(serial)

    def _on_died(self) -> None:
        for child in self.children.values():
            if child.pid:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
        self._wait()
        words = self._stderr.tail() if self._stderr else ""
        how = f"ended with the process that forks workers, which {_describe_exit(self._exit_code)}"
        for serial in list(self.children):
            self._end(serial, f"{how}\n{words}")

    def _end(self, serial: int, how: str) -> None:
        self._doomed.discard(serial)
        self.children.pop(serial).on_exit(how)
        if not self.children:
            self.on_empty()

    def close(self) -> None:
        """The template then kills its workers and exits. This waits for that."""
        if not self.closed:
            self._kill_if_starting()
            self._wait()

    def _wait(self) -> None:
        self.closed = True
        self._loop.unwatch(self._sock.fileno())
        self._sock.close()
        for fds in [*(fds for _, fds in self._queued), *self._held.values()]:
            for fd in fds:
                os.close(fd)
        self._queued.clear()
        self._held.clear()
        self._exit_code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        if self._stderr is not None:
            self._stderr.close()


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in signal.Signals._value2member_map_ else -code
    hint = ", which is also how the kernel ends a process for memory" * (-code == signal.SIGKILL)
    return f"was ended by signal {name}{hint}"
