"""A node's object store, as its agent sees it. Everything here runs on the agent's loop."""

from __future__ import annotations

import socket
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from shoal.model import ids
from shoal.model.settings import Settings
from shoal.model.values import Stored
from shoal.store.arena import arena_socket_name
from shoal.store.disk import Disk
from shoal.store.events import StoreEvents
from shoal.store.lending import Lending
from shoal.store.listener import Listener
from shoal.store.loader import Loader
from shoal.store.outcomes import Failure
from shoal.store.pulls import Pull, Pulls
from shoal.store.sender import Sender
from shoal.store.sessions import Creation, Session
from shoal.store.space import Space
from shoal.wire import sockets
from shoal.wire.host import Link
from shoal.wire.messages import store as messages
from shoal.wire.messages.store import StoreStats

if TYPE_CHECKING:
    from shoal.wire.loop import Loop

__all__ = ["CLIENT_MESSAGES", "Pull", "StoreEvents", "StoreService"]

_HANDLERS: dict[type, Callable[[Session, Any], None]] = {
    messages.ArenaMapped: Session.on_arena_mapped,
    messages.ClientForked: Session.on_forked,
    messages.CreateObject: Session.on_create,
    messages.SealObject: Session.on_seal,
    messages.FetchObjects: Session.on_fetch,
    messages.CancelStoreRequest: Session.on_cancel,
    messages.UnpinSlots: Session.on_unpin,
    messages.PinPlaces: Session.on_pin_places,
    messages.PlacesUsed: Session.on_places_used,
    messages.AskRoom: Session.on_ask_room,
}
CLIENT_MESSAGES = tuple(_HANDLERS)


class StoreService:
    def __init__(
        self,
        loop: Loop,
        settings: Settings,
        capacity_bytes: int,
        spare_bytes: Callable[[], int],
        disk: Disk,
        transfer_listener: socket.socket,
        events: StoreEvents,
    ) -> None:
        """`spare_bytes` tells how much more of the node's memory the store may take."""
        self._loop = loop
        self._events = events
        self._sessions: dict[Link, Session] = {}
        self._unsealed: dict[bytes, list[Creation]] = {}
        is_unsealed = self._unsealed.__contains__
        self._space = space = Space(loop, settings, int(capacity_bytes), spare_bytes, disk, events)
        self._table = space.table
        self._loader = Loader(loop, settings, space, events, is_unsealed)
        self._lending = Lending(loop, space, self._loader, events)
        self.collect = self._lending.collect
        self._pulls = Pulls(loop, space, self._loader)
        self._sender = Sender(loop, transfer_listener, space, self._loader, is_unsealed)
        self._arena_listener = Listener(
            loop,
            sockets.listen_local(arena_socket_name(loop.own_id)),
            lambda sock, _: space.arena.hand_over(sock),
        )
        self.files = space.arena.files

    def on_message(self, link: Link, message: Any) -> None:
        if (session := self._sessions.get(link)) is None:
            session = self._sessions[link] = Session(
                self._loop, link, self._space, self._loader, self._lending, self._events,
                self._unsealed,
            )  # fmt: skip
        self.collect()
        _HANDLERS[type(message)](session, message)

    def on_client_closed(self, link: Link) -> None:
        """Its unsealed objects go. Its pins end once it has no buffer left, or has exited."""
        if (session := self._sessions.pop(link, None)) is not None:
            self.collect()
            session.close()

    def free(self, keys: Collection[bytes]) -> None:
        """Keys may be in any state, or unknown. Pinned memory goes at the last unpin."""
        self.collect(unwanted=set(keys))
        for key in keys:
            self._table.free(key)
            self._loader.on_freed(key)
            for creation in self._unsealed.get(key, ()):
                creation.freed = True
        self._space.changed()

    def free_owner(self, owner_id: bytes) -> None:
        self.collect()
        known = (*self._table.entries, *self._unsealed, *self._loader.loads)
        self.free([k for k in known if k.endswith(owner_id) and ids.owner_of_key(k) == owner_id])

    def promote(self, key: bytes) -> bool:
        """Make a copy the primary. False if there is none here."""
        self.collect()
        return self._table.promote(key)

    def pullers(self) -> set[bytes]:
        """The nodes to which objects are being sent."""
        return self._sender.pullers()

    def on_node_died(self, node_id: bytes) -> None:
        self._loader.on_node_died(node_id)
        self._sender.on_node_died(node_id)

    def pull(
        self,
        values: list[Stored],
        done: Callable[[dict[bytes, Failure]], None],
        adopt: bool = False,
    ) -> Pull:
        """Pin a task's arguments here until `release`. `done` gets the failures, always later."""
        self.collect()
        return self._pulls.add(values, done, adopt)

    def is_resident(self, key: bytes) -> bool:
        """Whether the object can be read with no restore and no transfer."""
        self.collect()
        entry = self._table.entries.get(key)
        return entry is not None and entry.slot is not None

    def primaries(self) -> list[Stored]:
        self.collect()
        entries, own_id = self._table.entries.values(), self._loop.own_id
        return [Stored(entry.key, entry.size_bytes, [own_id]) for entry in entries if entry.primary]

    def room_bytes(self) -> int:
        """How much more it can keep as primaries before any has to be on disk."""
        self.collect()
        return self._space.totals.capacity_bytes - self._table.primary_bytes

    def pins(self) -> Iterator[tuple[bytes, bytes, int]]:
        """Each reader, with the key (empty once it is freed) and the size of what it holds."""
        for link, session in self._sessions.items():
            for slot in session.pinned():
                yield link.peer, slot.entry.key if slot.entry else b"", slot.size_bytes

    def memory_bytes(self) -> int:
        """What the arena takes of the node's memory, pages of freed objects included."""
        return self._space.memory_bytes()

    def give_back_memory(self) -> None:
        """All that it can at once: free pages, copies, and objects that are on disk too."""
        self._space.give_back_memory()

    def watch_spills(
        self, on_spilled: Callable[[int, int], object], on_failed: Callable[[str], object]
    ) -> None:
        """One hears how many objects and bytes were written, and the other why none were."""
        self._space.tell_spilled, self._space.tell_spill_failed = on_spilled, on_failed

    def stats(self) -> StoreStats:
        self.collect()
        table = self._table
        return replace(
            self._space.totals,
            used_bytes=table.allocator.used_bytes - self._lending.lent_bytes,
            objects=len(table.entries),
            primary_bytes=table.primary_bytes,
            pinned_bytes=table.pinned_bytes,
            fallback_bytes=table.fallback_bytes,
            on_disk_bytes=table.on_disk_bytes,
            queued_pulls=len(self._pulls.admission.queue) + self._space.pressure.queued_loads,
        )

    def close(self) -> None:
        if not self._space.closed:
            self._arena_listener.close()
            self._sender.close()
            self._loader.close()
            self._space.close()
