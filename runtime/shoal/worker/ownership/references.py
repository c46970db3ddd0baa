"""Distributed reference counting.

The process that creates an object owns it, and frees it when its count reaches zero. Any other
process with a reference is a borrower: it counts its own uses, and is one count at the owner.

The rule that makes this safe: *a sender holds a reference until the owner knows of the receiver.*

    how the reference travels    what holds it meanwhile         until
    in a task's arguments        the caller's task               the reply, or `ArgsDone`
    in a task's result           the worker                      `ResultsDone`
    in another object's value    that object's owner             that object is freed
    in a pickle of the user's    the process that pickled it     its job or its actor ends

A receiver sends `Borrow` at once. Every message by which it lets a sender go (`Release`,
`ArgsDone`, `ResultsDone`) waits in `after_borrows` until all its earlier `Borrow`s have been
answered. A broken link stands for the peer's death: an owner forgets that borrower, and a
borrower's references fail with OwnerDiedError. A process that ends by plan breaks none: its links
pass to its heir with all the rest (`worker/succession/`).
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

from shoal.model.errors import OwnerDiedError, ReferenceCountingAssertionError, as_value
from shoal.model.ids import ObjectId, ProcessId, node_of, owner_of
from shoal.model.values import Failed, Stored, Value
from shoal.wire.host import Host, Link
from shoal.wire.messages.references import Await, Borrow, Borrowed, Release, Resolved
from shoal.wire.peers import Peers
from shoal.wire.routing import handles
from shoal.worker.ownership.records import BORROWED, CARRIED, OWNED, Entry


class Lifecycle(Protocol):
    """What happens to an owned object, beyond its count."""

    def on_unreferenced(self, entry: Entry) -> None: ...

    def on_revived(self, entry: Entry) -> None:
        """An entry that only lineage kept is referenced again."""

    def on_missed(self, entry: Entry, missed: Stored) -> None: ...


class References:
    def __init__(self, own_id: ProcessId, host: Host, peers: Peers, lifecycle: Lifecycle) -> None:
        self.entries: dict[ObjectId, Entry] = {}
        self.lent: dict[Link, dict[ObjectId, int]] = {}
        # Waiting threads look at their references again only when these have changed.
        self.resolutions = 0
        self.failures = 0
        self._own_id = own_id
        self._host = host
        self._peers = peers
        self._lifecycle = lifecycle
        self.borrowed: dict[Link, dict[ObjectId, Entry]] = {}
        self._awaited: set[ObjectId] = set()
        self._unreferenced: deque[Entry] = deque()
        self._scope_watchers: dict[ObjectId, list[Callable[[], object]]] = {}
        self._releases: dict[Link, list[ObjectId]] = {}
        self._borrow_count = 0
        self.unanswered_borrows: dict[int, None] = {}
        self._unanswered_by_link: dict[Link, deque[int]] = {}
        self._after: deque[tuple[int, Callable[[], object]]] = deque()

    # Counting

    def acquire(self, ids: Iterable[ObjectId], for_others: bool = False) -> list[Entry]:
        """Add a count to each, borrowing those that are new here.

        Ids that others will read bring no value along, so `for_others` borrows carried ones too.
        """
        acquired = []
        new: dict[Link, list[ObjectId]] = {}
        for object_id in ids:
            if (entry := self.entries.get(object_id)) is not None:
                self.retain(entry)
                borrow = for_others and entry.kind == CARRIED and type(entry.value) is bytes
            elif owner_of(object_id) == self._own_id:
                entry, borrow = self.carry(object_id, _already_freed(object_id)), False
            else:
                entry = self.entries[object_id] = Entry(object_id)
                borrow = True
            if borrow and (owner := owner_of(object_id)) != self._own_id:
                entry.kind, link = BORROWED, self._peers.owner_link(owner)
                self.borrowed.setdefault(link, {})[object_id] = entry
                new.setdefault(link, []).append(object_id)
            acquired.append(entry)
        for link, borrowed in new.items():
            link.send(Borrow(borrowed))
            self._borrow_count += 1
            self.unanswered_borrows[self._borrow_count] = None
            self._unanswered_by_link.setdefault(link, deque()).append(self._borrow_count)
        return acquired

    def carry(self, object_id: ObjectId, value: Value) -> Entry:
        entry = self.entries[object_id] = Entry(object_id, None, value, CARRIED)
        return entry

    def add_lent(self, link: Link, entry: Entry) -> None:
        """A new entry, whose one count is the peer's."""
        self.entries[entry.id] = entry
        self.lent.setdefault(link, {})[entry.id] = 1

    def add_borrowed(self, link: Link, object_id: ObjectId, value: Value) -> Entry:
        """The other end of `add_lent`, which needs no `Borrow`."""
        entry = self.entries[object_id] = Entry(object_id, None, value, BORROWED)
        self.borrowed.setdefault(link, {})[object_id] = entry
        return entry

    def retain(self, entry: Entry) -> None:
        entry.count += 1
        if entry.count == 1 and entry.kind == OWNED:
            self._lifecycle.on_revived(entry)

    def release(self, entries: Iterable[Entry]) -> None:
        # A queue and not recursion: values can nest to any depth.
        queue, table = self._unreferenced, self.entries
        outermost = not queue
        for entry in entries:
            entry.count -= 1
            if entry.count:
                continue
            if (
                type(entry.value) is bytes
                and entry.kind == OWNED
                and entry.task is None
                and entry.contained is None
                and not entry.lineage_count
            ):
                del table[entry.id]
            else:
                queue.append(entry)
        while outermost and queue:
            self._drop(queue[0])
            queue.popleft()

    def watch_scope(self, entry: Entry, watcher: Callable[[], object]) -> None:
        """Call back, once, when the entry's last count has gone."""
        self._scope_watchers.setdefault(entry.id, []).append(watcher)
        entry.contained = entry.contained or []  # so that `release` takes no short cut

    def _drop(self, entry: Entry) -> None:
        if entry.count or self.entries.get(entry.id) is not entry:
            return
        contained, entry.contained = entry.contained, None
        for watcher in self._scope_watchers.pop(entry.id, ()):
            watcher()
        if entry.kind == OWNED:
            self._lifecycle.on_unreferenced(entry)
        else:
            del self.entries[entry.id]
            if entry.kind == BORROWED:
                self._give_back(entry)
        if contained:
            self.release(contained)

    def _give_back(self, entry: Entry) -> None:
        link = self._peers.to_owners[owner_of(entry.id)]
        del self.borrowed[link][entry.id]
        self._awaited.discard(entry.id)
        if not self._releases:
            self._host.call_soon(self._send_releases)
        self._releases.setdefault(link, []).append(entry.id)

    def _send_releases(self) -> None:
        releases, self._releases = self._releases, {}
        for link, ids in releases.items():
            self.after_borrows(partial(link.send, Release(ids)))

    def after_borrows(self, callback: Callable[[], object]) -> None:
        if self.unanswered_borrows:
            self._after.append((self._borrow_count, callback))
        else:
            callback()

    def _note_answered(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            del self.unanswered_borrows[number]
        oldest = next(iter(self.unanswered_borrows), self._borrow_count + 1)
        while self._after and self._after[0][0] < oldest:
            self._after.popleft()[1]()

    # Values

    def resolve(self, entry: Entry, value: Value) -> None:
        entry.value = value
        self.resolutions += 1
        if type(value) is Failed:
            self.failures += 1
        if (watchers := entry.watchers) is not None:
            entry.watchers = None
            for watcher in watchers:
                self._host.call_soon(watcher)

    def watch(self, entry: Entry, watcher: Callable[[], object]) -> None:
        """Call back, once, after an entry without a value has got one. It may be lost again."""
        if entry.watchers is None:
            entry.watchers = [watcher]
        else:
            entry.watchers.append(watcher)
        self.want(entry)

    def want(self, entry: Entry, missed: Stored | None = None) -> None:
        """Make sure that a value is on its way."""
        if entry.kind == BORROWED and entry.value is None and entry.id not in self._awaited:
            self._awaited.add(entry.id)
            self._peers.owner_link(owner_of(entry.id)).send(Await(entry.id, missed))

    def report_missed(self, entry: Entry, missed: Stored) -> None:
        """None of the nodes in `missed` had the value."""
        if entry.kind == OWNED:
            self._lifecycle.on_missed(entry, missed)
        elif entry.value == missed:
            entry.value = None
            self.want(entry, missed)

    # As an owner

    @handles(Borrow)
    def on_borrow(self, link: Link, message: Borrow) -> None:
        for object_id in message.ids:
            # One that only lineage keeps is not rebuilt for a process whose sender has let go.
            if (entry := self.entries.get(object_id)) is not None and entry.count:
                entry.count += 1
                lent = self.lent.setdefault(link, {})
                # A new `Borrow` can overtake an older `Release`, so these are counted too.
                lent[object_id] = lent.get(object_id, 0) + 1
        link.send(Borrowed())

    @handles(Release)
    def on_release(self, link: Link, message: Release) -> None:
        lent, released = self.lent.get(link, {}), []
        for object_id in message.ids:
            if count := lent.pop(object_id, 0):
                released.append(self.entries[object_id])
                if count > 1:
                    lent[object_id] = count - 1
        if not lent:
            self.lent.pop(link, None)
        self.release(released)

    @handles(Await)
    def on_await(self, link: Link, message: Await) -> None:
        if (entry := self.entries.get(message.id)) is None or not entry.count:
            link.send(Resolved(message.id, _already_freed(message.id)))
            return
        if message.missed is not None:
            self.report_missed(entry, message.missed)
        self._answer(link, entry)

    def _answer(self, link: Link, entry: Entry) -> None:
        if entry.value is not None:
            link.send(Resolved(entry.id, entry.value))
        elif not link.closed:
            self.watch(entry, partial(self._answer, link, entry))

    # As a borrower

    @handles(Borrowed)
    def on_borrowed(self, link: Link, _message: Borrowed) -> None:
        self._note_answered([self._unanswered_by_link[link].popleft()])

    @handles(Resolved)
    def on_resolved(self, _link: Link, message: Resolved) -> None:
        if message.id in self._awaited:
            self._awaited.discard(message.id)
            self.resolve(self.entries[message.id], message.value)

    def on_closed(self, link: Link, reason: str) -> None:
        for entry in self.borrowed.pop(link, {}).values():
            entry.kind = CARRIED
            self._awaited.discard(entry.id)
            if entry.value is None or type(entry.value) is Stored:
                self.resolve(entry, _owner_died(entry.id, reason))
        self._note_answered(self._unanswered_by_link.pop(link, ()))
        lent = self.lent.pop(link, {})
        self.release([self.entries[each] for each, count in lent.items() for _ in range(count)])


def _already_freed(object_id: ObjectId) -> Failed:
    text = (
        f"Object {object_id.hex()} was freed before this process could borrow it. Either this "
        "reference was made from its id, which keeps nothing alive, or the process that passed "
        "it on died at that moment."
    )
    return as_value(ReferenceCountingAssertionError(text, object_id.hex()))


def _owner_died(object_id: ObjectId, reason: str) -> Failed:
    owner = owner_of(object_id)
    text = (
        f"Object {object_id.hex()} is lost because its owner, the process that created it, is gone "
        f"(process {owner.hex()} on node {node_of(owner).hex()}: {reason}). Create objects that "
        "must outlive a worker's crash in the driver or in a long-lived actor."
    )
    return as_value(OwnerDiedError(text, object_id.hex()))
