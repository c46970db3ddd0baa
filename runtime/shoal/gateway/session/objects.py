"""A client's objects, in its session."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from threading import RLock
from typing import Any

from shoal.client import messages as say
from shoal.client.sequencing import chunks
from shoal.gateway.session.line import Line
from shoal.gateway.session.replies import Replies
from shoal.model import ids
from shoal.model.errors import RayError
from shoal.model.ids import ObjectId
from shoal.model.settings import KIB
from shoal.model.values import Failed, Inline, Stored
from shoal.store.client import Block, StoreClient
from shoal.wire.routing import handles
from shoal.worker.actor_puts import ActorPuts
from shoal.worker.kept_puts import KeptPuts
from shoal.worker.objects import Objects
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import Entry
from shoal.worker.reading import entry_of
from shoal.worker.retrieval import Retrieval

# Larger results wait to be asked for: the client may only be passing them on.
_UNASKED_BYTES = 16 * KIB


class _Upload:
    def __init__(self, order: say.BeginUpload) -> None:
        self.order = order
        self.key = ids.store_key(order.id, 0)
        self.place: Block | Exception | None = None


class RelayedObjects:
    def __init__(
        self,
        lock: RLock,
        owner: Owner,
        store: StoreClient,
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
        self._store = store
        self._objects = objects
        self._actor_puts = actor_puts
        self._kept_puts = kept_puts
        self._references = owner.references
        self._unread = owner.unread
        self._hears_of_reads = protocol >= say.RAISED_SINCE_PROTOCOL
        self._pack_id = ids.object_id_format(owner.id).pack
        self._line = line
        self._replies = replies
        self._upload: _Upload | None = None
        self._downloads: dict[int, Retrieval | None] = {}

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
            contents = _contents(value)
            if contents.failed and not self._hears_of_reads:
                self._unread.on_read([entry])
            wanted = contents.failed or len(contents.data) <= _UNASKED_BYTES
            self._line.send(say.Ready(entry.id, contents if wanted else None))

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

        self._replies.later(message.request, adopt)

    @handles(say.KeepCopies)
    def on_keep_copies(self, message: say.KeepCopies) -> None:
        keep = partial(self._kept_puts.keep, self.held[message.id], message.copies)
        self._replies.later(message.request, keep)

    @handles(say.BeginUpload)
    def on_begin_upload(self, message: say.BeginUpload) -> None:
        upload = self._upload = _Upload(message)
        try:
            upload.place = self._objects.reserve(upload.key, message.size_bytes)
        except RayError as error:  # the client hears of it when it has sent the rest
            upload.place = error

    @handles(say.Chunk)
    def on_chunk(self, chunk: say.Chunk) -> None:
        if self._upload is not None and isinstance(block := self._upload.place, Block):
            try:
                block.write([(chunk.offset, chunk.data)])
            except OSError as error:
                self._upload.place = error

    @handles(say.EndUpload)
    def on_end_upload(self, message: say.EndUpload) -> None:
        self._replies.now(message.request, partial(self._end_upload, message.complete))

    def _end_upload(self, complete: bool) -> None:
        upload, self._upload, objects = self._upload, None, self._objects
        assert upload is not None
        order = upload.order
        if complete and isinstance(upload.place, Block):
            stored = objects.seal(upload.place, upload.key, order.size_bytes, order.nested)
            if ids.owner_of(order.id) == self._owner.id:  # and not an actor that has adopted it
                self.held[order.id] = objects.put_value(order.id, stored)
            return
        objects.abort(upload.key)
        if isinstance(upload.place, Exception):
            raise upload.place

    # Reading

    @handles(say.Raised)
    def on_raised(self, message: say.Raised) -> None:
        with self._lock:
            self._unread.on_read([entry_of(self.held[each]) for each in message.ids])

    @handles(say.Download)
    def on_download(self, message: say.Download) -> None:
        request = message.request
        entry, on_done = entry_of(self.held[message.id]), partial(self._on_retrieved, request)
        with self._lock:
            self._downloads[request] = None
            retrieval = Retrieval(self._owner, self._store, [entry], on_done)
            if not retrieval.is_done():
                self._downloads[request] = retrieval

    @handles(say.StopDownload)
    def on_stop_download(self, message: say.StopDownload) -> None:
        with self._lock:
            if (retrieval := self._downloads.pop(message.request, None)) is not None:
                retrieval.close()

    def _on_retrieved(self, request: int, retrieval: Retrieval) -> None:
        result = retrieval.results.pop()
        assert result is not None
        value, view = result
        if view is None:
            assert not isinstance(value, Stored)
            del self._downloads[request]
            self._line.send(say.Found(request, _contents(value)))
        else:
            self._line.send(say.Found(request, None, len(view)))
            self._line.send_bulk(self._chunks(request, view))

    def _chunks(self, request: int, view: memoryview) -> Iterator[say.Chunk]:
        for chunk in chunks(request, [(0, view)]):
            if request not in self._downloads:
                return
            yield chunk
        self._downloads.pop(request, None)


def _contents(value: bytes | Inline | Failed) -> say.Contents:
    if isinstance(value, bytes):
        return say.Contents(value)
    if isinstance(value, Inline):
        return say.Contents(value.data, has_references=True)
    return say.Contents(value.data, bool(value.refs), True, value.from_task, value.dependent)
