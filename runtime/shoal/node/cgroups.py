"""The limits that cgroups, v1 or v2, put on this process.

A limit on any ancestor binds too, so the tightest one on the way up counts. In a container only
some of the directories on that way exist: its own cgroup is mounted as the root.
"""

from __future__ import annotations

import os

from msgspec import Struct

_V1_UNLIMITED_BYTES = 2**62
_MOST_DIGITS = 20  # the kernel counts in 64 bits


class MemoryCgroup(Struct, frozen=True):
    directory: str
    is_v2: bool

    def limit_bytes(self) -> int | None:
        limit = self._number("memory.max" if self.is_v2 else "memory.limit_in_bytes")
        return limit if limit and limit < _V1_UNLIMITED_BYTES else None

    def used_bytes(self) -> int | None:
        """Without what the kernel drops before it kills: file cache, dentries and inodes.

        Shared memory counts: it is "file" by type, but stands on the lists of anonymous memory.
        """
        used = self._number("memory.current" if self.is_v2 else "memory.usage_in_bytes")
        if used is None:
            return None
        if self.is_v2:
            return max(used - self._stat("inactive_file", "active_file", "slab_reclaimable"), 0)
        # v1 gives kernel memory only as a whole. When there is much, it is dentries and inodes.
        used -= self._number("memory.kmem.usage_in_bytes") or 0
        return max(used - self._stat("total_inactive_file", "total_active_file"), 0)

    def shared_bytes(self) -> int:
        """memfd and tmpfs files, and shared anonymous mappings."""
        return self._stat("shmem" if self.is_v2 else "total_shmem")

    def killed_together(self) -> list[int]:
        """Its processes, if the kernel would kill them all for the fault of one."""
        if not self._number("memory.oom.group"):
            return []
        pids = map(_to_number, read_text(f"{self.directory}/cgroup.procs").split())
        return [pid for pid in pids if pid]  # 0 stands for one in another namespace

    def _stat(self, *names: str) -> int:
        text = "\n" + read_text(f"{self.directory}/memory.stat")
        values = (text.partition(f"\n{name} ")[2].partition("\n")[0] for name in names)
        return sum(_to_number(value) or 0 for value in values)

    def _number(self, name: str) -> int | None:
        return _to_number(read_text(f"{self.directory}/{name}"))


def cpu_limit(root: str = "/") -> float | None:
    """The CPU quota, fraction included, or None if there is none."""
    limits = []
    for directory, is_v2 in _directories("cpu", root):
        if is_v2:
            quota_text, _, period_text = read_text(f"{directory}/cpu.max").partition(" ")
        else:
            quota_text = read_text(f"{directory}/cpu.cfs_quota_us")
            period_text = read_text(f"{directory}/cpu.cfs_period_us")
        quota, period = _to_number(quota_text), _to_number(period_text)
        if quota and period:
            limits.append(quota / period)
    return min(limits, default=None)


def cpu_seconds(root: str = "/") -> float | None:
    """The CPU time that this process's cgroup has used, or None if it does not say."""
    for directory, is_v2 in _directories("cpuacct", root):
        if is_v2:
            text = read_text(f"{directory}/cpu.stat").partition("usage_usec ")[2].partition("\n")[0]
        else:
            text = read_text(f"{directory}/cpuacct.usage")
        if (used := _to_number(text)) is not None:
            return used / (1e6 if is_v2 else 1e9)
    return None


def memory_cgroup(root: str = "/") -> MemoryCgroup | None:
    """The cgroup with the tightest memory limit, or None if none has one."""
    cgroups = [MemoryCgroup(*place) for place in _directories("memory", root)]
    # Of two equal limits the outer one is reached first, as it counts the inner one's use too.
    limited = [(limit, cgroup) for cgroup in reversed(cgroups) if (limit := cgroup.limit_bytes())]
    return min(limited, key=lambda entry: entry[0])[1] if limited else None


def read_text(path: str) -> str:
    """A small kernel file, or nothing if it is absent or unreadable."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except (OSError, ValueError):
        return ""


def _directories(controller: str, root: str) -> list[tuple[str, bool]]:
    """This process's cgroup and its ancestors, innermost first, and whether each is v2."""
    base = os.path.join(root, "sys/fs/cgroup")
    mount, path, is_v2 = base, "", True
    for line in read_text(os.path.join(root, "proc/self/cgroup")).splitlines():
        controllers, _, own_path = line.partition(":")[2].partition(":")
        if controller in controllers.split(","):
            mount, path, is_v2 = f"{base}/{controllers}", own_path, False
            if not os.path.isdir(mount):
                mount = f"{base}/{controller}"
            break
        if not controllers:
            path = own_path
    parts = [part for part in path.split("/") if part and part != ".."]
    return [("/".join([mount, *parts[:depth]]), is_v2) for depth in range(len(parts), -1, -1)]


def _to_number(text: str) -> int | None:
    """None for "max" and for -1, which both mean no limit."""
    digits = text.strip()
    return int(digits) if digits.isdecimal() and len(digits) <= _MOST_DIGITS else None
