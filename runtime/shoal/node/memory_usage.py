"""How much memory the node and its processes use."""

from __future__ import annotations

import os
from functools import lru_cache

from shoal.node.cgroups import memory_cgroup, read_text

# A process stays in its cgroup. The limit is read each time: a pod can be resized in place.
_own_cgroup = lru_cache(maxsize=8)(memory_cgroup)


def memory_usage(root: str = "/") -> tuple[int, int]:
    """Bytes in use, without cache that can be reclaimed, and the limit: cgroup's or machine's."""
    meminfo = read_text(os.path.join(root, "proc/meminfo"))
    total = _field_bytes(meminfo, "MemTotal")
    if total is None:
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    available = _field_bytes(meminfo, "MemAvailable")
    if available is None:
        available = _field_bytes(meminfo, "MemFree")
    used = 0 if available is None else total - available

    cgroup = _own_cgroup(root)
    limit = None if cgroup is None else cgroup.limit_bytes()
    if cgroup is None or limit is None or limit >= total:
        return used, total
    return cgroup.used_bytes() or 0, limit


def private_bytes(pid: int, root: str = "/") -> int:
    """Resident memory without the object store and mapped files. 0 if the process is gone."""
    status = read_text(os.path.join(root, f"proc/{pid}/status"))
    return _field_bytes(status, "RssAnon") or _resident_less_shared(pid, root)


def _resident_less_shared(pid: int, root: str) -> int:
    # Sandboxed kernels such as gVisor have no RssAnon.
    pages = read_text(os.path.join(root, f"proc/{pid}/statm")).split()
    if len(pages) < 3:
        return 0
    return max(0, int(pages[1]) - int(pages[2])) * os.sysconf("SC_PAGE_SIZE")


def _field_bytes(text: str, name: str) -> int | None:
    """Reads a line such as "MemTotal:  16384 kB"."""
    _, found, rest = f"\n{text}".partition(f"\n{name}:")
    return int(rest.split(maxsplit=1)[0]) * 1024 if found else None
