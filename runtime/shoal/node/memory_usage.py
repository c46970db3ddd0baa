"""How much memory the node and its processes use."""

from __future__ import annotations

import math
import os
from functools import lru_cache
from typing import NamedTuple

from shoal.model.settings import KIB, MIB
from shoal.node.cgroups import cpu_limit, memory_cgroup, read_text

# What can be filled while the guard wakes and acts, however small a share of the limit that is.
_LEAST_MARGIN_BYTES, _MOST_MARGIN_BYTES = 64 * MIB, 128 * MIB
_MARGIN_BYTES_PER_CPU = 16 * MIB

# A process stays in its cgroup. The limit is read each time: a pod can be resized in place.
_own_cgroup = lru_cache(maxsize=8)(memory_cgroup)


def memory_usage(root: str = "/") -> tuple[int, int]:
    """Bytes in use, without cache that can be reclaimed, and the limit: cgroup's or machine's."""
    total, cgroup = _machine_bytes(root), _own_cgroup(root)
    if cgroup is not None and (limit := cgroup.limit_bytes()) is not None and limit < total:
        return cgroup.used_bytes() or 0, limit
    meminfo = read_text(os.path.join(root, "proc/meminfo"))
    total = _field_bytes(meminfo, "MemTotal") or total  # a virtual machine can be resized
    available = _field_bytes(meminfo, "MemAvailable")
    if available is None:
        available = _field_bytes(meminfo, "MemFree")
    return 0 if available is None else total - available, total


@lru_cache(maxsize=8)
def _machine_bytes(root: str) -> int:
    total = _field_bytes(read_text(os.path.join(root, "proc/meminfo")), "MemTotal")
    return total or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Reading(NamedTuple):
    used_bytes: int
    limit_bytes: int
    line_bytes: int  # past this a worker is killed
    danger_bytes: int  # with less headroom than this, so is anything else that grows

    @property
    def headroom_bytes(self) -> int:
        return self.limit_bytes - self.used_bytes

    @property
    def is_short(self) -> bool:
        return self.used_bytes > self.line_bytes

    @property
    def is_dangerous(self) -> bool:
        return self.headroom_bytes < self.danger_bytes

    @property
    def is_urgent(self) -> bool:
        return self.headroom_bytes < self.danger_bytes // 2


class Gauge:
    """The node's use of memory, against the lines that are drawn below its limit."""

    def __init__(self, threshold: float, root: str = "/") -> None:
        self._threshold = threshold
        self._root = root
        allowed = len(os.sched_getaffinity(0))
        # How many may fill memory at once. A quota can be spent on more CPUs in less time.
        self.cpus = min(allowed, 2 * math.ceil(cpu_limit(root) or allowed))

    def read(self) -> Reading:
        used, limit = memory_usage(self._root)
        margin = self._margin_bytes(limit)
        line = min(int(limit * self._threshold), limit - margin)
        # On a plain machine the kernel kills just one process, so the node is in no danger.
        contained = _own_cgroup(self._root) is not None
        return Reading(used, limit, line, min(limit - line, max(margin, limit // 20)) * contained)

    def spare_bytes(self) -> int:
        """What the node itself may still take, and stay clear of the line."""
        reading = self.read()
        return reading.line_bytes - self._margin_bytes(reading.limit_bytes) - reading.used_bytes

    def _margin_bytes(self, limit_bytes: int) -> int:
        wanted_bytes = max(_LEAST_MARGIN_BYTES, _MARGIN_BYTES_PER_CPU * self.cpus)
        return min(wanted_bytes, _MOST_MARGIN_BYTES, limit_bytes // 8)

    def shared_bytes(self) -> int:
        if (cgroup := _own_cgroup(self._root)) is not None:
            return cgroup.shared_bytes()
        return _field_bytes(read_text(os.path.join(self._root, "proc/meminfo")), "Shmem") or 0

    def killed_together(self) -> list[int]:
        cgroup = _own_cgroup(self._root)
        return [] if cgroup is None else cgroup.killed_together()


class Footprint(NamedTuple):
    private_bytes: int  # resident, without the object store and mapped files
    written_bytes: int  # all that it may have put in shared memory, by a mapping or by `write`


def footprint(pid: int, root: str = "/") -> Footprint:
    """Zeros if the process is gone."""
    status = read_text(os.path.join(root, f"proc/{pid}/status"))
    io = read_text(os.path.join(root, f"proc/{pid}/io"))
    return Footprint(
        _field_bytes(status, "RssAnon") or _resident_less_shared(pid, root),
        (_field_bytes(status, "RssShmem") or 0) + (_field_bytes(io, "wchar", unit=1) or 0),
    )


def _resident_less_shared(pid: int, root: str) -> int:
    # Sandboxed kernels such as gVisor have no RssAnon.
    pages = read_text(os.path.join(root, f"proc/{pid}/statm")).split()
    if len(pages) < 3:
        return 0
    return max(0, int(pages[1]) - int(pages[2])) * os.sysconf("SC_PAGE_SIZE")


def _field_bytes(text: str, name: str, unit: int = KIB) -> int | None:
    """Reads a line such as "MemTotal:  16384 kB"."""
    _, found, rest = f"\n{text}".partition(f"\n{name}:")
    return int(rest.split(maxsplit=1)[0]) * unit if found else None
