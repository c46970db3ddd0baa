"""`put`, `get` and `wait` in a client."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from time import monotonic
from typing import Any

from shoal.client import messages as say
from shoal.client.conversation import Conversation, read_reply
from shoal.client.reference_table import IN_CLUSTER, Entry, Known, ReferenceTable
from shoal.client.transfers import Download, Transfers
from shoal.model.errors import RayError
from shoal.model.ids import ObjectId
from shoal.model.values import Failed, Inline
from shoal.worker.object_ref import ObjectRef, new_ref
from shoal.worker.reading import (
    check_own,
    entry_of,
    first_ready,
    outlived_its_connection,
    read_value,
    timed_out,
)
from shoal.worker.remote_errors import unpack_error
from shoal.worker.serialization import (
    CARRIED_BYTES,
    Serialized,
    serialize,
)

# However short the timeout, a value that is ready has this long to be found in the cluster.
_FINDING_S = 10.0
_is_unwatched = attrgetter("unwatched")


class ClientObjects:
    def __init__(
        self,
        conversation: Conversation,
        references: ReferenceTable,
        inline_bytes: int,
        protocol: int,
    ) -> None:
        self._tells_of_reads = protocol >= say.RAISED_SINCE_PROTOCOL
        self._can_adopt = protocol >= say.ADOPT_SINCE_PROTOCOL
        self._can_keep_copies = protocol >= say.COPIES_SINCE_PROTOCOL
        self._conversation = conversation
        self._references = references
        self._inline_bytes = inline_bytes
        self._transfers = Transfers(conversation)
        self._pinned: dict[ObjectId, ObjectRef[Any]] = {}

    # References

    def drop(self, entry: Entry) -> None:
        self._references.drop(entry)

    def export_ref(self, ref: ObjectRef[Any], in_band: bool) -> Any:
        if self._conversation.ended is not None:
            raise outlived_its_connection(ref)
        entry = ref._entry
        entry.ref = weakref.ref(ref)
        if not in_band:
            self._pinned[entry.id] = ref
        return entry.value if type(entry.value) is bytes else None

    def import_ref(self, object_id: ObjectId, hint: Any) -> ObjectRef[Any]:
        with self._conversation.lock:
            entry = self._references.entries.get(object_id)
            if entry is None:
                value = hint if type(hint) is bytes and len(hint) <= CARRIED_BYTES else None
                self._conversation.tell(say.Hold(object_id, hint))
                entry = self._references.add(object_id, value, unwatched=value is None)
            elif entry.ref and (ref := entry.ref()) is not None:
                return ref  # type: ignore[no-any-return]
            else:
                entry.count += 1
            ref = new_ref(entry, self)
            entry.ref = weakref.ref(ref)
            return ref

    # Writing

    def put(self, value: object) -> ObjectRef[Any]:
        return self.put_serialized(serialize(value), self._inline_bytes)

    def put_serialized(self, serialized: Serialized, inline_bytes: int) -> ObjectRef[Any]:
        entry = self._references.add(self._references.new_id(), IN_CLUSTER)
        ref = new_ref(entry, self)
        if serialized.size_bytes > inline_bytes:
            self._transfers.upload(ref, serialized)
        else:
            data = serialized.to_bytes()
            self._conversation.tell(say.Put(entry.id, data, serialized.ref_ids()))
            entry.value = Inline(data, []) if serialized.refs else data
        return ref

    def put_for(self, value: object, actor_id: ObjectId, in_order: bool) -> ObjectRef[Any]:
        if not self._can_adopt:
            raise ValueError("The cluster's release of Shoal is too old for put with _owner.")
        conversation, serialized = self._conversation, serialize(value)
        replies, refs = list[say.Reply](), list[ObjectRef[Any]]()

        def on_reply(reply: say.Reply) -> None:
            """A reference at once, which is released if the wait has been interrupted."""
            if not reply.error_class:
                refs.append(new_ref(self._references.add(read_reply(reply), IN_CLUSTER), self))
            replies.append(reply)

        fields = actor_id, in_order, serialized.size_bytes, serialized.ref_ids()
        conversation.tell(say.Adopt(conversation.expect(on_reply), *fields))
        conversation.wait(replies.__len__)
        read_reply(replies[0])
        self._transfers.upload(refs[0], serialized)
        return refs[0]

    def put_to_keep(self, value: object) -> ObjectRef[Any]:
        if not self._can_keep_copies:
            raise ValueError("The cluster's release of Shoal is too old for put with copies.")
        return self.put(value)

    def keep_copies(self, ref: ObjectRef[Any], copies: int) -> int:
        return int(self._conversation.ask(say.KeepCopies, ref.binary(), copies))

    def free(self, refs: list[ObjectRef[Any]]) -> None:
        check_own(self, refs)
        self._conversation.ask(say.Free, [ref.binary() for ref in refs])
        with self._conversation.lock:
            for entry in map(entry_of, refs):
                if entry.value is not None:
                    entry.value, entry.unwatched = None, True

    # Reading

    def _watch(self, entries: Any, deadline: float | None = None) -> None:
        """With a `deadline`, those that are ready are known to be, unless there is an outage."""
        if unwatched := list(filter(_is_unwatched, entries)):
            watched = [entry.id for entry in unwatched]
            if deadline is not None:
                self._conversation.ask_by(deadline, say.Watch, watched)
            else:
                self._conversation.tell(say.Watch(0, watched))
            for entry in unwatched:
                entry.unwatched = False

    def get_one(self, ref: ObjectRef[Any], timeout_s: float | None) -> Any:
        entry = ref._entry
        if ref._objects is self and timeout_s is None and not entry.unwatched:
            self._conversation.wait(lambda: entry.value is not None)
            if type(value := entry.value) is bytes:
                return read_value(value)
        return self.get([ref], timeout_s)[0]

    def get(self, refs: list[ObjectRef[Any]], timeout_s: float | None) -> list[Any]:
        check_own(self, refs)
        entries = list(map(entry_of, refs))
        deadline = None if timeout_s is None else monotonic() + timeout_s
        self._watch(entries, deadline)
        if not self._wait_for_all_or_an_error(entries, _left_s(deadline)):
            raise timed_out(sum(entry.value is None for entry in entries), len(refs), timeout_s)
        values = [entry.value for entry in entries]
        if set(map(type, values)) <= {bytes}:
            return list(map(read_value, values))
        for error in (value for value in values if type(value) is Failed):
            raise self._read_error(error, entries)
        if late := self._download(entries, values, deadline):
            raise timed_out(late, len(refs), timeout_s)
        return list(map(_load, values))

    def _read_error(self, error: Failed, entries: list[Entry]) -> RayError:
        if self._tells_of_reads and self._conversation.ended is None:
            self._conversation.link.send(say.Raised([entry.id for entry in entries]))
        return unpack_error(error)

    def _load_awaited(self, ref: ObjectRef[Any], value: Known | memoryview) -> Any:
        """`ref` keeps the references inside its value alive."""
        if type(value) is Failed:
            raise self._read_error(value, [ref._entry])
        return _load(value)

    def _wait_for_all_or_an_error(self, entries: list[Entry], timeout_s: float | None) -> bool:
        references, position, failures = self._references, 0, 0

        def settled() -> bool:
            nonlocal position, failures
            while position < len(entries) and entries[position].value is not None:
                position += 1
            if position == len(entries):
                return True
            if failures != references.failures:
                if any(type(entry.value) is Failed for entry in entries):
                    return True
                failures = references.failures
            return False

        return self._conversation.wait(settled, timeout_s)

    def _download(self, entries: list[Entry], values: list[Any], deadline: float | None) -> int:
        """Fills in `values`. Returns how many are late."""
        conversation, downloads = self._conversation, dict[Entry, Download]()
        found_by = math.inf if deadline is None else max(deadline, monotonic() + _FINDING_S)
        try:
            for entry, value in zip(entries, values, strict=True):
                if (value is IN_CLUSTER or value is None) and entry not in downloads:
                    downloads[entry] = self._transfers.download(entry.id)
            for download in downloads.values():
                conversation.wait_in_reach(partial(_is_over, download, found_by), deadline)
                if download.result is None:
                    return max(1, sum(not each.found for each in downloads.values()))
                if type(download.result) is Failed:
                    raise self._read_error(download.result, entries)
        finally:
            for download in downloads.values():
                self._transfers.stop(download)
        for index, entry in enumerate(entries):
            if entry in downloads:
                values[index] = downloads[entry].result
        return 0

    def when_ready(
        self, ref: ObjectRef[Any], callback: Callable[[Callable[[], Any]], object]
    ) -> Callable[[], None]:
        self._conversation.check_running()
        self._watch([ref._entry])
        return _Awaiting(
            self._conversation, self._transfers, ref, self._load_awaited, callback
        ).cancel

    def when_made(self, ref: ObjectRef[Any], callback: Callable[[], object]) -> Callable[[], None]:
        """Only Serve asks, and not in a client, so this takes the simple way and downloads."""
        return self.when_ready(ref, lambda _load: callback())

    def wait(
        self, waitables: list[Any], wanted: int, timeout_s: float | None, fetch_local: bool
    ) -> list[int]:
        found: list[int] = []

        def enough() -> bool:
            nonlocal found
            found = first_ready(waitables, wanted)
            return len(found) == wanted

        if not enough():
            check_own(self, waitables)
            deadline = None if timeout_s is None else monotonic() + timeout_s
            self._watch(map(entry_of, waitables), deadline)
            self._conversation.wait(enough, _left_s(deadline))
        return found


class _Awaiting:
    """Calls back when a value is here, or the connection has ended."""

    def __init__(
        self,
        conversation: Conversation,
        transfers: Transfers,
        ref: ObjectRef[Any],
        load: Callable[[ObjectRef[Any], Known | memoryview], Any],
        callback: Callable[[Callable[[], Any]], object],
    ) -> None:
        self._conversation = conversation
        self._transfers = transfers
        self._ref = ref
        self._load = load
        self._callback = callback
        self._download: Download | None = None
        with conversation.lock:
            conversation.awaited.add(self._look)
            self._look()
        conversation.link.attend()

    def _look(self) -> None:
        conversation, ref, entry = self._conversation, self._ref, self._ref._entry
        value = entry.value if self._download is None else self._download.result
        if value is not None and value is not IN_CLUSTER:
            self.cancel()
            self._callback(partial(self._load, ref, value))
        elif conversation.ended is not None:
            self.cancel()
            self._callback(conversation.check_running)
        elif value is IN_CLUSTER:
            self._download = self._transfers.download(entry.id, self._look)
        else:
            entry.watchers = [*(entry.watchers or ()), self._look]

    def cancel(self) -> None:
        with self._conversation.lock:
            self._conversation.awaited.discard(self._look)
            if self._look in (watchers := self._ref._entry.watchers or []):
                watchers.remove(self._look)
            if self._download is not None:
                self._download.on_done = None
                self._transfers.stop(self._download)


def _left_s(deadline: float | None) -> float | None:
    return None if deadline is None else deadline - monotonic()


def _is_over(download: Download, found_by: float) -> bool:
    return download.result is not None or (not download.found and monotonic() >= found_by)


def _load(value: Known | memoryview) -> Any:
    return read_value(value.data if type(value) is Inline else value)
