"""What processes hold of the machine."""

from contextlib import suppress
from typing import NamedTuple

import psutil


class Footprint(NamedTuple):
    processes: int
    pss_mib: float
    fds: int


def footprint(processes=None):
    """By default, of this process and all that it has started."""
    if processes is None:
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    rows = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            rows.append((1, process.memory_full_info().pss / 2**20, process.num_fds()))
    return Footprint(*map(sum, zip(*rows, strict=True)))
