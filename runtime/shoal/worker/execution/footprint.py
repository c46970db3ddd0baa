"""Whether a constructor has done more to its process than to fill its instance.

If not, a move can do without it, should it fail the second time. What a library keeps for itself,
such as a seed, is not seen.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any


class Footprint:
    """Make it before the constructor runs."""

    def __init__(self, cls: type) -> None:
        self._cls = cls
        self._threads = set(threading.enumerate())
        self._environment = dict(os.environb)
        self._variables = _variables_of(cls)

    def deed(self) -> str:
        """One thing that it has done, if any. Call it where the constructor ran."""
        started = set(threading.enumerate()) - self._threads
        if any(not each.name.startswith("shoal-") for each in started):
            return "starts a thread"
        if asyncio := sys.modules.get("asyncio"):
            with suppress(RuntimeError):  # this is no loop
                if len(asyncio.all_tasks()) > 1:
                    return "starts an asyncio task"
        if dict(os.environb) != self._environment:
            return "sets an environment variable"
        for (_, name), _ in _variables_of(self._cls).items() ^ self._variables.items():
            return f"sets {name!r}, which is not the instance's"
        return ""


def _variables_of(cls: type) -> dict[tuple[int, str], tuple[int, int]]:
    """The class's attributes and its constructors' globals, each by its identity and length."""
    scopes: list[Mapping[str, Any]] = []
    for base in cls.__mro__[:-1]:
        scopes += vars(base), getattr(vars(base).get("__init__"), "__globals__", {})
    return {
        (number, name): (id(value), len(value) if type(value) in (dict, list, set) else 0)
        for number, scope in enumerate(scopes)
        for name, value in list(scope.items())
        if not name.startswith("__")
    }
