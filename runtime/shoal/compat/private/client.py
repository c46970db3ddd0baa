"""`ray.util.client`."""

from __future__ import annotations

import sys

from shoal.worker.session import session


def is_client() -> bool:
    """Whether this process is connected through the gateway, and so is on no node."""
    module = sys.modules.get("shoal.client.backend")
    return module is not None and isinstance(session.backend, module.ClientBackend)


class _Client:
    is_connected = staticmethod(is_client)


class ClientObjectRef:
    """Nothing is an instance of it: a client of Shoal's has ordinary references."""


ray = _Client()
