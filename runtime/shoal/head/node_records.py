"""What the head keeps for each node."""

from __future__ import annotations

from shoal.wire.host import Link
from shoal.wire.messages.head import NodeRow

REMEMBERED_DEAD = 1000


class Node:
    def __init__(self, row: NodeRow, beats_left: float) -> None:
        self.row = row
        self.link: Link | None = None
        self.probe: Link | None = None
        self.beats_left = beats_left
        self.registration = 0

    def send(self, message: object) -> None:
        """Dropped while it has no link: its registration then sets things right."""
        if self.link is not None:
            self.link.send(message)
