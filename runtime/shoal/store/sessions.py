"""What the store keeps for each of its clients: creations, fetches and pins."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from shoal.store.arena import is_locked
from shoal.store.events import StoreEvents
from shoal.store.lending import Lending
from shoal.store.loader import Loader, Request
from shoal.store.outcomes import Failure
from shoal.store.pressure import Claim, Priority
from shoal.store.space import Space
from shoal.store.table import Slot
from shoal.wire.host import Link
from shoal.wire.messages.store import (
    ArenaMapped,
    AskRoom,
    CancelStoreRequest,
    ClientForked,
    CreateObject,
    FetchObjects,
    ObjectCreated,
    ObjectsFetched,
    PinPlaces,
    PlacesPinned,
    PlacesUsed,
    SealObject,
    StoreRequestFailed,
    UnpinSlots,
)

if TYPE_CHECKING:
    from shoal.wire.loop import Loop

_LOCK_POLL_RANGE_S = (0.005, 1.0)


class Creation:
    __slots__ = ("claim", "slot", "freed")

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.slot: Slot | None = None
        self.freed = False  # the free overtook the seal


class _Fetch(Request):
    def __init__(self, session: Session, message: FetchObjects) -> None:
        super().__init__()
        self.priority = Priority.GET if message.pin else Priority.WAIT
        self._session = session
        self._number = message.request
        self._unanswered = len(message.values)
        self._found: list[tuple[int, int, int | str]] = []

    def on_found(self, index: int, slot: Slot) -> None:
        if not self._found:
            self._session.loop.call_soon(self._send)
        if self.priority is Priority.GET:
            self._session.pin(slot)
        self._session.table.list_slot(slot)
        self._found.append((index, slot.number if self.priority is Priority.GET else 0, slot.place))

    def on_failed(self, index: int, failure: Failure) -> None:
        self._session.refuse(self._number, index, failure)
        self._count_answers(1)

    def _send(self) -> None:
        found, self._found = self._found, []
        self._session.link.send(ObjectsFetched(self._number, found))
        self._count_answers(len(found))

    def _count_answers(self, count: int) -> None:
        self._unanswered -= count
        if not self._unanswered:
            self._session.fetches.pop(self._number, None)


class Session:
    def __init__(
        self,
        loop: Loop,
        link: Link,
        space: Space,
        loader: Loader,
        lending: Lending,
        events: StoreEvents,
        unsealed: dict[bytes, list[Creation]],
    ) -> None:
        self.loop = loop
        self.link = link
        self.fetches: dict[int, _Fetch] = {}
        self._space = space
        self.table = space.table
        self._loader = loader
        self._lending = lending
        self._events = events
        self._unsealed = unsealed
        self._creations: dict[int, Creation] = {}
        self._pins: dict[int, list[Slot]] = {}  # by slot number, once for each pin
        self._lock_byte: int | None = None

    def on_arena_mapped(self, message: ArenaMapped) -> None:
        self._lock_byte = message.lock_byte

    def on_forked(self, message: ClientForked) -> None:
        slots = self.pinned()
        if message.lock_byte is None:  # then they last as long as the client's own lock
            for slot in slots:
                self.pin(slot)
        elif slots:
            for slot in slots:
                self.table.pin(slot)
            self._when_unlocked(message.lock_byte, partial(self._unpin_all, slots))

    def on_pin_places(self, message: PinPlaces) -> None:
        slots: list[tuple[int, int | None]] = []
        for place in message.places:
            if (slot := self.table.listed.get(place)) is not None:
                self.pin(slot)
            slots.append((place, None if slot is None else slot.number))
        self.link.send(PlacesPinned(slots))

    def on_places_used(self, message: PlacesUsed) -> None:
        for place in message.places:
            if (slot := self.table.listed.get(place)) is not None and slot.queue is not None:
                slot.queue.move_to_end(slot)

    def on_ask_room(self, message: AskRoom) -> None:
        self._lending.on_ask(self.link, message)

    def on_create(self, message: CreateObject) -> None:
        done = partial(self._on_room, message.request)
        creation = Creation(Claim(message.key, message.size_bytes, Priority.CREATE, done))
        self._creations[message.request] = creation
        self._unsealed.setdefault(message.key, []).append(creation)
        self._space.claim(creation.claim)

    def on_seal(self, message: SealObject) -> None:
        creation = self._creations.get(message.request)
        if creation is None or (slot := creation.slot) is None:
            return
        self._forget(message.request)
        key = creation.claim.key
        if creation.freed:
            self._loader.on_abandoned(key)
        else:
            slot = self.table.seal(key, slot, primary=True)
            self.table.list_slot(slot)
            self._loader.on_sealed(key, slot)
            self._events.added(key, True, self.link.peer)
        self._space.unpin(slot)

    def on_fetch(self, message: FetchObjects) -> None:
        if message.values:
            fetch = self.fetches[message.request] = _Fetch(self, message)
            self._loader.want(fetch, message.values)

    def on_cancel(self, message: CancelStoreRequest) -> None:
        if (fetch := self.fetches.pop(message.request, None)) is not None:
            self._loader.cancel(fetch)
        elif message.request in self._creations and (slot := self._abandon(message.request)):
            self._space.unpin(slot)

    def on_unpin(self, message: UnpinSlots) -> None:
        for number in message.slots:
            if (pins := self._pins.get(number)) is not None:
                self.table.unpin(pins.pop())
                if not pins:
                    del self._pins[number]
        self._space.changed()

    def pin(self, slot: Slot) -> None:
        self.table.pin(slot)
        self._pins.setdefault(slot.number, []).append(slot)

    def refuse(self, request: int, index: int, failure: Failure) -> None:
        self.link.send(StoreRequestFailed(request, index, failure.miss.value, failure.detail))

    def pinned(self) -> list[Slot]:
        return [pins[0] for pins in self._pins.values()]

    def close(self) -> None:
        while self.fetches:
            self._loader.cancel(self.fetches.popitem()[1])
        slots = [slot for request in list(self._creations) if (slot := self._abandon(request))]
        slots += [slot for pins in self._pins.values() for slot in pins]
        self._pins.clear()
        if slots:
            self._when_unlocked(self._lock_byte, partial(self._unpin_all, slots))
        if self._lending.has_lent_to(self.link):
            self._when_unlocked(self._lock_byte, partial(self._lending.on_writer_gone, self.link))

    def _when_unlocked(
        self,
        lock_byte: int | None,
        then: Callable[[], None],
        pause_s: float = _LOCK_POLL_RANGE_S[0],
    ) -> None:
        if self._space.closed:
            return
        if lock_byte is not None and is_locked(self._space.arena.fd, lock_byte):
            next_pause_s = min(pause_s * 2, _LOCK_POLL_RANGE_S[1])
            again = partial(self._when_unlocked, lock_byte, then, next_pause_s)
            self.loop.call_later(pause_s, again)
        else:
            then()

    def _unpin_all(self, slots: list[Slot]) -> None:
        for slot in slots:
            self._space.unpin(slot)

    def _on_room(self, request: int, slot: Slot | Failure) -> None:
        if isinstance(slot, Failure):
            self._abandon(request)
            self.refuse(request, 0, slot)
        else:
            self._creations[request].slot = slot
            self.link.send(ObjectCreated(request, slot.place, self._space.arena.page_returns))

    def _abandon(self, request: int) -> Slot | None:
        """Returns the slot to unpin."""
        creation = self._forget(request)
        self._space.cancel(creation.claim)
        self._loader.on_abandoned(creation.claim.key)
        return creation.slot

    def _forget(self, request: int) -> Creation:
        creation = self._creations.pop(request)
        others = self._unsealed[creation.claim.key]
        others.remove(creation)
        if not others:
            del self._unsealed[creation.claim.key]
        return creation
