"""The table, the allocator and the pressure policy, driven by a seed against simulated memory."""

import itertools
import random
from collections import Counter

import pytest

from shoal.store.allocator import Allocator, padded
from shoal.store.pressure import Claim, Pressure, Priority
from shoal.store.table import Extent, ObjectTable, SpillFile

CAPACITY_BYTES = 16_384
CLIENTS = range(4)


class World:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.table = ObjectTable(Allocator(CAPACITY_BYTES), self)
        self.index = {}  # key -> place
        self.unseen = []  # (client, key, slot) of readers that hold no pin
        self.pressure = Pressure(self.table, most_spills=2)
        self.now = 0.0
        self.names = (str(number) for number in itertools.count())
        self.arena, self.files = bytearray(CAPACITY_BYTES), {}
        self.truth = {}  # every key's bytes
        self.primaries = set()  # what must not be lost
        self.claims = {}  # claim -> (client, primary)
        self.writers = []  # (client, key, slot, primary)
        self.readers = []  # (client, key, slot)
        self.spills = []
        self.seen = Counter()

    def read(self, slot):
        if isinstance(slot.place, str):
            return self.files[slot.place]
        return self.arena[slot.place : slot.place + slot.size_bytes]

    def read_extent(self, entry):
        return self.files[entry.extent.file.path][entry.extent.offset :][: entry.size_bytes]

    def take(self, items):
        return items.pop(self.rng.randrange(len(items)))

    def some_entry(self):
        return self.rng.choice(list(self.table.entries.values()))

    def claim(self, key, primary):
        claim = Claim(key, len(self.truth[key]), self.rng.choice(list(Priority)), None)
        self.claims[claim] = self.rng.choice(CLIENTS), primary
        self.pressure.add(claim)

    # The table's listing

    def list(self, key, size_bytes, place):
        self.index[key] = place

    def unlist(self, key, place):
        if self.index.get(key) == place:
            del self.index[key]

    def is_read(self, place):
        return any(slot.place == place for _, _, slot in self.unseen)

    # Events

    def get_unseen(self):
        if self.index:
            key, place = self.rng.choice(list(self.index.items()))
            self.unseen.append((self.rng.choice(CLIENTS), key, self.table.listed[place]))

    def let_go_unseen(self):
        if self.unseen:
            self.take(self.unseen)

    def create(self):
        if self.truth and self.rng.random() < 0.1:
            key = self.rng.choice(list(self.truth))  # again, whatever state it is in
        else:
            key = next(self.names).encode()
            size = self.rng.randrange(self.rng.choice([2, 500, 3000, 3000, 6000, 20_000]))
            self.truth[key] = self.rng.randbytes(size)
        self.claim(key, primary=self.rng.random() < 0.7)

    def seal(self):
        if self.writers:
            _, key, slot, primary = self.take(self.writers)
            self.table.unpin(self.table.seal(key, slot, primary))
            if primary:
                self.primaries.add(key)

    def get(self):
        if self.table.entries:
            entry = self.some_entry()
            if entry.slot is None:
                self.seen["restore"] += 1
                self.claim(entry.key, primary=False)
            else:
                self.table.pin(entry.slot)
                self.table.list_slot(entry.slot)
                self.readers.append((self.rng.choice(CLIENTS), entry.key, entry.slot))

    def unpin(self):
        if self.readers:
            self.table.unpin(self.take(self.readers)[2])

    def free(self):
        if len(self.table.entries) > 8:
            key = self.some_entry().key
            self.table.free(key)
            self.primaries.discard(key)

    def promote(self):
        if self.table.entries and self.table.promote(key := self.some_entry().key):
            self.primaries.add(key)

    def end_spill(self):
        if not self.spills:
            return
        slots, written = self.take(self.spills), None
        if self.rng.random() < 0.9:
            file, data, written = SpillFile(next(self.names)), b"", {}
            for slot in slots:
                written[slot] = Extent(file, len(data), 0)
                data += self.read(slot)
            self.files[file.path] = data
            self.seen["spill"] += 1
        self.pressure.on_spilled(slots, written, self.now)

    def damage(self):
        if self.table.entries and (entry := self.some_entry()).extent is not None:
            resident = entry.slot is not None
            assert self.table.on_damaged(entry.key, entry.extent) is not resident
            if not resident:
                self.primaries.discard(entry.key)

    def die(self, client=None):
        client = self.rng.choice(CLIENTS) if client is None else client
        for claim in [claim for claim in self.claims if self.claims[claim][0] == client]:
            assert self.pressure.remove(claim)
            del self.claims[claim]
        self.unseen = [row for row in self.unseen if row[0] != client]
        for held in (self.writers, self.readers):
            for row in [row for row in held if row[0] == client]:
                held.remove(row)
                self.table.unpin(row[2])

    def settle(self):
        self.now += self.rng.random() / 10
        lingering, self.table.lingering = self.table.lingering, []
        for slot in lingering:
            self.seen["linger"] += 1
            self.table.unpin(slot)
        plan = self.pressure.plan(self.now)
        self.spills += plan.spills
        if self.claims.keys() - {*plan.fallbacks, *(claim for claim, _ in plan.granted)}:
            assert self.spills or plan.wake_at, "a claim waits for nothing"
        for claim in plan.fallbacks:
            self.seen["fallback"] += 1
            slot = self.table.add_fallback(claim.size_bytes, next(self.names))
            self.files[slot.place] = self.truth[claim.key]
            plan.granted.append((claim, slot))
        for claim, slot in plan.granted:
            if isinstance(slot.place, int):
                self.arena[slot.place : slot.place + slot.size_bytes] = self.truth[claim.key]
            client, primary = self.claims.pop(claim)
            self.writers.append((client, claim.key, slot, primary))
        while self.table.dead_files:
            del self.files[self.table.dead_files.pop()]
        while self.table.dropped:
            self.seen["drop"] += 1
            assert self.table.dropped.pop() not in self.primaries

    def check(self):
        table, entries = self.table, self.table.entries.values()
        pinned = {row[2]: row[1] for row in self.writers + self.readers}
        keys = pinned | {entry.slot: entry.key for entry in entries if entry.slot}
        keys |= {slot: key for _, key, slot in self.unseen}
        pinned |= dict.fromkeys(table.lingering)
        slots = {*keys, *table.lingering, *itertools.chain(*self.spills)}
        in_arena = sorted((s for s in slots if isinstance(s.place, int)), key=lambda s: s.place)
        in_files = slots - set(in_arena)
        spilled = [entry for entry in entries if entry.extent]

        for left, right in itertools.pairwise(in_arena):
            assert left.place + padded(left.size_bytes) <= right.place
        assert all(self.read(slot) == self.truth[key] for slot, key in keys.items())
        assert all(self.read_extent(entry) == self.truth[entry.key] for entry in spilled)
        assert all(entry.slot or entry.extent for entry in entries)
        assert all(table.entries[key].slot.place == place for key, place in self.index.items())
        assert {entry.key for entry in entries if entry.primary} == self.primaries

        assert table.allocator.used_bytes == sum(padded(slot.size_bytes) for slot in in_arena)
        assert table.pinned_bytes == sum(slot.size_bytes for slot in in_arena if slot in pinned)
        assert table.fallback_bytes == sum(slot.size_bytes for slot in in_files)
        assert table.on_disk_bytes == sum(entry.size_bytes for entry in spilled)
        assert table.primary_bytes == sum(len(self.truth[key]) for key in self.primaries)
        wanted_files = {s.place for s in in_files} | {entry.extent.file.path for entry in spilled}
        assert set(self.files) == wanted_files


WEIGHTS = {
    World.create: 6, World.seal: 10, World.get: 6, World.unpin: 6, World.free: 5,
    World.promote: 1, World.end_spill: 8, World.damage: 1, World.die: 1,
    World.get_unseen: 4, World.let_go_unseen: 4,
}  # fmt: skip


@pytest.mark.parametrize("seed", range(40))
def test_no_overlap_no_leak_and_no_wrong_byte(seed):
    world = World(seed)
    for event in world.rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=1500):
        event(world)
        world.settle()
        world.check()
    assert set(world.seen) == {"spill", "restore", "fallback", "drop", "linger"}

    for client in CLIENTS:
        world.die(client)
    for key in list(world.table.entries):
        world.table.free(key)
    while world.spills:
        world.end_spill()
    world.settle()
    assert not world.files and world.table.spillable_bytes == 0
    assert world.table.allocator.allocate(CAPACITY_BYTES) == 0
