"""Running an installer, which ends with its set-up's deadline or with the node."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shoal.node.environment_cache import Deadline

_OUTPUT_TAIL_BYTES = 8000
# Runs a command, and kills it with all that it started if standard input closes first, as it does
# when the node dies in any way.
_TIED = """
exec 3<&0
"$@" </dev/null 3<&- & command=$!
(read _ <&3; kill -9 0) & watcher=$!
wait $command; status=$?
kill $watcher; wait $watcher 2>/dev/null
exit $status
"""


def run(tool: str, command: list[str], cwd: str, env: dict[str, str], deadline: Deadline) -> None:
    """Raises ValueError with the end of its output."""
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(
            ["/bin/sh", "-c", _TIED, "shoal-installer", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=cwd,
            env=env,
            start_new_session=True,
        ) as process:
            try:
                status = _wait(process, deadline)
                problem = f"{tool} failed with status {status}." if status else ""
            except TimeoutError as error:
                problem = f"{tool} was stopped, since {error}"
        if problem:
            output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES, 0))
            said = output.read().decode(errors="replace").strip()
            raise ValueError(f"{problem} Its output:\n{said}")


@contextmanager
def with_cache(tool: str, env: dict[str, str], folder: str) -> Iterator[dict[str, str]]:
    """Some fail if they cannot write their cache, as in many pods. Then it is put in `folder`."""
    usual = os.path.join(env.get("XDG_CACHE_HOME") or f"{home_in(env)}/.cache", tool)
    if can_write_in(usual):
        yield env
    else:  # HOME stays, since settings and passwords are read from it
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as cache:
            yield env | {"XDG_CACHE_HOME": cache}


def home_in(env: dict[str, str]) -> str:
    return env.get("HOME") or os.path.expanduser("~")


def can_write_in(folder: str) -> bool:
    with suppress(OSError):
        if os.path.isabs(folder):
            os.makedirs(folder, exist_ok=True)
            return os.access(folder, os.W_OK | os.X_OK)
    return False


def _wait(process: subprocess.Popen[bytes], deadline: Deadline) -> int:
    while True:
        try:
            return process.wait(deadline.pause_s(60))
        except subprocess.TimeoutExpired:
            continue
