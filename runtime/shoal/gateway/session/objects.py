"""A client's objects, in its session."""

from __future__ import annotations

from functools import partial
from threading import RLock
from typing import Any

from shoal.client import messages as say
from shoal.gateway.session.line import Line
from shoal.gateway.session.replies import Replies
from shoal.model import ids
from shoal.model.ids import ObjectId
from shoal.model.settings import KIB
from shoal.model.values import Failed, Inline, Stored
from shoal.wire.routing import handles
from shoal.worker.actor_puts import ActorPuts
from shoal.worker.kept_puts import KeptPuts
from shoal.worker.objects import Objects
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import Entry
from shoal.worker.reading import entry_of

# Larger results wait to be asked for: the client may only be passing them on.
_UNASKED_BYTES = 16 * KIB


class RelayedObjects:
    def __init__(
        self,
        lock: RLock,
        owner: Owner,
        objects: Objects,
        actor_puts: ActorPuts,
        kept_puts: KeptPuts,
        line: Line,
        replies: Replies,
        protocol: int,
    ) -> None:
        self.held: dict[ObjectId, Any] = {}
        self._lock = lock
        self._owner = owner
        self._objects = objects
        self._actor_puts = actor_puts
        self._kept_puts = kept_puts
        self._references = owner.references
        self._unread = owner.unread
        self._hears_of_reads = protocol >= say.RAISED_SINCE_PROTOCOL
        self._pack_id = ids.object_id_format(owner.id).pack
        self._line = line
        self._replies = replies

    # References

    def chosen_id(self, number: int) -> ObjectId:
        """The id that the client has made of this number."""
        return self._pack_id(number, 0, self._owner.id)

    @handles(say.Hold)
    def on_hold(self, message: say.Hold) -> None:
        self.held[message.id] = self._objects.import_ref(message.id, message.hint)

    @handles(say.Release)
    def on_release(self, message: say.Release) -> None:
        for each in message.ids:
            self.held.pop(each, None)

    @handles(say.Free)
    def on_free(self, message: say.Free) -> None:
        refs = [self.held[each] for each in message.ids]
        self._replies.now(message.request, partial(self._objects.free, refs))

    @handles(say.Watch)
    def on_watch(self, message: say.Watch) -> None:
        with self._lock:
            for each in message.ids:
                self.announce(entry_of(self.held[each]))
        self._replies.now(message.request, lambda: None)

    def announce(self, entry: Entry) -> None:
        """With the lock: tell the client when it is ready."""
        value = entry.value
        if value is None:
            if entry.count:
                self._references.watch(entry, partial(self.announce, entry))
        elif isinstance(value, Stored):
            self._line.send(say.Ready(entry.id))
        else:
            contents = contents_of(value)
            if contents.failed and not self._hears_of_reads:
                self._unread.on_read([entry])
            wanted = contents.failed or len(contents.data) <= _UNASKED_BYTES
            self._line.send(say.Ready(entry.id, contents if wanted else None))

    def unannounced(self) -> list[Entry]:
        """With the lock: those of which the client is to be told."""
        return [
            entry
            for entry in self._references.entries.values()
            if entry.watchers
            and any(getattr(each, "func", None) == self.announce for each in entry.watchers)
        ]

    # Writing

    @handles(say.Put)
    def on_put(self, message: say.Put) -> None:
        value = Inline(message.data, message.nested) if message.nested else message.data
        self.held[message.id] = self._objects.put_value(message.id, value)

    @handles(say.Adopt)
    def on_adopt(self, message: say.Adopt) -> None:
        def adopt() -> ObjectId:
            ref = self._actor_puts.adopt(
                message.actor_id, message.in_order, message.size_bytes, message.nested
            )
            self.held[ref.binary()] = ref
            return ref.binary()

        start = partial(self._actor_puts.await_start, message.actor_id, message.in_order)
        self._replies.after(message, start, adopt)

    @handles(say.KeepCopies)
    def on_keep_copies(self, message: say.KeepCopies) -> None:
        keep = partial(self._kept_puts.keep, self.held[message.id], message.copies)
        self._replies.later(message.request, keep)

    # Reading

    @handles(say.Raised)
    def on_raised(self, message: say.Raised) -> None:
        with self._lock:
            self._unread.on_read([entry_of(self.held[each]) for each in message.ids])


def contents_of(value: bytes | Inline | Failed) -> say.Contents:
    if isinstance(value, bytes):
        return say.Contents(value)
    if isinstance(value, Inline):
        return say.Contents(value.data, has_references=True)
    return say.Contents(value.data, bool(value.refs), True, value.from_task, value.dependent)
