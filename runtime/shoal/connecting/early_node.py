"""A node that is started before `init`, so that it imports for its workers while the script does.

It is a guess that the script will want a cluster of its own. Until `init` the node has only a
template and a preloader, and listens nowhere. It is used only if a node that was started by `init`
would have inherited just the same from this process.
"""

from __future__ import annotations

import os
import resource
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec import msgpack

from shoal.connecting.job_description import job_spec
from shoal.connecting.job_options import JobOptions
from shoal.launch.spawn import NodeProcess
from shoal.model.settings import load_settings

# What is preloaded sets these as it is imported, and so does in the workers too.
_SET_BY_IMPORTS = frozenset(
    [
        "KMP_DUPLICATE_LIB_OK",
        "KMP_INIT_AT_FORK",
        "PYGAME_HIDE_SUPPORT_PROMPT",
        "TF_CPP_MIN_LOG_LEVEL",
        "TORCHINDUCTOR_CACHE_DIR",
    ]
)
_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]


def start_if_promising() -> EarlyNode | None:
    """For a user's script. Not for a prompt, a tool, or a child of `multiprocessing`."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    tools = tuple(
        f"{top}/{name}" for top in (sys.prefix, sys.base_prefix) for name in ("bin", "lib")
    )
    if not script or script.startswith(tools) or "--multiprocessing-fork" in sys.orig_argv:
        return None
    with suppress(OSError, ValueError):  # `init` will meet it again, and say so
        if load_settings().preload_timeout_ms:
            return EarlyNode()
    return None


class EarlyNode:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._inherited = _inheritance()
        self._job = msgpack.encode(job_spec(JobOptions(None, None, True), b""))
        self._asked: set[str] = set()
        self._process = NodeProcess(None)

    def preload(self, modules: Iterable[str]) -> None:
        if (new := [name for name in modules if name not in self._asked]) and self._is_ours():
            self._asked.update(new)
            with suppress(OSError):  # it has ended, which `start` will find
                self._process.preload(self._job, new)

    def start(self, options: dict[str, Any]) -> NodeProcess | None:
        """None if it will not do, and then it has been ended."""
        with suppress(OSError):
            if self._is_ours() and self._inherited == _inheritance():
                self._process.start(options)
                return self._process
        self.end()
        return None

    def end(self) -> None:
        if self._is_ours():
            self._process.abandon()

    def _is_ours(self) -> bool:
        return self._pid == os.getpid()


def _inheritance() -> object:
    with open("/proc/self/status", "rb") as status:
        wanted = (b"Umask", b"Uid", b"Gid", b"Groups", b"Cpus_allowed")
        identity = [line for line in status if line.startswith(wanted)]
    return (
        {name: value for name, value in os.environ.items() if name not in _SET_BY_IMPORTS},
        identity,
        os.getcwd(),
        os.getpriority(os.PRIO_PROCESS, 0),
        list(map(resource.getrlimit, _LIMITS)),
        [os.readlink(f"/proc/self/fd/{fd}") for fd in (1, 2)],
    )
