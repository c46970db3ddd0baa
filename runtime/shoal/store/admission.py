"""Decides when a task's arguments may take memory.

Arguments are admitted as a bundle and in order, so two tasks never each hold half of what they
need. Bundles leave part of the store to the results of their tasks. Nothing waits for ever: the
memory may be pinned by a task that is itself waiting for the one at the front of the queue.
"""

from __future__ import annotations

from collections import OrderedDict

from shoal.store.table import ObjectTable

ARGUMENTS_SHARE = 0.6
LONE_PATIENCE_S = 1.0  # when no other bundle holds memory: time to send the task elsewhere
PATIENCE_S = 10.0


class Bundle:
    def __init__(self, sizes: dict[bytes, int]) -> None:
        self.sizes = sizes


class Admission:
    def __init__(self, table: ObjectTable) -> None:
        self.queue: OrderedDict[Bundle, None] = OrderedDict()
        self.wake_at: float | None = None
        self._table = table
        self._admitted: set[Bundle] = set()
        self._forced: set[Bundle] = set()
        self._holders: dict[bytes, int] = {}
        self._held_bytes = 0
        self._blocked: tuple[Bundle, float] | None = None

    def offer(self, bundle: Bundle, room_bytes: int) -> bool:
        """Admit the bundle or queue it. It passes the queue if it has nothing to load."""
        if (not self.queue or self._is_resident(bundle)) and self._fits(bundle, room_bytes):
            self._admit(bundle)
            return True
        self.queue[bundle] = None
        return False

    def admit_next(self, room_bytes: int, now: float) -> Bundle | None:
        self.wake_at = None
        if not self.queue:
            return None
        bundle = next(iter(self.queue))
        if not self._fits(bundle, room_bytes):
            if self._blocked is None or self._blocked[0] is not bundle:
                self._blocked = bundle, now
            if now < (deadline := self._blocked[1] + self._patience_s()):
                self.wake_at = deadline
                return None
            self._forced.add(bundle)
        self._blocked = None
        del self.queue[bundle]
        self._admit(bundle)
        return bundle

    def remove(self, bundle: Bundle) -> None:
        self.queue.pop(bundle, None)
        self._forced.discard(bundle)
        if bundle in self._admitted:
            self._admitted.remove(bundle)
            for key, size_bytes in bundle.sizes.items():
                self._holders[key] -= 1
                if not self._holders[key]:
                    del self._holders[key]
                    self._held_bytes -= size_bytes

    def _patience_s(self) -> float:
        return PATIENCE_S * (1 + len(self._forced)) if self._admitted else LONE_PATIENCE_S

    def _admit(self, bundle: Bundle) -> None:
        self._admitted.add(bundle)
        for key, size_bytes in bundle.sizes.items():
            holders = self._holders[key] = self._holders.get(key, 0) + 1
            if holders == 1:
                self._held_bytes += size_bytes

    def _is_resident(self, bundle: Bundle) -> bool:
        entries = self._table.entries
        return all(key in entries and entries[key].slot is not None for key in bundle.sizes)

    def _fits(self, bundle: Bundle, room_bytes: int) -> bool:
        if not self._admitted and self._is_resident(bundle):
            return True
        needed_bytes = 0
        for key, size_bytes in bundle.sizes.items():
            entry = self._table.entries.get(key)
            slot = entry.slot if entry is not None else None
            in_place = slot is not None and (slot.pins or isinstance(slot.place, str))
            if not in_place and key not in self._holders:
                needed_bytes += size_bytes
        if not needed_bytes:
            return True
        if not self._admitted:
            return needed_bytes <= room_bytes
        held_bytes = min(self._held_bytes, self._table.allocator.capacity_bytes)
        return held_bytes + needed_bytes <= ARGUMENTS_SHARE * (held_bytes + room_bytes)
