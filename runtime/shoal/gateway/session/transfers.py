"""A client's large values, on their way into the store and out of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from threading import RLock
from typing import Any

from msgspec import msgpack

from shoal.client import messages as say
from shoal.client.sequencing import chunks
from shoal.gateway.session.line import Line
from shoal.gateway.session.objects import contents_of
from shoal.gateway.session.replies import Replies
from shoal.model import ids
from shoal.model.errors import RayError, RaySystemError
from shoal.model.ids import ObjectId
from shoal.model.settings import MIB
from shoal.model.values import Stored
from shoal.store.client import Block, StoreClient
from shoal.wire.host import Link
from shoal.wire.messages.sessions import GetUploaded, Uploaded
from shoal.wire.routing import handles
from shoal.worker.objects import Objects
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import Entry
from shoal.worker.reading import entry_of
from shoal.worker.retrieval import Retrieval

_PART_BYTES = 4 * MIB

# Its `BeginUpload`, how much has come, and the error that it has met.
SavedUpload = tuple[bytes, int, Exception | None]
# By request: the object, the key of the value that is being sent, and how much of that has been.
SavedDownloads = dict[int, tuple[Entry, bytes, int]]


@dataclass
class _Upload:
    order: say.BeginUpload
    place: Block | Exception | None = None
    filled_bytes: int = 0

    @property
    def key(self) -> bytes:
        return ids.store_key(self.order.id, 0)


class RelayedUploads:
    def __init__(
        self,
        lock: RLock,
        owner: Owner,
        objects: Objects,
        held: dict[ObjectId, Any],
        replies: Replies,
    ) -> None:
        self.is_owed = False  # its bytes, to the process that the session has moved to
        self._lock = lock
        self._own_id = owner.id
        self._objects = objects
        self._held = held
        self._replies = replies
        self._upload: _Upload | None = None

    @handles(say.BeginUpload)
    def on_begin(self, message: say.BeginUpload) -> None:
        upload = self._upload = _Upload(message)
        try:
            upload.place = self._objects.reserve(upload.key, message.size_bytes)
        except RayError as error:  # the client hears of it when it has sent the rest
            upload.place = error

    @handles(say.Chunk)
    def on_chunk(self, chunk: say.Chunk) -> None:
        if (upload := self._upload) is not None and isinstance(block := upload.place, Block):
            try:
                block.write([(chunk.offset, chunk.data)])
                upload.filled_bytes = max(upload.filled_bytes, chunk.offset + len(chunk.data))
            except OSError as error:
                upload.place = error

    @handles(say.EndUpload)
    def on_end(self, message: say.EndUpload) -> None:
        self._replies.now(message.request, partial(self._end, message.complete))

    def _end(self, complete: bool) -> None:
        upload, self._upload, objects = self._upload, None, self._objects
        assert upload is not None
        order = upload.order
        if complete and isinstance(upload.place, Block):
            with self._lock:  # an owner frees a copy that it hears of too soon
                stored = objects.seal(upload.place, upload.key, order.size_bytes, order.nested)
                if ids.owner_of(order.id) == self._own_id:  # and not an actor that has adopted it
                    self._held[order.id] = objects.put_value(order.id, stored)
            return
        objects.abort(upload.key)
        if isinstance(upload.place, Exception):
            raise upload.place

    # Moving. What has come stays in the old store until it is fetched, since it may be gigabytes.

    def save(self) -> SavedUpload | None:
        if (upload := self._upload) is None:
            return None
        error = upload.place if isinstance(upload.place, Exception) else None
        self.is_owed = error is None
        return msgpack.encode(upload.order), upload.filled_bytes, error

    def on_get_uploaded(self, link: Link, request: GetUploaded) -> None:
        assert self._upload is not None and isinstance(self._upload.place, Block)
        link.send(Uploaded(self._upload.place.read(request.offset, request.size_bytes)))
        self.is_owed = bool(request.size_bytes)

    def restore(self, saved: SavedUpload, fetch: Callable[[GetUploaded], bytes | None]) -> None:
        """Without the lock. `fetch` gives None if the old process has gone."""
        encoded, filled_bytes, error = saved
        order = msgpack.decode(encoded, type=say.BeginUpload)
        if error is not None:
            self._upload = _Upload(order, error)
            return
        self.on_begin(order)
        upload = self._upload
        assert upload is not None
        while isinstance(upload.place, Block) and (offset := upload.filled_bytes) < filled_bytes:
            if data := fetch(GetUploaded(offset, min(_PART_BYTES, filled_bytes - offset))):
                self.on_chunk(say.Chunk(0, offset, memoryview(data)))
            else:
                text = "The node that had the start of this value has gone. Put it again."
                upload.place = RaySystemError(text)
        fetch(GetUploaded(0, 0))


@dataclass
class _Download:
    entry: Entry
    key: bytes = b""
    sent_bytes: int = 0
    retrieval: Retrieval | None = None


class RelayedDownloads:
    def __init__(
        self, lock: RLock, owner: Owner, store: StoreClient, held: dict[ObjectId, Any], line: Line
    ) -> None:
        self._lock = lock
        self._owner = owner
        self._store = store
        self._held = held
        self._line = line
        self._downloads: dict[int, _Download] = {}

    @handles(say.Download)
    def on_download(self, message: say.Download) -> None:
        with self._lock:
            self._begin(message.request, _Download(entry_of(self._held[message.id])))

    def _begin(self, request: int, download: _Download) -> None:
        self._downloads[request] = download
        on_done = partial(self._on_retrieved, request)
        retrieval = Retrieval(self._owner, self._store, [download.entry], on_done)
        download.retrieval = None if retrieval.is_done() else retrieval

    @handles(say.StopDownload)
    def on_stop(self, message: say.StopDownload) -> None:
        with self._lock:
            download = self._downloads.pop(message.request, None)
            if download is not None and download.retrieval is not None:
                download.retrieval.close()

    def _on_retrieved(self, request: int, retrieval: Retrieval) -> None:
        result, download = retrieval.results.pop(), self._downloads[request]
        assert result is not None
        value, view = result
        if not isinstance(value, Stored):
            del self._downloads[request]
            self._line.send(say.Found(request, contents_of(value)))
            return
        assert view is not None
        if value.key != download.key:  # also if it has been rebuilt, and may have other bytes
            download.key, download.sent_bytes = value.key, 0
            self._line.send(say.Found(request, None, len(view)))
        self._line.send_bulk(self._chunks(request, download, view))

    def _chunks(self, request: int, download: _Download, view: memoryview) -> Iterator[say.Chunk]:
        for chunk in chunks(request, [(download.sent_bytes, view[download.sent_bytes :])]):
            if request not in self._downloads:
                return
            download.sent_bytes += len(chunk.data)
            yield chunk
        self._downloads.pop(request, None)

    def save(self) -> SavedDownloads:
        downloads, self._downloads = self._downloads, {}
        for each in downloads.values():
            if each.retrieval is not None:
                each.retrieval.close()
        return {key: (each.entry, each.key, each.sent_bytes) for key, each in downloads.items()}

    def restore(self, saved: SavedDownloads) -> None:
        for request, fields in saved.items():
            self._begin(request, _Download(*fields))
