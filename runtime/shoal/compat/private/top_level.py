"""Names that `ray` itself has for its libraries."""

import logging
from importlib import import_module

logger = logging.getLogger("ray")


def __getattr__(name: str) -> str:
    from shoal.compat import wheel

    if name != "__commit__" or wheel.obstacle():
        raise AttributeError(name)
    return str(import_module("ray._version").commit)
