"""What a node does before it has its options. `connecting/early_node.py` says why it may."""

from __future__ import annotations

import os
import socket
from contextlib import suppress

from msgspec import msgpack

from shoal.model.resources import Demand
from shoal.model.specs import JobSpec
from shoal.node.hardware import thread_variables
from shoal.node.preloaders import make_ends
from shoal.node.search_path import arrange
from shoal.node.templates import order_first_preloader
from shoal.wire.messages.preloading import Import, PreloaderSetup


class EarlyStart:
    """A template that has no orders yet, and a preloader for the usual worker of `job`."""

    def __init__(self, template: tuple[socket.socket, int], job: bytes) -> None:
        self.template = template
        environment = arrange(msgpack.decode(job, type=JobSpec), {})
        variables = {os.fsencode(k): os.fsencode(v) for k, v in thread_variables(Demand()).items()}
        sys_path, cwd = map(os.fsencode, environment.sys_path), os.fsencode(environment.cwd)
        self.setup = PreloaderSetup(frozenset(variables.items()), tuple(sys_path), (), cwd, True)
        self.ends, theirs = make_ends(self.setup)
        order_first_preloader(template[0], theirs)

    def preload(self, modules: list[str]) -> None:
        with suppress(OSError):  # it has ended, which the agent will hear
            self.ends.sock.send(msgpack.encode(Import(tuple(modules))), socket.MSG_NOSIGNAL)
