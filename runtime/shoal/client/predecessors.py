"""Finding the sessions that earlier clients on this machine have left behind.

Each client holds a lock on a file that names its session. The system frees that however the process
ends, so a file with no lock is the trace of a client that will never come back: a notebook's
kernel that was restarted, or a program that was killed.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from shoal.launch.private_dirs import runtime_dir
from shoal.model.ids import ProcessId

_KEPT_S = 7 * 24 * 3600.0  # for a cluster that is never visited again
_UNUSABLE = (OSError, ImportError, AttributeError)  # no folder to write to, or no such locks


class Trace:
    def __init__(self, cluster_id: str, job_id: ProcessId) -> None:
        self._prefix = f"{cluster_id.encode().hex()}-"
        self._folder = self._path = ""
        self._fd = -1
        with suppress(*_UNUSABLE):
            self._folder = os.path.join(runtime_dir(), "clients")
            os.makedirs(self._folder, exist_ok=True)
            # It gets its name only once it is locked.
            self._fd = os.open(unnamed := f"{self._folder}/new-{job_id.hex()}", os.O_CREAT, 0o600)
            _lock(self._fd)
            os.rename(unnamed, path := f"{self._folder}/{self._prefix}{job_id.hex()}")
            self._path = path

    def predecessors(self) -> Iterator[ProcessId]:
        """Their jobs. Each is forgotten when the next is asked for."""
        for name in os.listdir(self._folder) if self._path else ():
            path, is_of_this_cluster = f"{self._folder}/{name}", name.startswith(self._prefix)
            try:
                with open(path, "rb") as file:
                    if not is_of_this_cluster and time.time() < os.stat(path).st_mtime + _KEPT_S:
                        continue
                    _lock(file.fileno())
                job_id = bytes.fromhex(name.rpartition("-")[2])
            except (OSError, ValueError):
                continue
            if is_of_this_cluster:
                yield job_id
            with suppress(OSError):
                os.unlink(path)

    def erase(self) -> None:
        """The session has ended."""
        with suppress(OSError):
            os.unlink(self._path)

    def release(self) -> None:
        """In a forked child this leaves the parent's lock in place."""
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)


def _lock(fd: int) -> None:
    import fcntl

    fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
