"""Takes references out of the sight of Python's cycle collector.

It would visit each live `ObjectRef` again and again, so that a task would cost more the more are
queued. A reference leads only to its entry and to its process's `Objects`, and so is part of no
cycle that could be collected while the process is connected. Where a cycle of the program's holds
one, it is still released with that cycle.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable

MOST_TRACKED = 20_000  # with fewer, the collector's visits cost less than this would

untrack: Callable[[object], None] = ctypes.PYFUNCTYPE(None, ctypes.py_object)(
    ("PyObject_GC_UnTrack", ctypes.pythonapi)
)


def most_tracked(is_worker: bool) -> int:
    """A worker that is ending finds its program's references by the collector, and needs all."""
    return sys.maxsize if is_worker else MOST_TRACKED
