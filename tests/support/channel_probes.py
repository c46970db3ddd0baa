"""What channels leave in a process, as the kernel sees it."""

import os
from pathlib import Path


def _files(pid):
    found = {}
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        try:
            if "shoal-channel" in os.readlink(entry):
                status = entry.stat()
                found[status.st_ino] = status.st_blocks * 512
        except FileNotFoundError:
            pass
    return found


def ring_files(pid="self"):
    return set(_files(pid))


def ring_bytes(files, pid="self"):
    return sum(size for file, size in _files(pid).items() if file in files)


def cpu_s(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
