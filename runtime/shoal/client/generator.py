"""A generator task's results, in a client."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from shoal.client import messages as say
from shoal.client.conversation import Conversation
from shoal.client.objects import ClientObjects
from shoal.client.reference_table import Entry, ReferenceTable
from shoal.model import ids
from shoal.worker.generator import ObjectRefGenerator
from shoal.worker.object_ref import ObjectRef

T = TypeVar("T")


class _Stream:
    """Has what `ObjectRefGenerator` reads of an owner's stream."""

    def __init__(self, completion: Entry) -> None:
        self.completion = completion
        self.items: deque[Entry] = deque()  # each with a count that the taker inherits
        self.received = 0
        self.watchers: list[Callable[[], object]] = []

    @property
    def task(self) -> object:
        return self if self.completion.value is None else None

    def is_ready(self) -> bool:
        return bool(self.items) or self.task is None

    def notify(self) -> None:
        while self.watchers:
            self.watchers.pop()()


class Generators:
    def __init__(
        self, conversation: Conversation, references: ReferenceTable, objects: ClientObjects
    ) -> None:
        self.conversation = conversation
        self.objects = objects
        self._references = references
        self._streams: dict[ids.ObjectId, _Stream] = {}
        conversation.handlers[say.Yielded] = self._on_yielded

    def start(self, completion: Entry) -> ObjectRefGenerator[Any]:
        stream = self._streams[completion.id] = _Stream(completion)
        completion.watchers = [stream.notify]
        return _ClientGenerator(stream, self)

    def abandon(self, stream: _Stream) -> None:
        """Takes no lock."""
        self._references.later(partial(self._abandon, stream))

    def _abandon(self, stream: _Stream) -> None:
        del self._streams[stream.completion.id]
        if stream.notify in (watchers := stream.completion.watchers or []):
            watchers.remove(stream.notify)  # a cycle that the collector cannot see
        self.conversation.link.send(say.Abandon(stream.completion.id))
        while stream.items:
            self._references.drop(stream.items.pop())

    def _on_yielded(self, message: say.Yielded) -> None:
        if (stream := self._streams.get(message.task_id)) is not None:
            for index in range(stream.received + 1, message.count + 1):
                stream.items.append(self._references.add(ids.result_id(message.task_id, index)))
            stream.received = message.count
            stream.notify()


class _ClientGenerator(ObjectRefGenerator[T]):
    def __init__(self, stream: Any, generators: Generators) -> None:
        self._stream = stream
        self._generators = generators
        self._conversation = generators.conversation
        self._lock = generators.conversation.lock
        self._objects = generators.objects
        self._completed = ObjectRef(stream.completion, generators.objects)
        self._error_given = False

    def __del__(self) -> None:
        self._generators.abandon(self._stream)  # type: ignore[arg-type]

    @property
    def _entry(self) -> Any:
        return self._stream.items[0] if self._stream.items else self._stream.completion

    def _pop(self) -> ObjectRef[T]:
        self._conversation.tell(say.Take(self._stream.items[0].id))
        return ObjectRef(self._stream.items.popleft(), self._objects)

    def _block(self, timeout_s: float | None) -> bool:
        return self._conversation.wait(self._stream.is_ready, timeout_s)

    def _watch(self, wake: Callable[[], object]) -> Callable[[], object]:
        self._conversation.check_running()
        self._stream.watchers.append(wake)
        self._conversation.awaited.add(wake)
        return partial(self._conversation.awaited.discard, wake)
