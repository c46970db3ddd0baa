"""Room that is lent to clients ahead, so that they can store objects without asking.

A client fills a *run* of the arena from its start. For each object it sends a note, on a socket
that all clients share and that wakes no one. The note is sent before anyone can hear of the object,
and outlives its writer. So the store knows of every object as long as it calls `collect` before it
looks a key up. A note with no key gives the rest of a run back.
"""

from __future__ import annotations

from collections.abc import Container
from typing import TYPE_CHECKING

from shoal.store.allocator import padded
from shoal.store.arena import NOTE
from shoal.store.events import StoreEvents
from shoal.store.loader import Loader
from shoal.store.space import Alarm, Space
from shoal.wire.host import Link
from shoal.wire.messages.store import AskRoom, RecallRoom, RoomLent

if TYPE_CHECKING:
    from shoal.wire.loop import Loop

_COLLECT_S = 0.02
_NOTE_BYTES = 256
_MOST_RUNS = 8  # for one request, when the free room is in pieces
_LENT_SHARE = 1 / 8  # of the store
_SPARE_SHARE = 1 / 4  # of the store, which must be free


class _Run:
    __slots__ = ("link", "place", "end", "is_recalled")

    def __init__(self, link: Link, place: int, size_bytes: int) -> None:
        self.link = link
        self.place = place  # of its next object
        self.end = place + size_bytes
        self.is_recalled = False


class Lending:
    def __init__(self, loop: Loop, space: Space, loader: Loader, events: StoreEvents) -> None:
        self.lent_bytes = 0  # and not yet written
        self._loop = loop
        self._space = space
        self._table = space.table
        self._loader = loader
        self._events = events
        self._runs: dict[int, _Run] = {}
        self._run_count = 0
        self._alarm = Alarm(loop, self._collect_on_time)
        space.on_short, space.collect = self.recall, self.collect

    def on_ask(self, link: Link, message: AskRoom) -> None:
        allocator, unit_bytes = self._table.allocator, padded(message.size_bytes)
        capacity_bytes = allocator.capacity_bytes
        spare_bytes = min(
            capacity_bytes * _LENT_SHARE - self.lent_bytes,
            capacity_bytes * (1 - _SPARE_SHARE) - allocator.used_bytes,
        )
        if self._space.pressure.has_waiting_claims or not self._space.arena.can_list():
            spare_bytes = 0
        count = min(message.count, int(spare_bytes) // unit_bytes)
        runs: list[tuple[int, int, int]] = []
        while count > 0 and len(runs) < _MOST_RUNS:
            # Holes come first, or a few long-lived objects would strand all the room between them.
            taken = min(count, allocator.largest_hole_bytes // unit_bytes) or count
            if (place := allocator.allocate(size_bytes := taken * unit_bytes)) is None:
                break
            count -= taken
            self.lent_bytes += size_bytes
            self._run_count += 1
            self._runs[self._run_count] = _Run(link, place, size_bytes)
            runs.append((self._run_count, place, size_bytes))
        if runs:
            self._space.note_use()
            self._alarm.set(self._loop.now() + _COLLECT_S)
        link.send(RoomLent(runs, self._space.arena.page_returns))

    def collect(self, unwanted: Container[bytes] = ()) -> None:
        """No one is told of the `unwanted`, which are about to be freed."""
        if not self._runs or self._space.closed:
            return
        receive = self._space.arena.notes.recv
        while True:
            try:
                note = receive(_NOTE_BYTES)
            except BlockingIOError:
                return
            number, size_bytes = NOTE.unpack_from(note)
            if number not in self._runs:
                continue
            if key := note[NOTE.size :]:
                self._seal(run := self._runs[number], key, size_bytes)
                if key not in unwanted:
                    self._events.added(key, True, run.link.peer)
            else:
                self._take_back(number)

    def _collect_on_time(self) -> None:
        self.collect()
        if self._runs and not self._space.closed:
            self._alarm.set(self._loop.now() + _COLLECT_S)

    def _seal(self, run: _Run, key: bytes, size_bytes: int) -> None:
        slot = self._table.add_listed(run.place, size_bytes, key)
        run.place += padded(size_bytes)
        self.lent_bytes -= padded(size_bytes)
        slot = self._table.seal(key, slot, primary=True)
        self._loader.on_sealed(key, slot)
        self._space.unpin(slot)

    def _take_back(self, number: int) -> None:
        run = self._runs.pop(number)
        if left_bytes := run.end - run.place:
            self.lent_bytes -= left_bytes
            # As a listed slot, since an object may have been listed there and never noted.
            self._space.unpin(self._table.add_listed(run.place, left_bytes, b""))

    def recall(self) -> None:
        runs = [run for run in self._runs.values() if not run.is_recalled]
        for run in runs:
            run.is_recalled = True
        for link in {run.link for run in runs}:
            link.send(RecallRoom())

    def has_lent_to(self, link: Link) -> bool:
        return any(run.link is link for run in self._runs.values())

    def on_writer_gone(self, link: Link) -> None:
        """Its process can no longer touch the arena."""
        self.collect()
        for number, run in list(self._runs.items()):
            if run.link is link:
                if run.place < run.end:
                    self._space.arena.mapping.index.remove_place(run.place)
                self._take_back(number)
