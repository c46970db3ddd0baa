"""Small values that are too many to travel in one call.

Past a limit each goes through the object store instead, as a copy that this process owns. A copy
lives as long as its original, so however many calls take a value, it is stored once.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from shoal.model.errors import RayError, as_value
from shoal.model.ids import NodeId, ObjectId, ProcessId, node_of, object_id_format, store_key
from shoal.model.settings import ALWAYS_INLINE_BYTES
from shoal.model.values import Failed, Inline, Stored
from shoal.worker.ownership.copies import Copies
from shoal.worker.ownership.records import Dependencies, Entry
from shoal.worker.ownership.references import References

_FIRST_NUMBER = 2**62  # apart from the ids of calls and puts, which a client chooses for itself

# Writes bytes to this node's store under a key, and later calls back with None or what went wrong.
WriteToStore = Callable[[bytes, bytes, Callable[[RayError | None], None]], None]


class Overflow:
    def __init__(
        self,
        own_id: ProcessId,
        references: References,
        copies: Copies,
        write: WriteToStore,
    ) -> None:
        self.node_id: NodeId = node_of(own_id)
        self.unwritten = 0
        self._own_id = own_id
        self._next_number = _FIRST_NUMBER
        self._references = references
        self._copies = copies
        self._write = write

    def fit(self, dependencies: Dependencies, room_bytes: int) -> Dependencies:
        """Those given, if they fit. Otherwise some are copies, which may have no value yet."""
        fitted = dependencies
        for index, (place, entry) in enumerate(dependencies):
            value = entry.value
            data, refs = (value.data, value.refs) if type(value) is Inline else (value, [])
            if type(data) is bytes and len(data) > ALWAYS_INLINE_BYTES:
                room_bytes -= len(data)
                if room_bytes < 0:
                    fitted = list(fitted) if fitted is dependencies else fitted
                    fitted[index] = place, self._copy_of(entry, data, refs)
        return fitted

    def _copy_of(self, entry: Entry, data: bytes, refs: list[ObjectId]) -> Entry:
        copy = entry.stored_copy
        if copy is None or not copy.count or type(copy.value) is Failed:
            copy_id = object_id_format(self._own_id).pack(self._next_number, 0, self._own_id)
            self._next_number += 1
            self.unwritten += 1
            copy = entry.stored_copy = Entry(copy_id)
            self._references.entries[copy.id] = copy
            entry.contained = [*(entry.contained or ()), copy]
            stored = Stored(store_key(copy.id, 0), len(data), [self.node_id], refs)
            self._write(stored.key, data, partial(self._on_written, copy, stored))
        return copy

    def _on_written(self, copy: Entry, stored: Stored, error: RayError | None) -> None:
        self.unwritten -= 1
        if error is not None:
            self._references.resolve(copy, as_value(error))
        elif copy.count:
            self._references.resolve(copy, self._copies.track(copy, stored))
        else:
            self._copies.discard(stored)
