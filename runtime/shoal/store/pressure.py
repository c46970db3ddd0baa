"""Decides how each claim for memory is met when the arena is full.

Claims are served by priority, then in order. For the first one: evict; failing that, spill; when
nothing is left to spill, wait a moment for the unpins and frees that are on their way; then fall
back to a file.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from enum import IntEnum

from shoal.model.settings import MIB
from shoal.store.allocator import padded
from shoal.store.outcomes import Failure
from shoal.store.table import Extent, ObjectTable, Slot

GRACE_S = 0.15
SPILL_PAUSE_S = 1.0
_SPILL_FILE_BYTES = 32 * MIB
_SPILL_FILE_OBJECTS = 2000


class Priority(IntEnum):
    CREATE = 0
    GET = 1
    WAIT = 2
    ARGUMENTS = 3


class Claim:
    __slots__ = ("key", "size_bytes", "priority", "done", "stuck_since", "cancelled")

    def __init__(
        self,
        key: bytes,
        size_bytes: int,
        priority: Priority,
        done: Callable[[Slot | Failure], None],
    ) -> None:
        self.key = key
        self.size_bytes = size_bytes
        self.priority = priority
        self.done = done
        self.stuck_since: float | None = None
        self.cancelled = False


class Plan:
    def __init__(self) -> None:
        self.granted: list[tuple[Claim, Slot]] = []
        self.spills: list[list[Slot]] = []
        self.fallbacks: list[Claim] = []
        self.wake_at: float | None = None


class Pressure:
    def __init__(self, table: ObjectTable, most_spills: int) -> None:
        """With `most_spills` at 0, nothing is spilled."""
        self.queued_bytes = 0
        self.passing_slots = 0  # being filled for a `wait`, so soon evictable
        self._table = table
        self._queues: list[OrderedDict[Claim, None]] = [OrderedDict() for _ in Priority]
        self._most_spills = most_spills
        self._spills = 0
        self._spilling_bytes = 0
        self._spill_paused_until = 0.0
        self._no_grace_until = 0.0
        self._is_waiting = False

    @property
    def has_claims(self) -> bool:
        return any(self._queues)

    @property
    def has_waiting_claims(self) -> bool:
        """Those that the last plan left. Any other is about to be planned."""
        return self._is_waiting and self.has_claims

    @property
    def queued_loads(self) -> int:
        return sum(map(len, self._queues[Priority.GET :]))

    @property
    def room_bytes(self) -> int:
        """What evicting and spilling could still provide."""
        table = self._table
        held_bytes = table.pinned_bytes + (0 if self._most_spills else table.spillable_bytes)
        return max(table.allocator.capacity_bytes - held_bytes - self.queued_bytes, 0)

    def add(self, claim: Claim) -> None:
        self._queues[claim.priority][claim] = None
        self.queued_bytes += claim.size_bytes

    def remove(self, claim: Claim) -> bool:
        queue = self._queues[claim.priority]
        if claim not in queue:
            return False
        del queue[claim]
        self.queued_bytes -= claim.size_bytes
        return True

    def hurry(self, claim: Claim, priority: Priority) -> None:
        if priority < claim.priority and self.remove(claim):
            claim.priority = priority
            self.add(claim)

    def on_spilled(self, slots: list[Slot], written: dict[Slot, Extent] | None, now: float) -> None:
        """`written` is None if the disk refused."""
        self._spills -= 1
        self._spilling_bytes -= sum(slot.size_bytes for slot in slots)
        self._table.end_spill(slots, written or {})
        if written is None:
            self._spill_paused_until = now + SPILL_PAUSE_S

    def plan(self, now: float) -> Plan:
        plan, table, self._is_waiting = Plan(), self._table, False
        for queue in self._queues:
            while queue:
                claim = next(iter(queue))
                if (slot := table.allocate(claim.size_bytes)) is not None:
                    plan.granted.append((claim, slot))
                elif self._must_wait(claim, now, plan):
                    self._is_waiting = True
                    return plan
                else:
                    table.evict_fallbacks(claim.size_bytes)
                    plan.fallbacks.append(claim)
                self.remove(claim)
        return plan

    def _must_wait(self, claim: Claim, now: float, plan: Plan) -> bool:
        if padded(claim.size_bytes) > self._table.allocator.capacity_bytes:
            return False
        if now >= self._spill_paused_until:
            self._start_spills(plan)
        if self._spills or (claim.priority == Priority.WAIT and self.passing_slots):
            claim.stuck_since = None
            return True
        if claim.stuck_since is None:
            claim.stuck_since = now
        # A wait that has just proved vain is not repeated for each claim of a burst.
        if now >= self._no_grace_until and now < claim.stuck_since + GRACE_S:
            plan.wake_at = claim.stuck_since + GRACE_S
            return True
        self._no_grace_until = now + GRACE_S / 10
        return False

    def _start_spills(self, plan: Plan) -> None:
        allocator = self._table.allocator
        file_bytes = min(_SPILL_FILE_BYTES, allocator.capacity_bytes // 10 + 1)
        lacking_bytes = self.queued_bytes - (allocator.capacity_bytes - allocator.used_bytes)
        # Free bytes may be scattered, so one file is written even if none seem to be lacking.
        while self._spills < self._most_spills and (
            not self._spills or self._spilling_bytes < lacking_bytes
        ):
            if not (slots := self._table.begin_spill(file_bytes, _SPILL_FILE_OBJECTS)):
                return
            self._spills += 1
            self._spilling_bytes += sum(slot.size_bytes for slot in slots)
            plan.spills.append(slots)
