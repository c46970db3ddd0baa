"""Carries out what the table and the pressure policy decide: spills, fallbacks, page returns."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from shoal.model.settings import MIB, Settings
from shoal.store.allocator import Allocator
from shoal.store.arena import Arena
from shoal.store.disk import Disk, punch_holes, remove_files
from shoal.store.events import StoreEvents
from shoal.store.growth import Growth
from shoal.store.outcomes import Failure, Miss
from shoal.store.pressure import Claim, Pressure
from shoal.store.table import Extent, ObjectTable, Slot
from shoal.store.threads import ThreadPool
from shoal.wire.messages.store import StoreStats

if TYPE_CHECKING:
    from shoal.wire.loop import Loop

IDLE_S = 5.0
TRIM_AFTER_S = 10.0  # by when most spill files have gone whole
_RETURN_STEP_BYTES = 32 * MIB  # a few milliseconds of the loop's time
_RETURN_PAUSE_S = 0.005
_LINGER_RANGE_S = (0.005, 0.1)


class Alarm:
    """Calls back no later than the earliest time that it was set for."""

    def __init__(self, loop: Loop, callback: Callable[[], None]) -> None:
        self._loop = loop
        self._callback = callback
        self._due: float | None = None

    def set(self, when: float | None) -> None:
        if when is not None and (self._due is None or when < self._due):
            self._due = when
            self._loop.call_later(when - self._loop.now(), partial(self._ring, when))

    def _ring(self, when: float) -> None:
        if when == self._due:
            self._due = None
            self._callback()


class Space:
    def __init__(
        self,
        loop: Loop,
        settings: Settings,
        capacity_bytes: int,
        spare_bytes: Callable[[], int],
        disk: Disk,
        events: StoreEvents,
    ) -> None:
        spills = settings.automatic_object_spilling_enabled and bool(disk.directories)
        self.tell_spilled: Callable[[int, int], object] = lambda _objects, _size_bytes: None
        self.tell_spill_failed: Callable[[str], object] = lambda _reason: None
        self.arena = Arena(capacity_bytes)
        self._growth = growth = Growth(spare_bytes, self.memory_bytes)
        self.table = ObjectTable(Allocator(capacity_bytes, growth.allows), self.arena)
        self.pressure = Pressure(self.table, settings.max_io_workers if spills else 0)
        self.totals = StoreStats(capacity_bytes)
        self.io_threads = ThreadPool("shoal-disk", settings.max_io_workers)
        self.on_settled: Callable[[], None] = lambda: None
        self.on_short: Callable[[], None] = lambda: None
        # Enters the objects that were written without asking. Call it before a key is looked up.
        self.collect: Callable[[], None] = lambda: None
        self.closed = False
        self._loop = loop
        self._events = events
        self._disk = disk
        # One thread and so in order: a new fallback file can use the room of those evicted for it.
        self._file_thread = ThreadPool("shoal-files", 1)
        self._alarm = Alarm(loop, self.changed)
        self._idle_alarm = Alarm(loop, self._return_pages)
        self._trim_alarm = Alarm(loop, self._trim_spill_files)
        self._linger_alarm = Alarm(loop, self._release_lingering)
        self._linger_s = _LINGER_RANGE_S[0]
        self._last_claim_at = 0.0
        self._settling = False
        self._spill_failing = False
        if disk.directories:
            loop.call_soon(partial(self._file_thread.submit, self._disk.remove_abandoned))

    def claim(self, claim: Claim) -> None:
        """`claim.done` gets a pinned slot or a failure, later."""
        self.note_use()
        self.pressure.add(claim)
        self.changed()

    def note_use(self) -> None:
        """Free pages are kept for a while yet."""
        self._last_claim_at = self._loop.now()

    def cancel(self, claim: Claim) -> None:
        claim.cancelled = True
        self.pressure.remove(claim)
        self.changed()

    def unpin(self, slot: Slot) -> None:
        self.table.unpin(slot)
        self.changed()

    def changed(self) -> None:
        """Act on the table's new state, once the messages at hand have all been read."""
        if not self._settling:
            self._settling = True
            self._loop.call_soon(self._settle)

    def wake_at(self, when: float | None) -> None:
        self._alarm.set(when)

    def from_thread(self, callback: Callable[[], object]) -> None:
        self._loop.call_from_thread(lambda: self.closed or callback())

    def close(self) -> None:
        self.closed = True
        self.io_threads.close()
        self._file_thread.close()
        self._disk.close()
        self.arena.close()

    def _settle(self) -> None:
        self._settling = False
        if self.closed:
            return
        now, table = self._loop.now(), self.table
        plan = None
        if self.pressure.has_claims:
            self._retry_lingering()
            plan = self.pressure.plan(now)
            if plan.fallbacks or self.pressure.has_claims:
                self.on_short()
        if table.lingering:
            self._linger_alarm.set(now + self._linger_s)
        if table.dead_files:
            self._file_thread.submit(partial(remove_files, table.dead_files))
            table.dead_files = []
        if table.dead_ranges:
            self._trim_alarm.set(now + TRIM_AFTER_S)
        if table.dropped:
            dropped, table.dropped = table.dropped, []
            for key in dropped:
                self._events.dropped(key)
        if plan is not None:
            self._alarm.set(plan.wake_at)
            for slots in plan.spills:
                self._spill(slots)
            for claim in plan.fallbacks:
                self._fall_back(claim)
            for claim, slot in plan.granted:
                self._answer(claim, slot)
        self._idle_alarm.set(now + IDLE_S)
        self.on_settled()

    def _retry_lingering(self) -> bool:
        """Returns whether any has lost its readers."""
        slots, self.table.lingering = self.table.lingering, []
        for slot in slots:
            self.table.unpin(slot)
        return len(self.table.lingering) < len(slots)

    def _release_lingering(self) -> None:
        if not self.closed:
            least_s, most_s = _LINGER_RANGE_S
            self._linger_s = least_s if self._retry_lingering() else min(2 * self._linger_s, most_s)
            self.changed()

    def _answer(self, claim: Claim, outcome: Slot | Failure) -> None:
        if not claim.cancelled:
            claim.done(outcome)
        elif isinstance(outcome, Slot):
            self.unpin(outcome)

    # Spilling

    def _spill(self, slots: list[Slot]) -> None:
        view = self.arena.mapping.view
        objects = [(slot, view(int(slot.place), slot.size_bytes)) for slot in slots]

        def write() -> None:
            began = monotonic()
            try:
                written = self._disk.spill(objects)
                self.from_thread(partial(self._on_spilled, slots, written, monotonic() - began))
            except OSError as error:
                self.from_thread(partial(self._on_spill_failed, slots, str(error)))

        self.io_threads.submit(write)

    def _on_spilled(self, slots: list[Slot], written: dict[Slot, Extent], took_s: float) -> None:
        self._spill_failing = False
        self.totals.spilling_s += took_s
        self.totals.spilled_objects += len(written)
        self.totals.spilled_bytes += (size_bytes := sum(slot.size_bytes for slot in written))
        self.tell_spilled(len(written), size_bytes)
        self.pressure.on_spilled(slots, written, self._loop.now())
        self.changed()

    def _on_spill_failed(self, slots: list[Slot], reason: str) -> None:
        self.pressure.on_spilled(slots, None, self._loop.now())
        self.changed()
        keys = [slot.entry.key for slot in slots if slot.entry is not None]
        if keys and not self._spill_failing:
            self._spill_failing = True
            self.tell_spill_failed(reason)
            self._events.warn(keys[0], f"The object store is full and cannot spill to {reason}.")

    def _trim_spill_files(self) -> None:
        ranges, self.table.dead_ranges = self.table.dead_ranges, {}
        if ranges and not self.closed:
            self.io_threads.submit(partial(punch_holes, ranges))

    # Falling back

    def _fall_back(self, claim: Claim) -> None:
        full = (
            f"{claim.size_bytes} bytes do not fit in the object store, which holds "
            f"{self.table.allocator.used_bytes} of {self.totals.capacity_bytes} bytes"
        )
        if self._growth.is_refused:
            full += " and cannot grow, as its node is short of memory"
        if not self._disk.directories:
            self._answer(claim, Failure(Miss.NO_MEMORY, f"{full} and has no spill directory"))
            return

        def create() -> None:
            try:
                path = self._disk.create_fallback(claim.size_bytes)
            except OSError as error:
                failure = Failure(Miss.NO_DISK, f"{full}, nor in {error}")
                self.from_thread(partial(self._answer, claim, failure))
            else:
                add = partial(self.table.add_fallback, claim.size_bytes, path)
                self.from_thread(lambda: self._answer(claim, add()))

        self._file_thread.submit(create)

    # Giving pages back

    def memory_bytes(self) -> int:
        return os.fstat(self.arena.fd).st_blocks * 512

    def give_back_memory(self) -> None:
        self.on_short()
        self.table.evict_all()
        while (idle := self.table.allocator.take_idle_range(_RETURN_STEP_BYTES)) is not None:
            self.arena.return_pages(*idle)
        self.changed()

    def _return_pages(self) -> None:
        if self.closed:
            return
        now = self._loop.now()
        if now < self._last_claim_at + IDLE_S:
            self._idle_alarm.set(self._last_claim_at + IDLE_S)
        elif (idle := self.table.allocator.take_idle_range(_RETURN_STEP_BYTES)) is not None:
            self.arena.return_pages(*idle)
            self._idle_alarm.set(now + _RETURN_PAUSE_S)
