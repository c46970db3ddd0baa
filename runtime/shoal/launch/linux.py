"""What only Linux offers for looking after processes."""

from __future__ import annotations

import os
import resource
import signal
from contextlib import suppress
from functools import cache
from typing import Any

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_PTRACER = 0x59616D61


@cache
def libc() -> Any:
    import ctypes

    return ctypes.CDLL(None)


def die_with_parent(parent_pid: int) -> None:
    """Even while holding the GIL. The parent must have only one thread."""
    libc().prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    if os.getppid() != parent_pid:
        os._exit(1)


def adopt_orphans() -> None:
    """A descendant whose parent ends becomes this process's child, and not PID 1's."""
    libc().prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def restricts_tracing() -> bool:
    """Whether Yama lets only a process's ancestors read its memory, and those that it names."""
    with suppress(OSError), open("/proc/sys/kernel/yama/ptrace_scope", "rb") as file:
        return file.read().strip() == b"1"
    return False


def allow_tracing_by(pid: int) -> None:
    """And by its descendants. A fork does not inherit this."""
    libc().prctl(_PR_SET_PTRACER, pid, 0, 0, 0)


def set_name(name: str) -> None:
    """What `top` and `ps -o comm` show."""
    _write_proc("comm", name)


def prefer_for_oom_kill() -> None:
    """If the kernel must kill something, let it be a worker and not its node."""
    _write_proc("oom_score_adj", "1000")


def _write_proc(name: str, text: str) -> None:
    with suppress(OSError), open(f"/proc/self/{name}", "wb", 0) as file:
        file.write(text.encode())


def raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


def close_fds_except(*kept: int) -> None:
    """Not by `os.closerange`, which on some builds tries each number up to a limit of a billion."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > 2 and fd not in kept:
            with suppress(OSError):  # the listing's own
                os.close(fd)


def become_init() -> None:
    """For PID 1. The caller goes on as a child, while this passes on signals and reaps orphans."""
    if not (child := os.fork()):
        return
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: os.kill(child, received))
    while True:
        pid, status = os.wait()
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)
