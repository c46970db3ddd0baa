"""Which objects a node holds, and where.

An `Entry` is a sealed object. Its bytes are in a `Slot` (a range of the arena, or a fallback file),
in an `Extent` of a spill file, or in both. A slot has a life of its own: it exists before the seal,
pinned by its writer, and after the free, until its last reader lets go.

What may happen to an unpinned slot when room is needed:

                      in the arena          in a fallback file
    copy              evicted, dropped      evicted, dropped
    primary, spilled  evicted               evicted
    primary           spilled first         stays

A *listed* slot has been in the index (`index.py`), so it may have readers that hold no pin. If it
has one when it is to be released, it *lingers*, with a pin that the shell takes off to try again.

The table does no I/O. It leaves work for its shell in `dropped`, `dead_files`, `dead_ranges` and
`lingering`.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import NamedTuple, Protocol

from shoal.store.allocator import Allocator


class Listing(Protocol):
    def list(self, key: bytes, size_bytes: int, place: int) -> None: ...

    def unlist(self, key: bytes, place: int) -> None: ...

    def is_read(self, place: int) -> bool: ...


class SpillFile:
    __slots__ = ("path", "live_extents")

    def __init__(self, path: str) -> None:
        self.path = path
        self.live_extents = 0


class Extent(NamedTuple):
    file: SpillFile
    offset: int
    checksum: int


class Slot:
    __slots__ = ("number", "size_bytes", "place", "pins", "spilling", "entry", "queue", "listed")

    def __init__(self, number: int, size_bytes: int, place: int | str) -> None:
        self.number = number
        self.size_bytes = size_bytes
        self.place = place  # an offset in the arena, or the path of a fallback file
        self.pins = 1
        self.spilling = False
        self.entry: Entry | None = None
        self.queue: OrderedDict[Slot, None] | None = None
        self.listed: bytes | None = None  # under which key


class Entry:
    __slots__ = ("key", "size_bytes", "primary", "slot", "extent")

    def __init__(self, key: bytes, size_bytes: int) -> None:
        self.key = key
        self.size_bytes = size_bytes
        self.primary = False
        self.slot: Slot | None = None
        self.extent: Extent | None = None


class ObjectTable:
    def __init__(self, allocator: Allocator, listing: Listing) -> None:
        self.allocator = allocator
        self.listed: dict[int, Slot] = {}  # by place
        self.lingering: list[Slot] = []
        self.entries: dict[bytes, Entry] = {}
        self.dropped: list[bytes] = []
        self.dead_files: list[str] = []
        self.dead_ranges: dict[str, list[tuple[int, int]]] = {}  # of spill files that live on
        self.pinned_bytes = 0
        self.spillable_bytes = 0
        self.primary_bytes = 0
        self.fallback_bytes = 0
        self.on_disk_bytes = 0
        self._listing = listing
        self._slot_count = 0
        # Unpinned slots, least recently used first.
        self._evictable: OrderedDict[Slot, None] = OrderedDict()
        self._spillable: OrderedDict[Slot, None] = OrderedDict()
        self._evictable_files: OrderedDict[Slot, None] = OrderedDict()

    # Slots

    def allocate(self, size_bytes: int) -> Slot | None:
        """A pinned slot in the arena, if evicting is enough to make room for it."""
        allocator = self.allocator
        if size_bytes > allocator.capacity_bytes:
            return None
        while (offset := allocator.allocate(size_bytes)) is None:
            if not self._evictable:
                return None
            self._evict(next(iter(self._evictable)))
        self.pinned_bytes += size_bytes
        self._slot_count += 1
        return Slot(self._slot_count, size_bytes, offset)

    def add_listed(self, place: int, size_bytes: int, key: bytes) -> Slot:
        """A pinned slot, for a range that is allocated already and that its writer has listed."""
        self.pinned_bytes += size_bytes
        self._slot_count += 1
        slot = self.listed[place] = Slot(self._slot_count, size_bytes, place)
        slot.listed = key
        return slot

    def list_slot(self, slot: Slot) -> None:
        """From now on clients can read it without asking."""
        if slot.entry is not None and isinstance(slot.place, int):
            self.listed[slot.place], slot.listed = slot, slot.entry.key
            self._listing.list(slot.listed, slot.size_bytes, slot.place)

    def evict_all(self) -> None:
        while self._evictable:
            self._evict(next(iter(self._evictable)))

    def add_fallback(self, size_bytes: int, path: str) -> Slot:
        self.fallback_bytes += size_bytes
        self._slot_count += 1
        return Slot(self._slot_count, size_bytes, path)

    def evict_fallbacks(self, size_bytes: int) -> None:
        while size_bytes > 0 and self._evictable_files:
            slot = next(iter(self._evictable_files))
            size_bytes -= slot.size_bytes
            self._evict(slot)

    def pin(self, slot: Slot) -> None:
        slot.pins += 1
        if slot.pins == 1:
            if isinstance(slot.place, int):
                self.pinned_bytes += slot.size_bytes
            self._dequeue(slot)

    def unpin(self, slot: Slot) -> None:
        slot.pins -= 1
        if not slot.pins:
            if isinstance(slot.place, int):
                self.pinned_bytes -= slot.size_bytes
            self._settle(slot)

    # Objects

    def seal(self, key: bytes, slot: Slot, primary: bool) -> Slot:
        """Returns the slot that holds the object, which takes over the writer's pin."""
        if (entry := self.entries.get(key)) is None:
            entry = self.entries[key] = Entry(key, slot.size_bytes)
        if entry.slot is None:
            entry.slot, slot.entry = slot, entry
        else:
            self.pin(entry.slot)
            self._unlist(slot)
            self.unpin(slot)
        if primary:
            self.promote(key)
        return entry.slot

    def promote(self, key: bytes) -> bool:
        if (entry := self.entries.get(key)) is None:
            return False
        if not entry.primary:
            entry.primary = True
            self.primary_bytes += entry.size_bytes
            if entry.slot is not None:
                self._settle(entry.slot)
        return True

    def free(self, key: bytes) -> None:
        if (entry := self.entries.pop(key, None)) is None:
            return
        if entry.primary:
            self.primary_bytes -= entry.size_bytes
        self._drop_extent(entry)
        if entry.slot is not None:
            self._detach(entry, entry.slot)

    # Spilling

    def begin_spill(self, least_bytes: int, most_objects: int) -> list[Slot]:
        """The slots that go into the next file. Their bytes stay put until `end_spill`."""
        slots: list[Slot] = []
        while self._spillable and least_bytes > 0 and len(slots) < most_objects:
            slot = next(iter(self._spillable))
            self._dequeue(slot)
            slot.spilling = True
            least_bytes -= slot.size_bytes
            slots.append(slot)
        return slots

    def end_spill(self, slots: list[Slot], written: dict[Slot, Extent]) -> None:
        for slot in reversed(slots):
            slot.spilling = False
            if slot.entry is not None and (extent := written.get(slot)) is not None:
                slot.entry.extent = extent
                extent.file.live_extents += 1
                self.on_disk_bytes += slot.size_bytes
            self._settle(slot)
            if slot.queue is not None:
                slot.queue.move_to_end(slot, last=False)  # it is still the least recently used
        files = {extent.file for extent in written.values()}
        self.dead_files += [file.path for file in files if not file.live_extents]

    def on_damaged(self, key: bytes, where: Slot | Extent) -> bool:
        """Forget one of the object's places. Returns whether that was its last."""
        if (entry := self.entries.get(key)) is None:
            return False
        if where is entry.extent:
            self._drop_extent(entry)
        elif where is entry.slot:
            self._detach(entry, where)
        if entry.slot is not None:
            self._settle(entry.slot)
        elif entry.extent is None:
            self.free(key)
            self.dropped.append(key)
            return True
        return False

    def _drop_extent(self, entry: Entry) -> None:
        if (extent := entry.extent) is None:
            return
        entry.extent, file = None, extent.file
        self.on_disk_bytes -= entry.size_bytes
        file.live_extents -= 1
        if file.live_extents:
            self.dead_ranges.setdefault(file.path, []).append((extent.offset, entry.size_bytes))
        else:
            self.dead_ranges.pop(file.path, None)
            self.dead_files.append(file.path)

    def _evict(self, slot: Slot) -> None:
        entry = slot.entry
        assert entry is not None
        self._detach(entry, slot)
        if entry.extent is None:
            del self.entries[entry.key]
            self.dropped.append(entry.key)

    def _detach(self, entry: Entry, slot: Slot) -> None:
        entry.slot = slot.entry = None
        self._unlist(slot)
        self._settle(slot)

    def _unlist(self, slot: Slot) -> None:
        if slot.listed:
            self._listing.unlist(slot.listed, int(slot.place))

    def _release(self, slot: Slot, place: int) -> None:
        if slot.listed is not None:
            if self._listing.is_read(place):
                self.pin(slot)
                self.lingering.append(slot)
                return
            del self.listed[place]
        self.allocator.free(place, slot.size_bytes)

    def _settle(self, slot: Slot) -> None:
        """Put a slot that nobody uses in the queue for its state, or release it."""
        if slot.pins or slot.spilling:
            return
        self._dequeue(slot)
        entry, place = slot.entry, slot.place
        if entry is None:
            if isinstance(place, int):
                self._release(slot, place)
            else:
                self.fallback_bytes -= slot.size_bytes
                self.dead_files.append(place)
            return
        if not entry.primary or entry.extent is not None:
            slot.queue = self._evictable if isinstance(place, int) else self._evictable_files
        elif isinstance(place, int):
            slot.queue = self._spillable
            self.spillable_bytes += slot.size_bytes
        else:
            return
        slot.queue[slot] = None

    def _dequeue(self, slot: Slot) -> None:
        if slot.queue is not None:
            if slot.queue is self._spillable:
                self.spillable_bytes -= slot.size_bytes
            del slot.queue[slot]
            slot.queue = None
