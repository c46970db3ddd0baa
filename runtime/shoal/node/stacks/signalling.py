"""The stack of a worker that holds its GIL, where nothing may read its memory.

A template has faulthandler answer a signal by writing to a file in memory, and its workers inherit
both, at no cost. The agent opens that file through /proc, which Yama does not restrict. All of a
template's workers share it, so one is asked at a time.
"""

from __future__ import annotations

import faulthandler
import fcntl
import os
import re
import signal
import threading
import time
from contextlib import suppress

from shoal.model.memory_files import create_memory_file

_SIGNAL = signal.SIGRTMIN + 9
_FILE = "shoal-stacks"
_PATIENCE_S = 1.0
_LOOK_S = 0.02
_one_at_a_time = threading.Lock()

# A thread's functions, files and lines, from the outermost.
Dumped = list[tuple[str, str, int]]


def prepare() -> None:
    """In a template."""
    with suppress(OSError):
        fd = create_memory_file(_FILE)
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)  # so that it starts anew when it is emptied
        faulthandler.register(_SIGNAL, fd)


def dump(pid: int, deadline: float) -> list[Dumped]:
    """Raises OSError. Only for a worker that is silent: no thread's frames are changing then."""
    with _one_at_a_time, open(_file_of(pid), "r+b", buffering=0) as file:
        if time.monotonic() > deadline:
            raise TimeoutError("there was no time left to signal it")
        file.truncate(0)
        os.kill(_thread_to_signal(pid), _SIGNAL)
        size, give_up_at = 0, time.monotonic() + _PATIENCE_S
        while time.monotonic() < give_up_at:
            time.sleep(_LOOK_S)
            before, size = size, os.fstat(file.fileno()).st_size
            if size and size == before:
                return parse(file.read().decode(errors="replace"))
    raise TimeoutError("it did not answer a signal either")


def _file_of(pid: int) -> str:
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with suppress(OSError):
            if os.readlink(path := f"/proc/{pid}/fd/{fd}").startswith(f"/memfd:{_FILE} "):
                return path
    raise OSError("only workers can be signalled for their stacks")


def _thread_to_signal(pid: int) -> int:
    """`kill` prefers the thread whose id it is given.

    A signal would cut short a native call that sleeps. So unless the main thread is on a CPU it is
    the second, which is Shoal's own, and waits for the GIL.
    """
    with open(f"/proc/{pid}/status", errors="replace") as file:
        status = dict(line.split(":", 1) for line in file if ":" in line)
    if not int(status["SigCgt"], 16) >> (_SIGNAL - 1) & 1:  # it would die of it
        raise OSError("it no longer handles the signal that asks for its stack")
    if (state := status["State"].split()[0]) in "Tt":  # it would write later, for someone else
        raise OSError("it is stopped")
    threads = os.listdir(f"/proc/{pid}/task")
    return pid if state == "R" or len(threads) < 2 else int(threads[1])


def parse(text: str) -> list[Dumped]:
    """The oldest thread first."""
    threads: list[Dumped] = []
    for line in text.split("\n"):
        if line.startswith(("Thread 0x", "Current thread 0x")):
            threads.insert(0, [])
        elif threads and (frame := re.fullmatch(r'  File "(.*)", line (\d+) in (.*)', line)):
            threads[0].insert(0, (_unescaped(frame[3]), _unescaped(frame[1]), int(frame[2])))
    return threads


def _unescaped(text: str) -> str:
    """faulthandler writes ASCII."""

    def char(match: re.Match[str]) -> str:
        code = int(match[0][2:], 16)
        return chr(code) if code < 0x110000 and not 0xD800 <= code < 0xE000 else match[0]

    return re.sub(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})", char, text)
