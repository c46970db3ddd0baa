"""Every message of the internal protocol. A change to one raises `WIRE_VERSION`."""

from __future__ import annotations

from typing import Any, Union

from shoal.wire.messages import (  # noqa: F401  # each adds its subclasses of Message
    calls,
    copies,
    events,
    hand_over,
    head,
    inspection,
    leases,
    logs,
    nodes,
    packages,
    processes,
    references,
    sessions,
    store,
)
from shoal.wire.messages.base import Message


def _kinds(parent: type) -> list[type]:
    children: list[type] = parent.__subclasses__()
    return [kind for child in children for kind in _kinds(child) or [child]]


ALL_MESSAGES: Any = list[Union[tuple(_kinds(Message))]]  # type: ignore[misc]  # noqa: UP007
