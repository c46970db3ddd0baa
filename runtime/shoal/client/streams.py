"""Generators' items in a client."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from shoal.client import messages as say
from shoal.client.conversation import Conversation
from shoal.client.objects import ClientObjects
from shoal.client.reference_table import Entry, ReferenceTable
from shoal.model import ids
from shoal.worker.item_stream import ItemStream
from shoal.worker.object_ref import ObjectRef, new_ref

_Stream = ItemStream[Entry, ids.ObjectId]


class ClientStreams:
    """The `Streams` of a client. Its session keeps each item until it hears that it is taken."""

    def __init__(
        self, conversation: Conversation, references: ReferenceTable, objects: ClientObjects
    ) -> None:
        self.lock = conversation.lock
        self._conversation = conversation
        self._objects = objects
        self._references = references
        self._streams: dict[ids.ObjectId, _Stream] = {}
        conversation.handlers[say.Yielded] = self._on_yielded

    def start(self, completion: Entry) -> _Stream:
        stream = self._streams[completion.id] = ItemStream(completion, completion.id)
        completion.watchers = [stream.end]
        return stream

    def take(self, stream: _Stream) -> ObjectRef[Any]:
        self._conversation.tell(say.Take(stream.items[0].id))
        return new_ref(stream.items.popleft(), self._objects)

    def peek(self, stream: _Stream, position: int) -> ObjectRef[Any]:
        raise NotImplementedError("A client has no reference to an item until it takes that.")

    def wait(self, stream: _Stream, timeout_s: float | None) -> bool:
        return self._conversation.wait(stream.is_ready, timeout_s)

    def watch(self, stream: _Stream, wake: Callable[[], object]) -> Callable[[], object]:
        with self.lock:
            self._conversation.check_running()
            stream.watchers.append(wake)
            self._conversation.awaited.add(wake)
        self._conversation.link.attend()
        return partial(self._conversation.awaited.discard, wake)

    def abandon(self, stream: _Stream) -> None:
        self._references.later(partial(self._abandon, stream))

    def _abandon(self, stream: _Stream) -> None:
        del self._streams[stream.completion.id]
        if stream.end in (watchers := stream.completion.watchers or []):
            watchers.remove(stream.end)  # a cycle that the collector cannot see
        self._conversation.link.send(say.Abandon(stream.completion.id))
        while stream.items:
            self._references.drop(stream.items.pop())

    def _on_yielded(self, message: say.Yielded) -> None:
        if (stream := self._streams.get(message.task_id)) is not None:
            for index in range(stream.received + 1, message.count + 1):
                stream.items.append(self._references.add(ids.result_id(message.task_id, index)))
            stream.received = message.count
            stream.notify()
