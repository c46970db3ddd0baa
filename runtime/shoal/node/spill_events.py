"""Telling the cluster's list of events that this node's store spills.

A store that goes on spilling is told of ever more rarely, so that it pushes out no other news.
"""

from __future__ import annotations

from collections.abc import Callable

from shoal.model.events import ERROR, OBJECTS_SPILLED, SPILL_FAILED, WARNING, Event, node_event
from shoal.model.resources import NodeInfo
from shoal.model.settings import MIB
from shoal.wire.host import Host

FIRST_S = 1.0  # a burst is one event
PAUSE_S = 60.0
LONGEST_PAUSE_S = 3600.0


class SpillEvents:
    def __init__(self, host: Host, node: NodeInfo, add: Callable[[Event], object]) -> None:
        self._host = host
        self._node = node
        self._add = add
        self._objects = self._size_bytes = 0  # since the last event
        self._pause_s = 0.0  # 0 while no look is due
        self._failed_at = -PAUSE_S

    def on_spilled(self, objects: int, size_bytes: int) -> None:
        self._objects += objects
        self._size_bytes += size_bytes
        if not self._pause_s:
            self._look_in(FIRST_S)

    def on_failed(self, reason: str) -> None:
        if (now := self._host.now()) - self._failed_at >= PAUSE_S:
            self._failed_at = now
            what = f"has a full object store, and cannot spill to {reason}."
            self._add(node_event(ERROR, SPILL_FAILED, self._node, what))

    def _look_in(self, pause_s: float) -> None:
        self._pause_s = pause_s
        self._host.call_later(pause_s, self._look)

    def _look(self) -> None:
        if not (objects := self._objects):
            self._pause_s = 0.0
            return
        what = (
            f"has spilled {objects} object{'s' * (objects != 1)} to disk, as its object store was "
            f"full ({self._size_bytes / MIB:.0f} MiB). `shoal memory` shows who holds objects."
        )
        event = node_event(WARNING, OBJECTS_SPILLED, self._node, what)
        event.details = {"objects": objects, "size_bytes": self._size_bytes}
        self._add(event)
        self._objects = self._size_bytes = 0
        self._look_in(min(max(2 * self._pause_s, PAUSE_S), LONGEST_PAUSE_S))
