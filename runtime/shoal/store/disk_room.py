"""How much a node may write to disk, so that the disk does not fill and its pod is not evicted.

The kubelet evicts a pod that is over its ephemeral-storage limit or an emptyDir's size, and some
pod when the node's disk has under 15% free (10% if images are elsewhere) or 5% of its inodes. No
write fails first, so the node has to keep count. Everything here may block, and be used by threads.
"""

from __future__ import annotations

import errno
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

from shoal.model.settings import GIB, MIB, Settings

LIMIT_VARIABLE = "SHOAL_DISK_LIMIT_BYTES"
_POD_VARIABLE = "KUBERNETES_SERVICE_HOST"
_EMPTY_DIR = "kubernetes.io~empty-dir"
_KUBELET_FILE = "/etc/hosts"  # which it mounts into each container from its own disk

_USUAL_SHARE = Settings().local_fs_capacity_threshold  # above it, the user knows the kubelet better
_KUBELET_FREE_SHARE = 0.15
_FREE_INODES_SHARE = 0.06
# Others write too. It is small, as images are removed only once they fill 85% of the disk.
_CLEARANCE_SHARE, _MOST_CLEARANCE_BYTES = 0.02, GIB
_LIMIT_SHARE = 0.9  # the rest is for logs, and for what cannot be counted
_MEMORY_RESERVE_SHARE = 0.15
_COUNT_KEPT_S = 1.0


class Mount(NamedTuple):
    source: str  # the folder of its file system that is mounted
    point: str
    kind: str

    @property
    def is_ephemeral(self) -> bool:
        """Whether the kubelet counts what is written there against the pod."""
        return self.kind != "tmpfs" and (self.point == "/" or _EMPTY_DIR in self.source)


class DiskRoom:
    def __init__(
        self,
        most_used_share: float,
        folders: Iterable[str],
        read_memory: Callable[[], tuple[int, int]],
        environ: Mapping[str, str] = os.environ,
        mountinfo: str = "/proc/self/mountinfo",
    ) -> None:
        """The node writes to `folders`. `read_memory` gives the bytes in use and their limit."""
        self._limit_bytes = _read_limit(environ)
        self._in_pod = _POD_VARIABLE in environ
        self._most_used_share = most_used_share
        self._folders = list(folders)
        self._read_memory = read_memory
        self._mountinfo = mountinfo
        # Where installers and tasks leave files, beside what came with the image.
        self._scratch = [environ.get("TMPDIR") or "/tmp", os.path.expanduser("~/.cache")]
        self._started_at = time.time()
        self._lock = threading.Lock()
        self._promised: dict[int, int] = {}  # by device: what is being written
        self._counted_bytes = 0
        self._count_due = 0.0

    def limit_bytes(self, folder: str) -> int | None:
        """The pod's limit, if it binds this folder."""
        return self._limit_bytes if self._limit_bytes and self._mount(folder).is_ephemeral else None

    def is_watched(self, folder: str) -> bool:
        """Whether filling this folder can get the pod evicted."""
        return bool(self.limit_bytes(folder)) or self._is_on_node_s_disk(folder)

    @contextmanager
    def reserve(self, folder: str, size_bytes: int) -> Iterator[None]:
        """Room for what is written inside the block. Raises OSError with the reason if none."""
        device = os.stat(folder).st_dev
        with self._lock:
            wanted_bytes = self._promised.get(device, 0) + size_bytes
            if refusal := (
                self.disk_refusal(folder, wanted_bytes)
                or self._memory_refusal(folder, wanted_bytes)
                or self._charge(folder, size_bytes, wanted_bytes)
            ):
                raise OSError(errno.ENOSPC, refusal)
            self._promised[device] = wanted_bytes
        try:
            yield
        finally:
            with self._lock:
                self._promised[device] -= size_bytes

    def limit_refusal(self, folder: str) -> str:
        """Counts anew, for a writer that cannot say how much it will write."""
        with self._lock:
            self._count_due = 0.0
            return self._charge(folder, 0, self._promised.get(os.stat(folder).st_dev, 0))

    def bytes_before_eviction(self, folder: str) -> float:
        """What may yet be written to a pod's scratch space. Other volumes have no such end."""
        room_bytes = math.inf
        if (limit_bytes := self.limit_bytes(folder)) is not None:
            room_bytes = limit_bytes * _LIMIT_SHARE - self._count()
        heeds_kubelet = self._in_pod and self._most_used_share <= _USUAL_SHARE
        if heeds_kubelet and self._mount(folder).is_ephemeral:
            disk = os.statvfs(folder)
            kept_bytes = _kept_for_kubelet(disk.f_blocks * disk.f_frsize)
            room_bytes = min(room_bytes, disk.f_bavail * disk.f_frsize - kept_bytes)
        return room_bytes

    def disk_refusal(self, folder: str, size_bytes: int) -> str:
        """Why the disk as a whole cannot take this, if it cannot. It is quick."""
        disk = os.statvfs(folder)
        total_bytes, free_bytes = disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize
        kept_bytes = total_bytes * (1 - self._most_used_share)
        rule = f"the disk may be at most {self._most_used_share:.0%} full"
        if self._most_used_share <= _USUAL_SHARE and self._is_on_node_s_disk(folder):
            if disk.f_favail < disk.f_files * _FREE_INODES_SHARE:
                return "the node's disk is so short of inodes that the kubelet would evict pods"
            if (for_kubelet := _kept_for_kubelet(total_bytes)) > kept_bytes:
                kept_bytes = for_kubelet
                rule = f"the kubelet evicts pods at {_KUBELET_FREE_SHARE:.0%} free"
        if not total_bytes or free_bytes - size_bytes >= kept_bytes:
            return ""
        return (
            f"{free_bytes // MIB} of {total_bytes // MIB} MiB are free, and {rule} "
            "(local_fs_capacity_threshold)"
        )

    def _memory_refusal(self, folder: str, size_bytes: int) -> str:
        """A tmpfs may promise more than the node has, and the kernel kills to keep its word."""
        if self._mount(folder).kind != "tmpfs":
            return ""
        used_bytes, limit_bytes = self._read_memory()
        if used_bytes + size_bytes <= limit_bytes * (1 - _MEMORY_RESERVE_SHARE):
            return ""
        return (
            f"it is a tmpfs, and {used_bytes // MIB} of the node's {limit_bytes // MIB} MiB of "
            f"memory are in use, of which {_MEMORY_RESERVE_SHARE:.0%} must stay free"
        )

    def _charge(self, folder: str, size_bytes: int, unwritten_bytes: int) -> str:
        if (limit_bytes := self.limit_bytes(folder)) is None:
            return ""
        allowed_bytes = int(limit_bytes * _LIMIT_SHARE)
        counted_bytes = self._counted_bytes + size_bytes
        # Between counts, what is removed is not seen. So only a fresh count refuses.
        if counted_bytes > allowed_bytes or time.monotonic() >= self._count_due:
            began = time.monotonic()
            counted_bytes = self._count() + unwritten_bytes
            self._count_due = began + max(_COUNT_KEPT_S, 10 * (time.monotonic() - began))
            self._counted_bytes = counted_bytes - size_bytes
        if counted_bytes > allowed_bytes:
            return (
                f"the pod has written {self._counted_bytes // MIB} MiB, and may write "
                f"{allowed_bytes // MIB}, as it would be evicted at its ephemeral-storage limit of "
                f"{limit_bytes // MIB} MiB ({LIMIT_VARIABLE}). Raise that limit, or use a volume"
            )
        self._counted_bytes = counted_bytes
        return ""

    def _count(self) -> int:
        sizes: dict[tuple[int, int], int] = {}
        empty_dirs = [mount.point for mount in self._mounts if _EMPTY_DIR in mount.source]
        places = [(folder, 0.0) for folder in (*self._folders, *empty_dirs)]
        if self._in_pod and self._mount("/").kind == "overlay":
            places += [(folder, self._started_at) for folder in self._scratch]
        for folder, since in places:
            if self._mount(folder).is_ephemeral:
                with suppress(OSError):
                    _add_sizes(folder, since, sizes)
        return sum(sizes.values())

    def _is_on_node_s_disk(self, folder: str) -> bool:
        if not self._in_pod:
            return False
        with suppress(OSError):  # a hostPath, or a volume that is a folder of the node
            if os.stat(folder).st_dev == os.stat(_KUBELET_FILE).st_dev:
                return self._mount(folder).kind != "tmpfs"
        return self._mount(folder).is_ephemeral

    @cached_property
    def _mounts(self) -> list[Mount]:
        with open(self._mountinfo, "rb") as lines:
            rows = [os.fsdecode(line).split() for line in lines]
        return [
            Mount(row[3], row[4].replace(r"\040", " "), row[row.index("-") + 1]) for row in rows
        ]

    def _mount(self, folder: str) -> Mount:
        path = os.path.join(os.path.realpath(folder), "")
        # Of two mounts on one point, the later hides the earlier.
        above = (m for m in reversed(self._mounts) if path.startswith(os.path.join(m.point, "")))
        return max(above, key=lambda mount: len(mount.point), default=Mount("/", "/", ""))


def _kept_for_kubelet(total_bytes: int) -> float:
    clearance_bytes = min(total_bytes * _CLEARANCE_SHARE, _MOST_CLEARANCE_BYTES)
    return total_bytes * _KUBELET_FREE_SHARE + clearance_bytes


def _add_sizes(folder: str, since: float, sizes: dict[tuple[int, int], int]) -> None:
    """Blocks, as the kubelet counts them: once for each inode, and within one file system."""
    device, folders = os.stat(folder).st_dev, [folder]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    found = entry.stat(follow_symlinks=False)
                    if found.st_ctime >= since:
                        sizes[found.st_dev, found.st_ino] = found.st_blocks * 512
                    if entry.is_dir(follow_symlinks=False) and found.st_dev == device:
                        folders.append(entry.path)


def _read_limit(environ: Mapping[str, str]) -> int | None:
    text = environ.get(LIMIT_VARIABLE, "")
    if text and not (text.isdecimal() and int(text)):
        raise ValueError(f"{LIMIT_VARIABLE} must be a number of bytes above 0, not {text!r}.")
    return int(text) if text else None
