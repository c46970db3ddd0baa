"""The object store, as a driver or a worker sees it.

Methods are called under the process's lock unless they say otherwise. Callbacks come from
`on_message`, never from the call that was given them.
"""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from shoal.model.values import Stored
from shoal.store.outcomes import Failure, Miss
from shoal.wire import file_shortage
from shoal.wire.host import Host, Link
from shoal.wire.messages.store import (
    ArenaMapped,
    CancelStoreRequest,
    ClientForked,
    CreateObject,
    FetchObjects,
    ObjectCreated,
    ObjectsFetched,
    PlacesPinned,
    RecallRoom,
    RoomLent,
    SealObject,
    StoreRequestFailed,
    UnpinSlots,
)

if TYPE_CHECKING:
    from shoal.store.arena import ArenaFiles
    from shoal.store.direct_reads import DirectReads
    from shoal.store.direct_writes import DirectWrites
    from shoal.store.forks import Fork
    from shoal.store.mapping import ArenaMapping, Mapping

AGENT_MESSAGES = (
    ObjectCreated, ObjectsFetched, StoreRequestFailed, PlacesPinned, RoomLent, RecallRoom,
)  # fmt: skip

_NO_SLOT = 0


class Block:
    """Room for one object, until it is sealed."""

    __slots__ = ("key", "size_bytes", "request", "_place")

    def __init__(
        self, key: bytes, size_bytes: int, request: int, place: tuple[ArenaMapping, int] | str
    ) -> None:
        self.key = key
        self.size_bytes = size_bytes
        self.request = request
        self._place: tuple[ArenaMapping, int] | str | None = place

    def write(self, parts: Sequence[tuple[int, bytes | memoryview]]) -> None:
        """Copy contiguous bytes to their offsets. Call it without the lock.

        Raises OSError if the block is a fallback file and its disk fails.
        """
        place, views = self._place, []
        if place is None:
            raise ValueError("The block has been sealed")
        for offset, data in parts:
            view = memoryview(data)
            if not 0 <= offset <= self.size_bytes - view.nbytes:
                raise ValueError(
                    f"{view.nbytes} bytes at {offset} are outside a block of {self.size_bytes}"
                )
            if view.nbytes:
                views.append((offset, view.cast("B")))
        if isinstance(place, str):
            from shoal.store.disk import write_all

            with open(place, "r+b", 0) as file:
                for offset, view in views:
                    write_all(file.fileno(), view, offset)
        else:
            arena, start = place
            for offset, view in views:
                arena.write(start + offset, view)

    def read(self, offset: int, size_bytes: int) -> bytes:
        """A copy of what has been written there."""
        if (place := self._place) is None:
            raise ValueError("The block has been sealed")
        size_bytes = max(min(size_bytes, self.size_bytes - offset), 0)
        if isinstance(place, str):
            with open(place, "rb") as file:
                file.seek(offset)
                return file.read(size_bytes)
        arena, start = place
        return bytes(arena.view(start + offset, size_bytes)) if size_bytes else b""

    def close(self) -> None:
        self._place = None


class Fetch:
    __slots__ = ("values", "on_result", "unanswered", "_client", "_request")

    def __init__(
        self,
        client: StoreClient,
        request: int,
        values: list[Stored],
        on_result: Callable[[int, Any], None],
    ) -> None:
        self.values = values
        self.on_result = on_result
        self.unanswered = len(values)
        self._client = client
        self._request = request

    def cancel(self) -> None:
        """No result comes after this."""
        self._client.cancel_fetch(self._request)


class StoreClient:
    def __init__(
        self,
        host: Host,
        link: Link,
        open_arena: Callable[[], ArenaFiles],
        on_garbage: Callable[[], None],
    ) -> None:
        """The descriptors that `open_arena` returns become the client's to close."""
        self._host = host
        self._link = link
        self._open_arena = open_arena
        self._on_garbage = on_garbage
        self._arena: ArenaMapping | None = None
        # Once the arena is mapped, if its file can be locked.
        self._reads: DirectReads | None = None
        self._writes: DirectWrites | None = None
        self._is_counting = False  # views. A finalizer that calls in meanwhile must not.
        self._files: weakref.WeakValueDictionary[str, Mapping] = weakref.WeakValueDictionary()
        self._request_count = 0
        self._creates: dict[int, tuple[bytes, int, Callable[[Block | Failure], None]]] = {}
        self._unsealed: dict[bytes, int] = {}
        self._fetches: dict[int, Fetch] = {}
        # Slots to unpin, and below zero places to let go of. A fork stands in line with them, since
        # its child keeps those behind it.
        self._garbage: deque[int | Fork] = deque()
        # Buffers hold these two and not the client, whose own hold on the arena ends with `close`.
        garbage, self._listeners = self._garbage, [on_garbage]
        listeners = self._listeners

        def on_release(slot: int) -> None:
            for notify in listeners:
                garbage.append(slot)
                notify()

        self._on_release = on_release

    def read(self, value: Stored) -> memoryview | None:
        """What `fetch` would give, if that needs no word with the agent."""
        if self._garbage:
            self.flush_garbage()
        if self._reads is None or self._link.closed or self._is_counting:
            return None
        try:
            self._is_counting = True
            return self._reads.view(value.key, value.size_bytes)
        finally:
            self._is_counting = False

    def write(
        self, key: bytes, size_bytes: int, parts: Sequence[tuple[int, bytes | memoryview]]
    ) -> bool:
        """Stores flat bytes, if that needs no wait for the agent. Otherwise `create` the object."""
        if self._writes is None or self._link.closed:
            return False
        return self._writes.write(key, size_bytes, parts)

    def create(self, key: bytes, size_bytes: int, done: Callable[[Block | Failure], None]) -> None:
        request = self._unsealed[key] = self._begin_request()
        self._creates[request] = key, size_bytes, done
        self._link.send(CreateObject(request, key, size_bytes))

    def seal(self, block: Block) -> None:
        block.close()
        self._unsealed.pop(block.key, None)
        self._link.send(SealObject(block.request))

    def abort(self, key: bytes) -> None:
        """Abandon a create, answered or not."""
        if (request := self._unsealed.pop(key, None)) is not None:
            self._creates.pop(request, None)
            self._link.send(CancelStoreRequest(request))

    def fetch(
        self, values: list[Stored], on_result: Callable[[int, memoryview | Failure], None]
    ) -> Fetch:
        """Each view is read-only, and holds its pin through whatever is made from it."""
        return self._ask(values, on_result, pin=True)

    def prefetch(
        self, values: list[Stored], on_result: Callable[[int, Failure | None], None]
    ) -> Fetch:
        """Bring the objects to this node, and pin nothing."""
        return self._ask(values, on_result, pin=False)

    def cancel_fetch(self, request: int) -> None:
        if self._fetches.pop(request, None) is not None:
            self._link.send(CancelStoreRequest(request))

    def flush_garbage(self) -> None:
        if self._garbage and not self._is_counting:
            try:
                self._is_counting = True
                self._flush_garbage()
            finally:
                self._is_counting = False

    def _flush_garbage(self) -> None:
        garbage, reads = self._garbage, self._reads
        while garbage:
            if isinstance(first := garbage[0], int):
                slots = []
                while garbage and isinstance(first := garbage[0], int):
                    garbage.popleft()
                    if first >= 0:
                        slots.append(first)
                    elif reads is not None and (slot := reads.release(~first)) is not None:
                        slots.append(slot)
                if slots:
                    self._link.send(UnpinSlots(slots))
            elif first.has_happened:
                self.tell_pins()
                self._link.send(ClientForked(first.lock_byte))
                garbage.popleft()
            else:
                return

    def tell_pins(self) -> None:
        """Otherwise the agent learns of a view only when it has lasted a while."""
        if self._reads is not None:
            self._reads.tell()

    def before_fork(self) -> Fork | None:
        """Needs no lock. Views of fallback files need no pin, since those are never reused."""
        from shoal.store.forks import Fork

        if (arena := self._arena) is None:
            return None
        self._garbage.append(fork := Fork(arena.fd, self._on_garbage))
        return fork

    def on_message(self, message: Any) -> None:
        if type(message) is ObjectsFetched:
            self._on_fetched(message)
        elif type(message) is ObjectCreated:
            self._on_created(message)
        elif type(message) is StoreRequestFailed:
            self._on_failed(message)
        elif self._reads is None or self._writes is None:
            pass  # closed
        elif type(message) is PlacesPinned:
            self._reads.on_pinned(message)
        elif type(message) is RoomLent:
            self._writes.on_lent(message)
        else:
            self._writes.give_back()

    def close(self) -> None:
        """Buffers that are still alive stay valid."""
        self._listeners.clear()
        self.flush_garbage()
        self._creates.clear()
        self._fetches.clear()
        if self._writes is not None:
            self._writes.give_back()
        self._arena = self._reads = self._writes = None

    def abandon(self) -> None:
        """In a forked child, which shares its parent's locks and room."""
        self._reads = self._writes = None

    def _begin_request(self) -> int:
        self.flush_garbage()
        self._request_count += 1
        return self._request_count

    def _ask(self, values: list[Stored], on_result: Callable[[int, Any], None], pin: bool) -> Fetch:
        request, values = self._begin_request(), list(values)
        fetch = Fetch(self, request, values, on_result)
        if values:
            self._fetches[request] = fetch
            self._link.send(FetchObjects(request, values, pin))
        return fetch

    def _on_created(self, message: ObjectCreated) -> None:
        if (create := self._creates.pop(message.request, None)) is None:
            return
        key, size_bytes, done = create
        if isinstance(message.place, str):
            done(Block(key, size_bytes, message.request, message.place))
            return
        try:
            arena = self._arena or self._map_arena()
        except OSError as error:
            self.abort(key)
            done(_mapping_failure(error))
            return
        arena.note_page_returns(message.page_returns)
        done(Block(key, size_bytes, message.request, (arena, message.place)))

    def _on_fetched(self, message: ObjectsFetched) -> None:
        request, fetches = message.request, self._fetches
        for index, slot, place in message.found:
            if (fetch := fetches.get(request)) is None:  # cancelled, perhaps by the last callback
                if slot != _NO_SLOT:
                    self._garbage.append(slot)
                continue
            fetch.unanswered -= 1
            if not fetch.unanswered:
                del fetches[request]
            if slot == _NO_SLOT:
                fetch.on_result(index, None)
            else:
                fetch.on_result(index, self._view(slot, place, fetch.values[index].size_bytes))
        self.flush_garbage()

    def _on_failed(self, message: StoreRequestFailed) -> None:
        failure = Failure(Miss(message.miss), message.detail)
        if (create := self._creates.pop(message.request, None)) is not None:
            self._unsealed.pop(create[0], None)
            create[2](failure)
        elif (fetch := self._fetches.get(message.request)) is not None:
            fetch.unanswered -= 1
            if not fetch.unanswered:
                del self._fetches[message.request]
            fetch.on_result(message.index, failure)

    def _view(self, slot: int, place: int | str, size_bytes: int) -> memoryview | Failure:
        try:
            if isinstance(place, int):
                arena = self._arena or self._map_arena()
                return arena.pinned_view(place, size_bytes, slot, self._on_release)
            if (mapping := self._files.get(place)) is None:
                from shoal.store.mapping import FileMapping

                mapping = self._files[place] = FileMapping(place, size_bytes)
            return mapping.pinned_view(0, size_bytes, slot, self._on_release)
        except OSError as error:
            self._garbage.append(slot)
            return _mapping_failure(error)

    def _map_arena(self) -> ArenaMapping:
        from shoal.store.arena import lock_arena
        from shoal.store.direct_reads import DirectReads
        from shoal.store.direct_writes import DirectWrites
        from shoal.store.forks import watch_forks
        from shoal.store.mapping import ArenaMapping

        files = self._open_arena()
        fd, lock_byte = lock_arena(files.memory)
        try:
            self._arena = arena = ArenaMapping(fd)
        except OSError:
            os.close(files.notes)
            raise
        watch_forks(self)
        if lock_byte is None:
            os.close(files.notes)
        else:
            self._link.send(ArenaMapped(lock_byte))
            self._reads = DirectReads(self._host, self._link, arena, self._on_release)
            self._writes = DirectWrites(self._host, self._link, arena, files.notes)
        return arena


def _mapping_failure(error: OSError) -> Failure:
    miss = Miss.LOST if isinstance(error, FileNotFoundError) else Miss.NO_MEMORY
    if error.errno in file_shortage.CODES:
        miss = Miss.NO_FILES
    return Failure(miss, f"process {os.getpid()} cannot map the object store: {error}")


def private_view(view: memoryview) -> memoryview | None:
    """A writable, copy-on-write twin of a slice of a fetched view, which holds the same pin.

    None if `view` is not the store's memory. Needs no lock.
    """
    from shoal.store.mapping import copy_on_write

    return copy_on_write(view)
