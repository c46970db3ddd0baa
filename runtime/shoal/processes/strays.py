"""What workers have started and left behind, which a template adopts and ends.

A process can leave its worker's group and session, and lose its parent, as a daemon does. It then
becomes the template's child, and nothing says whose it was. So each worker writes its pid into a
resource limit that Linux no longer enforces, which all its descendants inherit through `fork` and
`exec`, and which the template can read.
"""

from __future__ import annotations

import os
import resource
import signal
from collections.abc import Container
from contextlib import suppress

_RLIMIT_LOCKS = 10  # without effect since Linux 2.4.25


def mark_descendants() -> None:
    """In a worker."""
    with suppress(OSError, ValueError):  # a sandbox may refuse; its process group still tells
        resource.setrlimit(_RLIMIT_LOCKS, (os.getpid(), resource.getrlimit(_RLIMIT_LOCKS)[1]))


def worker_of(pid: int) -> int:
    """The pid of the worker that a process descends from. Any other number if there is none."""
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    except OSError:
        return 0


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def kill_strays(workers: Container[int]) -> set[int]:
    """Kills the children that belong to none of `workers`, and returns the pids of their workers.

    Their own children come to this process as they die, so call it again then.
    """
    owners: set[int] = set()
    for pid in _children():
        if pid not in workers:
            with suppress(OSError):  # it has become another user's
                claims = os.getpgid(pid), worker_of(pid)
                if not any(owner in workers for owner in claims):
                    os.kill(pid, signal.SIGKILL)
                    owners.update(claims)
    return owners


def _children() -> list[int]:
    try:
        with open("/proc/thread-self/children", "rb") as file:
            return list(map(int, file.read().split()))
    except FileNotFoundError:  # a kernel that was built without it
        return []
