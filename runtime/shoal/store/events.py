"""What the store needs from the agent around it."""

from __future__ import annotations

from typing import Protocol


class StoreEvents(Protocol):
    def added(self, key: bytes, primary: bool, creator: bytes) -> None:
        """The client `creator` sealed the object. If it was pulled, `creator` is empty."""

    def dropped(self, key: bytes) -> None:
        """The object is gone by the store's own decision: it was evicted or damaged."""

    def transfer_port(self, node_id: bytes) -> int | None:
        """None if the node is dead, 0 if its port is not known yet."""

    def warn(self, key: bytes, text: str) -> None:
        """Tell the user about a trouble with the object `key`."""
