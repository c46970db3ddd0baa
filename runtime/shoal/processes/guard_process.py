"""The memory guard as a helper of its node. `node/memory_guard.py` says what it does."""

from __future__ import annotations

import gc
import os
import socket
from typing import NoReturn

from msgspec import msgpack

from shoal.launch import linux
from shoal.launch.spawn import python_command, spawn
from shoal.processes import strays

LIFELINE_FD = 3


def spawn_guard(lifeline: socket.socket) -> int:
    command = python_command("shoal.processes.guard_process", "shoal-guard")
    return spawn(command, {LIFELINE_FD: lifeline.fileno()})


def main() -> NoReturn:
    serve(socket.socket(fileno=LIFELINE_FD))


def serve(lifeline: socket.socket) -> NoReturn:
    """The first packet holds the orders."""
    linux.set_name("shoal-guard")
    if packet := lifeline.recv(2**16):
        # Only now: the node forks this process early, and must not wait for these imports.
        from shoal.node.memory_guard import Guard
        from shoal.wire.messages.guard import GuardOrders

        gc.freeze()
        gc.enable()
        Guard(lifeline, msgpack.decode(packet, type=GuardOrders), strays.worker_of).run()
    os._exit(0)
