"""Between a process and its node's object store. Tags 100 to 127."""

from __future__ import annotations

from msgspec import Struct

from shoal.model.values import Stored
from shoal.wire.messages.base import Message


class StoreStats(Struct):
    capacity_bytes: int = 0
    used_bytes: int = 0  # of the arena
    objects: int = 0
    primary_bytes: int = 0  # in memory or on disk
    pinned_bytes: int = 0  # of the arena
    fallback_bytes: int = 0
    spilled_bytes: int = 0  # since the start
    spilled_objects: int = 0
    on_disk_bytes: int = 0  # spilled and still wanted
    restored_bytes: int = 0  # since the start
    restored_objects: int = 0
    queued_pulls: int = 0
    sent_bytes: int = 0
    received_bytes: int = 0
    spilling_s: float = 0.0  # summed over the threads, since the start
    restoring_s: float = 0.0


class ArenaMapped(Message, tag=100):
    """The client locks this byte of the arena's file for as long as it can touch the arena."""

    lock_byte: int


class CreateObject(Message, tag=101):
    request: int
    key: bytes
    size_bytes: int


class SealObject(Message, tag=102):
    request: int


class FetchObjects(Message, tag=103):
    request: int
    values: list[Stored]
    pin: bool


class CancelStoreRequest(Message, tag=104):
    """Abandons a create or a fetch."""

    request: int


class UnpinSlots(Message, tag=105):
    slots: list[int]


class ClientForked(Message, tag=106):
    """A child has the client's views, for as long as this byte of the arena's file is locked."""

    lock_byte: int | None


class PinPlaces(Message, tag=107):
    """The client reads at these offsets, under locks that it keeps until it is answered."""

    places: list[int]


class AskRoom(Message, tag=108):
    """For about `count` objects of this size, which the client has yet to make."""

    size_bytes: int
    count: int


class PlacesUsed(Message, tag=109):
    """The client has lately read at these offsets."""

    places: list[int]


class ObjectCreated(Message, tag=110):
    request: int
    place: int | str  # an offset in the arena, or the path of a fallback file
    page_returns: int  # how often the store has given pages back


class ObjectsFetched(Message, tag=111):
    request: int
    found: list[tuple[int, int, int | str]]  # index, pinned slot, place


class StoreRequestFailed(Message, tag=112):
    request: int
    index: int
    miss: int
    detail: str


class PlacesPinned(Message, tag=113):
    slots: list[tuple[int, int | None]]  # each place, and its slot if the store knows one


class RoomLent(Message, tag=114):
    runs: list[tuple[int, int, int]]  # number, place, size
    page_returns: int


class RecallRoom(Message, tag=115):
    """The store is short of room, and wants back what it has lent."""
