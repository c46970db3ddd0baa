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

from shoal.node.output import OutputPipe
from shoal.wire.loop import Loop

PACKET = struct.Struct("<cqq")
FORK, KILL = b"f", b"k"  # to the template
FORKED, FAILED, EXITED = b"p", b"e", b"x"  # from it, with a pid, an errno and an exit status
# In the order in which they are passed: the link, the claims, stdout, stderr and the arena.
FD_COUNT = 5

_FORKS_IN_FLIGHT = 8


class Child(Protocol):
    pid: int

    def on_exit(self, how: str) -> None:
        """Any lines after the first are the last words of the process that is to blame."""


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
        self._queued: deque[tuple[int, list[int]]] = deque()
        self._doomed: set[int] = set()
        self._in_flight = 0
        sock.setblocking(False)
        loop.watch(sock.fileno(), self._on_readable)

    def fork(self, child: Child, fds: list[int]) -> int:
        """Closes `fds`. Returns the serial number."""
        self._serial += 1
        self.children[self._serial] = child
        self._queued.append((self._serial, fds))
        self._send_forks()
        return self._serial

    def kill(self, serial: int) -> None:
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
            serial, fds = self._queued.popleft()
            self._in_flight += 1
            self._send(PACKET.pack(FORK, serial, 0), fds)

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
        while self._queued:
            for fd in self._queued.popleft()[1]:
                os.close(fd)
        self._exit_code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        if self._stderr is not None:
            self._stderr.close()


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in signal.Signals._value2member_map_ else -code
    hint = ", which is also how the kernel ends a process for memory" * (-code == signal.SIGKILL)
    return f"was ended by signal {name}{hint}"
