"""`put`, `get` and `wait` in a driver or a worker, and the ObjectRefs that they deal in."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from pickle import dumps, loads
from time import monotonic
from typing import TYPE_CHECKING, Any

from shoal.model import ids
from shoal.model.errors import RayError
from shoal.model.ids import ObjectId
from shoal.model.values import Failed, Inline, Stored, Value
from shoal.store.client import Block, StoreClient
from shoal.store.outcomes import Failure, Miss
from shoal.wire.loop import Loop
from shoal.worker.interrupts import guard_handlers
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.lending import FutureLender
from shoal.worker.object_ref import ObjectRef, new_ref
from shoal.worker.ownership.owner import Owner, store_error
from shoal.worker.ownership.records import BORROWED, Entry
from shoal.worker.reading import (
    check_own,
    entry_of,
    first_ready,
    outlived_its_connection,
    read_value,
    timed_out,
    unreadable,
)
from shoal.worker.remote_errors import unpack_error
from shoal.worker.retrieval import Prefetcher, Retrieval
from shoal.worker.serialization import (
    CARRIED_BYTES,
    PICKLE_MARK,
    PLAIN_TYPES,
    Serialized,
    serialize,
)
from shoal.worker.waiting import Waiter

if TYPE_CHECKING:
    from shoal.worker.call_sites import CallSites

_SWEEP_S = 0.005


class Objects:
    def __init__(
        self,
        loop: Loop,
        poller: LeaderFollowers,
        waiter: Waiter,
        owner: Owner,
        store: StoreClient,
        lender: FutureLender,
        inline_bytes: int,
        sites: CallSites | None,
    ) -> None:
        self.sites = sites
        self._loop = loop
        self._poller = poller
        self._lock = poller.lock
        self._waiter = waiter
        self._owner = owner
        self._references = owner.references
        self._store = store
        self._lender = lender
        self._inline_bytes = inline_bytes
        self._prefetcher = Prefetcher(owner, store)
        self._dropped: deque[Entry] = deque()
        self._sweep_due = False
        self._set_sweep_timer = partial(loop.call_later, _SWEEP_S, self._sweep_on_time)
        self.pinned: dict[ObjectId, ObjectRef[Any]] = {}

    # Garbage. Finalizers run anywhere, so they only leave word here.

    def drop(self, entry: Entry) -> None:
        self._dropped.append(entry)
        if not self._sweep_due:
            self.sweep_soon()

    def sweep_soon(self) -> None:
        if not self._sweep_due:
            try:
                self._sweep_due = True
                self._loop.call_from_thread(self._set_sweep_timer)
            except BaseException:  # a finalizer can run with no stack left
                self._sweep_due = False
                raise

    def keep_counts(self) -> None:
        """With the lock. Its references' counts are another process's from now on."""
        self._dropped = deque(maxlen=0)

    def _sweep_on_time(self) -> None:
        self._sweep_due = False
        self.sweep()

    def sweep(self) -> None:
        """With the lock. Frees go out ahead of whatever is sent next."""
        if dropped := self._dropped:
            self._references.release([dropped.popleft() for _ in range(len(dropped))])
            self._loop.flush()
        self._store.flush_garbage()

    def settle(self) -> None:
        """With the lock. The store hears now what this process has freed, and what it reads."""
        self.sweep()
        self._owner.copies.hurry_frees()
        self._store.tell_pins()
        self._loop.flush()

    # References

    def export_ref(self, ref: ObjectRef[Any], in_band: bool) -> Any:
        if not self._poller.running:
            raise outlived_its_connection(ref)
        entry = ref._entry
        entry.ref = weakref.ref(ref)
        if not in_band:
            self.pinned[entry.id] = ref
        value = entry.value
        if type(value) is Stored:
            return value.key, value.size_bytes, value.nodes, value.refs
        return value if type(value) is bytes else None

    def import_ref(self, object_id: ObjectId, hint: Any) -> ObjectRef[Any]:
        references = self._references
        with self._lock:
            entry = references.entries.get(object_id)
            if entry is not None and entry.ref and (ref := entry.ref()) is not None:
                return ref  # type: ignore[no-any-return]
            if entry is None and type(hint) is bytes and len(hint) <= CARRIED_BYTES:
                entry = references.carry(object_id, hint)
            else:
                (entry,) = references.acquire([object_id])
                if hint is not None and entry.value is None and entry.kind == BORROWED:
                    references.resolve(entry, hint if type(hint) is bytes else Stored(*hint))
                self._poller.tend(urgent=False)
            ref = new_ref(entry, self)
            entry.ref = weakref.ref(ref)
            return ref

    # Writing

    def put(self, value: object) -> ObjectRef[Any]:
        if type(value) in PLAIN_TYPES and not isinstance(value, (bytes, str)):
            data = dumps(value, 5)
            if len(data) <= self._inline_bytes:
                with self._lock:
                    return new_ref(self._owner.put(self._owner.new_id(), data), self)
        return self.put_serialized(serialize(value), self._inline_bytes)

    def put_serialized(self, serialized: Serialized, inline_bytes: int) -> ObjectRef[Any]:
        if serialized.size_bytes > inline_bytes:
            guard_handlers(self._lock)
        with self._lock:
            object_id = self._owner.new_id()
        value = self.to_value(serialized, ids.store_key(object_id, 0), inline_bytes)
        return self.put_value(object_id, value)

    def put_value(self, object_id: ObjectId, value: Value) -> ObjectRef[Any]:
        with self._lock:
            ref = new_ref(self._owner.put(object_id, value), self)
            if type(value) is Stored:
                self._poller.tend()
                if self.sites is not None:
                    self.sites.note(object_id)
            return ref

    def to_value(self, serialized: Serialized, key: bytes, inline_bytes: int) -> Value:
        """Writes it to the store under `key`, if it is large."""
        if serialized.size_bytes <= inline_bytes:
            return serialized.to_inline() if serialized.refs else serialized.to_bytes()
        with self._lock:
            self.sweep()
            if self._store.write(key, serialized.size_bytes, serialized.parts):
                nodes = [self._owner.node_id]
                return Stored(key, serialized.size_bytes, nodes, serialized.ref_ids())
        return self.create(serialized, key)

    def create(self, serialized: Serialized, key: bytes) -> Stored:
        """Through the agent, which tells the object's owner of it at once."""
        try:
            block = self.reserve(key, serialized.size_bytes)
            block.write(serialized.parts)
        except BaseException:
            self.abort(key)
            raise
        return self.seal(block, key, serialized.size_bytes, serialized.ref_ids())

    def reserve(self, key: bytes, size_bytes: int) -> Block:
        """Room in the store. `seal` or `abort` must follow, the latter also if this raises."""
        answers: list[Block | Failure] = []
        with self._lock:
            self.sweep()
            self._owner.copies.hurry_frees()
            self._loop.flush()
            self._store.create(key, size_bytes, answers.append)
        self._waiter.wait(answers.__len__)
        if isinstance(block := answers[0], Failure):
            raise store_error(block.miss.name, block.detail)
        return block

    def seal(self, block: Block, key: bytes, size_bytes: int, refs: list[ObjectId]) -> Stored:
        with self._lock:
            self._store.seal(block)
        return Stored(key, size_bytes, [self._owner.node_id], refs)

    def abort(self, key: bytes) -> None:
        with self._lock:
            self._store.abort(key)
            self._poller.tend()

    def write_later(self, key: bytes, data: bytes, done: Callable[[RayError | None], None]) -> None:
        """With the lock. Stores a small value from the loop, with no thread waiting for it."""
        store = self._store

        def on_created(block: Block | Failure) -> None:
            if isinstance(block, Failure):
                done(store_error(block.miss.name, block.detail))
                return
            try:
                block.write([(0, data)])
            except OSError as error:
                store.abort(key)
                done(store_error(Miss.NO_DISK.name, str(error)))
            else:
                store.seal(block)
                done(None)

        store.create(key, len(data), on_created)

    def free(self, refs: list[ObjectRef[Any]]) -> None:
        check_own(self, refs)
        with self._lock:
            for ref in refs:
                self._owner.free(ref._entry)
            self._owner.copies.hurry_frees()
            self._poller.tend()

    # Reading

    def load(self, value: Value, view: memoryview | None = None) -> Any:
        """The caller must be keeping the value's own object alive."""
        if type(value) is bytes:
            return read_value(value)
        assert not isinstance(value, bytes)
        held: list[Entry] = []
        try:
            if value.refs:
                with self._lock:  # one `Borrow` for them all
                    held = self._references.acquire(value.refs)
            if isinstance(value, Failed):
                raise unpack_error(value)
            return read_value(value.data if isinstance(value, Inline) else view)
        finally:
            for entry in held:
                self.drop(entry)

    def get_one(self, ref: ObjectRef[Any], timeout_s: float | None) -> Any:
        entry = ref._entry
        if ref._objects is self:
            if entry.value is None and entry.task is not None and timeout_s is None:
                self._waiter.block(lambda: entry.value is not None, None)
            value = entry.value
            if type(value) is bytes and value[0] == PICKLE_MARK:
                try:
                    return loads(value)
                except Exception as error:
                    raise unreadable(error) from error
        return self.get([ref], timeout_s)[0]

    def get(self, refs: list[ObjectRef[Any]], timeout_s: float | None) -> list[Any]:
        check_own(self, refs)
        deadline = None if timeout_s is None else monotonic() + timeout_s
        entries: list[Entry] = list(map(entry_of, refs))
        self._wait_for_small_values(entries, timeout_s)
        values = [entry.value for entry in entries]
        if set(map(type, values)) <= {bytes}:
            return list(map(read_value, values))
        guard_handlers(self._lock)
        with self._lock:
            self.sweep()
            retrieval = Retrieval(self._owner, self._store, entries)
        try:
            if not retrieval.is_done():
                left_s = None if deadline is None else max(deadline - monotonic(), 0.0)
                # Values that are on this node already are not subject to the timeout.
                if not self._waiter.block(retrieval.is_done, left_s):
                    if not all(map(self._is_on_this_node, entries)):
                        raise timed_out(retrieval.results.count(None), len(refs), timeout_s)
                    self._waiter.wait(retrieval.is_done)
        finally:
            with self._lock:
                retrieval.close()
        return self._load_all(retrieval)

    def _is_on_this_node(self, entry: Entry) -> bool:
        value = entry.value
        return self._owner.node_id in value.nodes if type(value) is Stored else value is not None

    def _load_all(self, retrieval: Retrieval) -> list[Any]:
        results, retrieval.results = retrieval.results, []
        if retrieval.error is not None:
            del results  # a traceback would keep their pins
            with self._lock:
                if self._loop.dirty:  # with word to its owner that the error has been read
                    self._poller.tend()
            self.load(retrieval.error)
        return [self.load(*result) for result in results]  # type: ignore[misc]

    def _wait_for_small_values(self, entries: list[Entry], timeout_s: float | None) -> None:
        """The call path: own tasks with plain results need no watcher each.

        Returns at the first sign of anything else.
        """
        references, position, failures = self._references, 0, -1

        def settled() -> bool:
            nonlocal position, failures
            while position < len(entries) and type(entries[position].value) is bytes:
                position += 1
            if position == len(entries):
                return True
            if entries[position].value is not None or entries[position].task is None:
                return True
            if failures != references.failures:
                if failures >= 0 or any(type(entry.value) is Failed for entry in entries):
                    return True
                failures = references.failures
            return False

        if not settled():
            self._waiter.block(settled, timeout_s)

    def when_ready(
        self, ref: ObjectRef[Any], callback: Callable[[Callable[[], Any]], object]
    ) -> Callable[[], None]:
        waiter = self._waiter

        def on_done(retrieval: Retrieval) -> None:
            waiter.awaited.pop(ref_and_callback, None)
            callback(lambda: ref and self._load_all(retrieval)[0])

        def cancel() -> None:
            with self._lock:
                waiter.awaited.pop(ref_and_callback, None)
                retrieval.close()

        ref_and_callback = ref, callback
        with self._lock:
            waiter.check_running()
            waiter.awaited[ref_and_callback] = callback
            retrieval = Retrieval(self._owner, self._store, [ref._entry], on_done)
            self._poller.attend()
        self._lender.lend_meanwhile()
        return cancel

    def when_made(self, ref: ObjectRef[Any], callback: Callable[[], object]) -> Callable[[], None]:
        entry, awaited = ref._entry, self._waiter.awaited

        def on_made(*_: object) -> None:
            awaited.pop(on_made, None)
            callback()

        def cancel() -> None:
            with self._lock:
                awaited.pop(on_made, None)
                if on_made in (watchers := entry.watchers or []):
                    watchers.remove(on_made)

        with self._lock:
            self._waiter.check_running()
            if entry.value is None:
                awaited[on_made] = on_made
                self._references.watch(entry, on_made)
                self._poller.attend()
                return cancel
        callback()
        return cancel

    def wait(
        self, waitables: list[Any], wanted: int, timeout_s: float | None, fetch_local: bool
    ) -> list[int]:
        references, is_local = self._references, self._prefetcher.is_local if fetch_local else None
        found: list[int] = []
        look_again_at = 0

        def enough() -> bool:
            nonlocal found, look_again_at
            if references.resolutions < look_again_at:
                return False
            found = first_ready(waitables, wanted, is_local)
            if len(found) == wanted:
                return True
            # Each resolution readies at most one, but a stored value must be fetched at once.
            stored = fetch_local and (self._owner.copies.stored or references.borrowed)
            look_again_at = references.resolutions + (1 if stored else wanted - len(found))
            return False

        with self._lock:
            if enough():
                return found
            check_own(self, waitables)
            if references.borrowed:
                for waitable in waitables:
                    references.want(waitable._entry)
        if not self._waiter.block(enough, timeout_s):
            with self._lock:
                look_again_at = 0
                enough()
                self._poller.tend()
        return found
