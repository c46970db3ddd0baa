"""A disk that can really be filled: a tmpfs in a mount namespace of its own."""

import os
import subprocess
import sys
from contextlib import suppress

import cloudpickle
import pytest

_UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
_RUN = "import pickle, sys; pickle.load(sys.stdin.buffer)()"


def on_small_disk(folder, size_mib, scenario):
    """Calls `scenario(folder)` in a process for which the folder is such a disk."""
    folder.mkdir(exist_ok=True)
    mount = f'mount -t tmpfs -o size={size_mib}m tmpfs "$0" && exec "$@"'
    command = [*_UNSHARE, "sh", "-c", mount, folder]
    if subprocess.run([*command, "true"], check=False).returncode:
        pytest.skip("this machine lets no user mount a tmpfs")
    work = cloudpickle.dumps(lambda: scenario(folder))
    subprocess.run([*command, sys.executable, "-c", _RUN], input=work, check=True, timeout=300)


def fill(path):
    """To the last block of its disk."""
    with open(path, "ab", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(2**16))


def free_bytes(folder):
    stat = os.statvfs(folder)
    return stat.f_bavail * stat.f_frsize
