"""What the session holds for this client, and how many uses each thing has here."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from shoal.client.conversation import Conversation
from shoal.client.messages import Contents, Ready, Release
from shoal.model import ids
from shoal.model.ids import ObjectId
from shoal.model.values import Failed, Inline


class InCluster:
    """The value is ready, and must be downloaded."""


IN_CLUSTER = InCluster()
# Plain bytes hold no reference, so they can travel inside a pickled one.
Known = bytes | Inline | Failed | InCluster


class Entry(Struct, gc=False, eq=False):
    id: ObjectId
    value: Known | None = None
    unwatched: bool = False  # the session will not say when it is ready, unless asked
    count: int = 1
    watchers: list[Callable[[], object]] | None = None
    ref: Any = None  # a weak reference to the one ObjectRef, once that has been serialized


def known(contents: Contents | None) -> Known:
    if contents is None:
        return IN_CLUSTER
    if contents.failed:
        return Failed(contents.data, [], contents.from_task, contents.dependent)
    return Inline(contents.data, []) if contents.has_references else contents.data


class ReferenceTable:
    def __init__(self, conversation: Conversation, process_id: ids.ProcessId) -> None:
        self.entries: dict[ObjectId, Entry] = {}
        self.failures = 0  # a waiting thread looks for errors only when this has changed
        self.next_number = itertools.count(1).__next__
        self.process_id = process_id
        self.pack_id = ids.object_id_format(process_id).pack
        self._conversation = conversation
        self._link = conversation.link
        self._dropped: deque[Entry] = deque()
        self._chores: deque[Callable[[], object]] = deque()
        conversation.handlers[Ready] = self._on_ready
        conversation.link.before_sending = self._sweep_if_due

    def new_id(self, index: int = 0) -> ObjectId:
        return self.pack_id(self.next_number(), index, self.process_id)

    def add(self, some_id: ObjectId, value: Known | None = None, unwatched: bool = False) -> Entry:
        entry = self.entries[some_id] = Entry(some_id, value, unwatched)
        return entry

    def drop(self, entry: Entry) -> None:
        """Finalizers run anywhere, so they only leave word here."""
        if self._conversation.ended is None:
            self._dropped.append(entry)
            self._link.wake_soon()

    def later(self, chore: Callable[[], object]) -> None:
        """For a finalizer with more to do: `chore` is called with the lock."""
        if self._conversation.ended is None:
            self._chores.append(chore)
            self._link.wake()

    def _sweep_if_due(self) -> None:
        if self._dropped or self._chores:
            self.sweep()

    def sweep(self) -> None:
        """What was dropped is released ahead of the next message, so its actors' names are free."""
        with self._conversation.lock:
            while self._chores:
                self._chores.popleft()()
            released = []
            for _ in range(len(self._dropped)):
                entry = self._dropped.popleft()
                entry.count -= 1
                if not entry.count:
                    self.entries.pop(entry.id, None)
                    released.append(entry.id)
            if released:
                self._link.send(Release(released))

    def _on_ready(self, message: Ready) -> None:
        if (entry := self.entries.get(message.id)) is not None:
            value = entry.value = known(message.contents)
            if type(value) is Failed:
                self.failures += 1
            watchers, entry.watchers = entry.watchers, None
            for watcher in watchers or ():
                watcher()


class Hold:
    """Keeps something that is not an object, such as code, in the session."""

    def __init__(self, references: ReferenceTable) -> None:
        self._references = references
        self._entry = references.add(references.new_id())
        self.id = self._entry.id

    def __del__(self) -> None:
        if hasattr(self, "_entry"):
            self._references.drop(self._entry)
