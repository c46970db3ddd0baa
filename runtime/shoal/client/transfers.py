"""Large values, in chunks."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from shoal.client import messages as say
from shoal.client.conversation import Conversation, read_reply
from shoal.client.reference_table import Known, known
from shoal.client.sequencing import chunks
from shoal.model.errors import RaySystemError, as_value
from shoal.worker.object_ref import ObjectRef
from shoal.worker.serialization import Serialized


class Download:
    def __init__(self, request: int, on_done: Callable[[], object] | None) -> None:
        self.request = request
        self.on_done = on_done
        self.found = False
        self.result: Known | memoryview | None = None
        self.buffer = memoryview(b"")
        self.missing_bytes = 0


class Transfers:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._downloads: dict[int, Download] = {}
        conversation.handlers[say.Found] = self._on_found
        conversation.handlers[say.Chunk] = self._on_chunk
        conversation.room_for = self._room_for

    def upload(self, ref: ObjectRef[Any], serialized: Serialized) -> None:
        """Returns once it is stored, so the value is never copied whole."""
        conversation, replies, wanted = self._conversation, list[say.Reply](), True
        conversation.check_running()

        def on_reply(reply: say.Reply, _held: object = ref) -> None:
            """The reference must outlast the upload, even if the caller is interrupted."""
            replies.append(reply)

        request = conversation.expect(on_reply)

        def messages() -> Iterator[say.Message]:
            yield say.BeginUpload(ref.binary(), serialized.size_bytes, serialized.ref_ids())
            for chunk in chunks(request, serialized.parts):
                if not wanted:
                    break
                yield chunk
            yield say.EndUpload(request, wanted)

        try:
            conversation.link.send_bulk(messages())
            conversation.wait(replies.__len__)
        finally:
            wanted = False
        read_reply(replies[0])

    def download(self, object_id: bytes, on_done: Callable[[], object] | None = None) -> Download:
        request = self._conversation.new_request()
        download = self._downloads[request] = Download(request, on_done)
        self._conversation.link.send(say.Download(request, object_id))
        return download

    def stop(self, download: Download) -> None:
        if self._downloads.pop(download.request, None) is not None:
            self._conversation.link.send(say.StopDownload(download.request))

    def _on_found(self, message: say.Found) -> None:
        if (download := self._downloads.get(message.request)) is None:
            return
        download.found, download.missing_bytes = True, message.size_bytes
        if message.contents is not None:
            self._finish(download, known(message.contents))
            return
        try:
            download.buffer = _new_buffer(message.size_bytes)
        except OSError as error:
            self.stop(download)
            text = f"There is no memory here for a value of {message.size_bytes} bytes: {error}"
            self._finish(download, as_value(RaySystemError(text)))

    def _room_for(self, request: int, offset: int, size_bytes: int) -> memoryview | None:
        download = self._downloads.get(request)
        return None if download is None else download.buffer[offset : offset + size_bytes]

    def _on_chunk(self, chunk: say.Chunk) -> None:
        if (download := self._downloads.get(chunk.request)) is not None:
            if chunk.data.obj is not download.buffer.obj:  # or it has landed there
                download.buffer[chunk.offset : chunk.offset + len(chunk.data)] = chunk.data
            download.missing_bytes -= len(chunk.data)
            if not download.missing_bytes:
                self._finish(download, download.buffer.toreadonly())

    def _finish(self, download: Download, result: Known | memoryview) -> None:
        self._downloads.pop(download.request, None)
        on_done, download.on_done, download.result = download.on_done, None, result
        if on_done is not None:
            on_done()


def _new_buffer(size_bytes: int) -> memoryview:
    """Its pages are aligned, as arrays want, and are not touched until their bytes come."""
    room = mmap.mmap(-1, size_bytes, access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # faults of small pages would take longer than the transfer
            room.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(room)
