"""py-spy, which reads a process's memory and so needs no help from it.

That takes no capability if both have the same user, and containerd's default seccomp profile allows
it. Yama's `ptrace_scope` of 1 also wants the reader to be an ancestor of the
process, or to descend from one that it has named, so each worker names its agent. Above 1 only
CAP_SYS_PTRACE will do.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
from collections import Counter
from contextlib import suppress
from importlib import metadata
from subprocess import DEVNULL, PIPE
from typing import Any

from shoal.model.memory_files import create_memory_file
from shoal.wire.stacks import Frame, Sampling, Thread

_START_S = 4.0
_WRITING_S = 10.0


def dump(pid: int, native: bool, timeout_s: float) -> list[Thread]:
    """Raises OSError, with the reason."""
    output = _run(["dump", "--json", *_flags(pid, native)], timeout_s)
    return [
        Thread(
            each["thread_name"] or f"Thread {each['os_thread_id']}",
            [Frame(f["name"], f["filename"], f["line"]) for f in reversed(each["frames"])],
            holds_gil=each["owns_gil"],
        )
        for each in _read(output)
    ]


def record(pid: int, order: Sampling) -> list[tuple[list[Frame], int]]:
    """Raises OSError, with the reason. Of its formats, only this one keeps any name whole."""
    with open(create_memory_file("shoal-profile"), "rb") as file:
        flags = [
            "--format=speedscope", f"--output=/proc/self/fd/{file.fileno()}",
            f"--duration={round(order.duration_s)}", f"--rate={order.rate_hz}",
            *["--idle"] * (not order.on_cpu), *_flags(pid, order.native),
        ]  # fmt: skip
        # It counts samples, so on a busy node it would go on for longer.
        _run(["record", *flags], order.duration_s + _START_S, _WRITING_S, file.fileno())
        written = _read(file.read())
    frames = [
        Frame(each["name"], each["file"] or "", each["line"] or 0)
        for each in written["shared"]["frames"]
    ]
    counts = Counter(tuple(each) for thread in written["profiles"] for each in thread["samples"])
    return [([frames[index] for index in stack], count) for stack, count in counts.items()]


def _flags(pid: int, native: bool) -> list[str]:
    """Only for native frames must it pause the process."""
    return [f"--pid={pid}", "--full-filenames", "--native" if native else "--nonblocking"]


def _read(output: bytes) -> Any:
    try:
        return json.loads(output.decode(errors="replace"))
    except ValueError:
        raise OSError("py-spy's output cannot be read") from None


def _run(arguments: list[str], allowed_s: float, grace_s: float = 0.0, *fds: int) -> bytes:
    """After `allowed_s` it is interrupted, and has `grace_s` to write what it has."""
    with subprocess.Popen(
        [_program(), *arguments], stdin=DEVNULL, stdout=PIPE, stderr=PIPE, pass_fds=fds
    ) as process:
        for wait_s, end in ((allowed_s, signal.SIGINT), (grace_s, signal.SIGKILL)):
            try:
                output, errors = process.communicate(timeout=wait_s)
                break
            except subprocess.TimeoutExpired:
                process.send_signal(end)
        else:
            raise TimeoutError("py-spy did not finish in time")
    if process.returncode:
        said = errors.decode(errors="replace").strip() or f"status {process.returncode}"
        if "Permission" in said or "not permitted" in said:
            raise PermissionError(f"py-spy may not read it{_yama()}")
        raise OSError("py-spy failed: " + said.partition("\n")[0].removeprefix("Error: ")[:300])
    return output


def _program() -> str:
    """Its environment need not be on the PATH."""
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("py-spy") or ():
            if file.name == "py-spy" and os.access(path := str(file.locate()), os.X_OK):
                return path
    if found := shutil.which("py-spy"):
        return found
    raise FileNotFoundError("py-spy is not installed")


def _yama() -> str:
    with suppress(OSError), open("/proc/sys/kernel/yama/ptrace_scope") as file:
        return f" (kernel.yama.ptrace_scope is {file.read().strip()})"
    return ""
