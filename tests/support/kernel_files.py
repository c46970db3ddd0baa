"""A stand-in for /proc and /sys."""

GIB = 2**30
MEMINFO = "MemTotal:  16777216 kB\nMemFree:  1048576 kB\nMemAvailable:  12582912 kB\n"


def kernel_files(root, own_cgroup="0::/", cgroup_files=None):
    """A machine with 16 GiB, of which 4 are used. Returns the root to read it from."""
    files = {"proc/meminfo": MEMINFO, "proc/self/cgroup": own_cgroup}
    files.update({f"sys/fs/cgroup/{name}": text for name, text in (cgroup_files or {}).items()})
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return str(root)
