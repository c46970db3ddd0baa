"""A client's reads through the index (`index.py`), with no word to the agent.

A lock holds a place only for a moment. The kernel keeps a file's locks in one list, and the agent
should know what is held for long, so then it is asked to pin the place, and the lock is dropped.
"""

from __future__ import annotations

from collections.abc import Callable

from shoal.store.arena import lock_place, unlock_place
from shoal.store.mapping import ArenaMapping
from shoal.wire.host import Host, Link
from shoal.wire.messages.store import PinPlaces, PlacesPinned, PlacesUsed

_LOCKED_S = 0.05
_MOST_LOCKS = 128


class DirectReads:
    def __init__(
        self, host: Host, link: Link, arena: ArenaMapping, on_release: Callable[[int], None]
    ) -> None:
        """`on_release` gets the complement of a view's place, so that it is no slot's number."""
        self._host = host
        self._link = link
        self._arena = arena
        self._find = arena.index.find
        self._on_release = on_release
        self._counts: dict[int, int] = {}  # by place: its views, and an unanswered `PinPlaces`
        self._untold: set[int] = set()
        self._used: set[int] = set()  # lately: the store evicts what was used longest ago
        self._slots: dict[int, int] = {}  # of the places that are pinned, and no longer locked
        self._tell_due = False

    def view(self, key: bytes, size_bytes: int) -> memoryview | None:
        if (place := self._find(key, size_bytes)) is None:
            return None
        if place in self._counts:
            self._counts[place] += 1
        elif not self._lock(key, size_bytes, place):
            return None
        return self._arena.pinned_view(place, size_bytes, ~place, self._on_release)

    def _lock(self, key: bytes, size_bytes: int, place: int) -> bool:
        if len(self._counts) - len(self._slots) >= _MOST_LOCKS:
            self.tell()
            return False
        if not lock_place(self._arena.fd, place):
            return False
        if self._find(key, size_bytes) != place:
            unlock_place(self._arena.fd, place)
            return False
        self._counts[place] = 1
        self._untold.add(place)
        self._used.add(place)
        if not self._tell_due:
            self._tell_due = True
            self._host.call_later(_LOCKED_S, self._tell_on_time)
        return True

    def release(self, place: int) -> int | None:
        """Returns a slot to unpin, if that is what ends the hold."""
        if count := self._counts[place] - 1:
            self._counts[place] = count
            return None
        del self._counts[place]
        if (slot := self._slots.pop(place, None)) is None:
            self._untold.discard(place)
            unlock_place(self._arena.fd, place)
        return slot

    def _tell_on_time(self) -> None:
        self._tell_due, used, self._used = False, self._used, set()
        self._link.send(PlacesUsed(list(used)))
        self.tell()

    def tell(self) -> None:
        """The agent pins all that is locked, before it reads whatever is sent next."""
        places = []
        while self._untold:
            self._counts[place := self._untold.pop()] += 1
            places.append(place)
        if places:
            self._link.send(PinPlaces(places))

    def on_pinned(self, message: PlacesPinned) -> None:
        for place, slot in message.slots:
            if slot is not None:
                self._slots[place] = slot
                unlock_place(self._arena.fd, place)
            self._on_release(~place)
