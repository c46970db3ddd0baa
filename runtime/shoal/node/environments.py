"""Making runtime environments ready on this node."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

import msgspec

from shoal.model.specs import JobSpec
from shoal.node.spawning import Environment
from shoal.wire.host import Address
from shoal.wire.loop import Loop


class Environments:
    def __init__(self, loop: Loop, cache_root: str, head_address: Address) -> None:
        self._loop = loop
        self._cache_root = cache_root
        self._head_address = head_address

    def prepare(
        self, runtime_env: str, job: JobSpec, done: Callable[[Environment | str], object]
    ) -> None:
        wanted = msgspec.json.decode(runtime_env or "{}")
        done(Environment(expand_variables(wanted.get("env_vars", {}))))


def expand_variables(env_vars: dict[str, str]) -> dict[str, str]:
    """`${NAME}` stands for the node's own value, or for nothing."""
    return {
        name: re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], ""), value)
        for name, value in env_vars.items()
    }
