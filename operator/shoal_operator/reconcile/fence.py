"""Ends the process when its term as the leader does, whatever it is doing.

A check before each call could not: the process may be frozen between the check and the call. The
kernel's timer runs on meanwhile, and its signal is taken before the process runs on. That covers
every call to the API server and to a head, with no help from the code that makes it.
"""

from __future__ import annotations

import ctypes
import os
import signal
import socket
import struct
import time
from contextlib import suppress
from typing import NoReturn

EXIT_STATUS = int(signal.SIGALRM)
_SLACK_S = 0.05


def end_process_at(deadline: float) -> None:
    """`deadline` is by time.monotonic(), and replaces the last."""
    # A handler in Python would run too late, and with none a pod's first process ignores a signal.
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGALRM, libc["_exit"])
    while True:
        now = time.monotonic()
        signal.setitimer(signal.ITIMER_REAL, max(deadline - now, 1e-6))
        if time.monotonic() < now + _SLACK_S:  # else a pause has put the timer back
            return


def lift() -> None:
    signal.setitimer(signal.ITIMER_REAL, 0)


def end_process() -> NoReturn:
    """Also drops what the kernel has yet to deliver: it would go out when a partition heals."""
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):
            connection = socket.socket(fileno=int(name))
            try:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            finally:
                connection.detach()
    os._exit(EXIT_STATUS)
