"""Getting values into this process, through any loss and rebuilding on the way."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from shoal.model.errors import as_value
from shoal.model.values import Failed, Stored, Value
from shoal.store.client import Fetch, StoreClient
from shoal.store.outcomes import Failure
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import BORROWED, OWNED, Entry

# A value, and its bytes in the store if it is there.
Retrieved = tuple[Value, memoryview | None]


class Retrieval:
    """Done when every value is here, or one is an error. Use it under the lock."""

    def __init__(
        self,
        owner: Owner,
        store: StoreClient,
        entries: list[Entry],
        on_done: Callable[[Retrieval], object] | None = None,
    ) -> None:
        self.results: list[Retrieved | None] = [None] * len(entries)
        self.error: Failed | None = None
        self._owner = owner
        self._store = store
        self._entries = entries
        self._on_done = on_done
        self._missing = len(entries)
        self._watching: dict[int, Callable[[], object]] = {}
        self._fetches: list[Fetch] = []
        self._closed = False
        self._look(range(len(entries)))

    def is_done(self) -> bool:
        return self._closed or not self._missing

    def close(self) -> None:
        self._closed, self._on_done = True, None
        while self._fetches:
            self._fetches.pop().cancel()
        for index, watcher in self._watching.items():
            if watcher in (watchers := self._entries[index].watchers or []):
                watchers.remove(watcher)
        self._watching.clear()

    def _look(self, indices: Iterable[int]) -> None:
        stored: list[tuple[int, Stored]] = []
        for index in indices:
            if self._closed:
                return
            self._watching.pop(index, None)
            value = self._entries[index].value
            if value is None:
                watcher = self._watching[index] = partial(self._look, [index])
                self._owner.references.watch(self._entries[index], watcher)
            elif type(value) is Stored and (view := self._store.read(value)) is not None:
                self._found(index, value, view)
            elif type(value) is Stored:
                stored.append((index, value))
                if self._entries[index].kind == BORROWED:  # its owner may die in mid-fetch
                    watcher = self._watching[index] = partial(self._on_replaced, index)
                    self._owner.references.watch(self._entries[index], watcher)
            else:
                self._found(index, value, None)
        if stored and not self._closed:
            values = [value for _, value in stored]
            self._fetches.append(self._store.fetch(values, partial(self._on_fetched, stored)))

    def _on_replaced(self, index: int) -> None:
        value = self._entries[index].value
        if type(value) is Failed and not self._closed and self.results[index] is None:
            self._found(index, value, None)

    def _on_fetched(
        self, asked: list[tuple[int, Stored]], position: int, result: memoryview | Failure
    ) -> None:
        index, value = asked[position]
        if isinstance(result, memoryview):
            self._found(index, value, result)
            return
        error = self._owner.on_miss(self._entries[index].id, value, result.miss.name, result.detail)
        if error is None:
            self._look([index])
        else:
            self._found(index, as_value(error), None)

    def _found(self, index: int, value: Value, view: memoryview | None) -> None:
        self.results[index] = value, view
        self._missing -= 1
        if type(value) is Failed:
            self.error = value
            self._owner.unread.on_read(self._entries)
        if self.error is not None or not self._missing:
            on_done = self._on_done
            self.close()
            if on_done is not None:
                on_done(self)


class Prefetcher:
    """Brings stored values to this node for `wait`, without reading them."""

    def __init__(self, owner: Owner, store: StoreClient) -> None:
        self._owner = owner
        self._store = store
        self._running: set[bytes] = set()
        self._failed: set[bytes] = set()

    def is_local(self, entry: Entry) -> bool:
        """Starts a fetch if not. A fetch that failed counts as done: `get` will say why."""
        value = entry.value
        if type(value) is not Stored or self._owner.node_id in value.nodes:
            return value is not None
        if value.key in self._failed:
            self._failed.remove(value.key)
            return True
        if value.key not in self._running:
            self._running.add(value.key)
            self._store.prefetch([value], partial(self._on_fetched, entry, value))
        return False

    def _on_fetched(self, entry: Entry, value: Stored, _: int, failure: Failure | None) -> None:
        owner = self._owner
        self._running.discard(value.key)
        owner.references.resolutions += 1
        if failure is not None:
            if entry.count and owner.on_miss(entry.id, value, failure.miss.name, failure.detail):
                self._failed.add(value.key)
        elif entry.kind == OWNED:
            owner.copies.add(value.key, owner.node_id)
        elif entry.value is value:
            nodes = [*value.nodes, owner.node_id]
            entry.value = Stored(value.key, value.size_bytes, nodes, value.refs)
