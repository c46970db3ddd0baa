"""A job's shell command, as a child of its supervisor.

The node kills all that the supervisor has started when the supervisor ends. So nothing of a job
outlives the record that says it has ended.
"""

from __future__ import annotations

import os
import select
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import psutil

from shoal.model.settings import KIB

_READ_BYTES = 64 * KIB
_LAST_READS = 64  # a child that was left running may write for ever
_POLL_S = 0.05


class Entrypoint:
    def __init__(
        self, command: str, environ: Mapping[str, str], on_output: Callable[[bytes], object]
    ) -> None:
        self.ended = threading.Event()  # and all its output has been read
        self.ended_at = 0.0
        self._on_output = on_output
        self._process = subprocess.Popen(
            command,
            shell=True,
            executable="/bin/bash" if os.path.exists("/bin/bash") else None,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        threading.Thread(target=self._read, name="shoal-job-output", daemon=True).start()

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    def _read(self) -> None:
        assert self._process.stdout is not None
        fd, reads_left = self._process.stdout.fileno(), _LAST_READS
        poller = select.poll()
        poller.register(fd, select.POLLIN)
        while reads_left:
            exited = self._process.poll() is not None
            reads_left -= exited
            if poller.poll(0 if exited else _POLL_S * 1000):
                if not (data := os.read(fd, _READ_BYTES)):
                    break
                self._on_output(data)
            elif exited:
                break
        self._process.wait()
        self.ended_at = time.time()
        self.ended.set()

    def stop(self, grace_s: float) -> None:
        """SIGTERM, and SIGKILL for whatever is left after `grace_s`."""
        family = psutil.Process().children(recursive=True)
        for process in family:
            with suppress(psutil.Error):
                process.terminate()
        for _ in range(int(grace_s / _POLL_S)):
            if not any(map(_is_running, family)):
                break
            time.sleep(_POLL_S)
        for process in [*family, *psutil.Process().children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()
        self.ended.wait()


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
