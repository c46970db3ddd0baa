"""A client's objects, in its session."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from shoal.client import messages as say
from shoal.client.sequencing import chunks
from shoal.gateway.session.line import Line
from shoal.gateway.session.replies import Replies
from shoal.model import ids
from shoal.model.ids import ObjectId
from shoal.model.settings import KIB
from shoal.model.values import Failed, Inline, Stored, Value
from shoal.store.client import Block
from shoal.store.outcomes import Failure
from shoal.wire.routing import handles
from shoal.worker.core import Core
from shoal.worker.object_ref import ObjectRef
from shoal.worker.ownership.owner import store_error
from shoal.worker.ownership.records import Entry
from shoal.worker.retrieval import Retrieval

# Larger results wait to be asked for: the client may only be passing them on.
_UNASKED_BYTES = 16 * KIB


class _Upload:
    def __init__(self, order: say.BeginUpload) -> None:
        self.order = order
        self.key = ids.store_key(order.id, 0)
        self.place: Block | Exception | None = None


class RelayedObjects:
    def __init__(self, core: Core, line: Line, replies: Replies, protocol: int) -> None:
        self.held: dict[ObjectId, Any] = {}
        self._core = core
        self._lock = core.poller.lock
        self._references = core.owner.references
        self._unread = core.owner.unread
        self._hears_of_reads = protocol >= say.RAISED_SINCE_PROTOCOL
        self._line = line
        self._replies = replies
        self._upload: _Upload | None = None
        self._downloads: dict[int, Retrieval | None] = {}

    # References

    @handles(say.Hold)
    def on_hold(self, message: say.Hold) -> None:
        self.held[message.id] = self._core.objects.import_ref(message.id, message.hint)

    @handles(say.Release)
    def on_release(self, message: say.Release) -> None:
        for each in message.ids:
            self.held.pop(each, None)

    @handles(say.Free)
    def on_free(self, message: say.Free) -> None:
        refs = [self.held[each] for each in message.ids]
        self._replies.now(message.request, partial(self._core.objects.free, refs))

    @handles(say.Watch)
    def on_watch(self, message: say.Watch) -> None:
        with self._lock:
            for each in message.ids:
                self.announce(self.held[each]._entry)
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
        self._keep(message.id, value)

    def _keep(self, object_id: ObjectId, value: Value) -> None:
        with self._lock:
            entry = self._core.owner.put(object_id, value)
            self.held[object_id] = ObjectRef(entry, self._core.objects)

    @handles(say.BeginUpload)
    def on_begin_upload(self, message: say.BeginUpload) -> None:
        upload = self._upload = _Upload(message)
        answers: list[Block | Failure] = []
        with self._lock:
            self._core.objects.sweep()
            self._core.store.create(upload.key, message.size_bytes, answers.append)
        self._core.wait(answers.__len__)
        answer = answers[0]
        failed = isinstance(answer, Failure)
        upload.place = store_error(answer.miss.name, answer.detail) if failed else answer  # type: ignore[union-attr,assignment]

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
        upload, self._upload, core = self._upload, None, self._core
        assert upload is not None
        order = upload.order
        with self._lock:
            if complete and isinstance(upload.place, Block):
                core.store.seal(upload.place)
                nodes = [core.owner.node_id]
                self._keep(order.id, Stored(upload.key, order.size_bytes, nodes, order.nested))
                return
            core.store.abort(upload.key)
        if isinstance(upload.place, Exception):
            raise upload.place

    # Reading

    @handles(say.Raised)
    def on_raised(self, message: say.Raised) -> None:
        with self._lock:
            self._unread.on_read([self.held[each]._entry for each in message.ids])

    @handles(say.Download)
    def on_download(self, message: say.Download) -> None:
        core, request = self._core, message.request
        entry, on_done = self.held[message.id]._entry, partial(self._on_retrieved, request)
        with self._lock:
            self._downloads[request] = None
            retrieval = Retrieval(core.owner, core.store, [entry], on_done)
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
