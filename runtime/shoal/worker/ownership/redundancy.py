"""Keeping what cannot be rebuilt on more than one node.

The owner sees to it, since it alone hears of every loss. An object's *holders* are the nodes that
keep it as a primary, which no store evicts: the first of its nodes, and those that have taken it.
Whenever it has too few, the owner asks its agent which nodes there are, and offers it to them. One
that none can take is offered again after a pause. A draining holder is replaced once it has left.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from msgspec import Struct

from shoal.model.ids import NodeId, ObjectId, owner_of, result_id
from shoal.model.settings import Settings
from shoal.model.values import Stored
from shoal.store.shipping import Order, Shipping
from shoal.wire.host import Host, Link
from shoal.wire.messages.copies import (
    CopiesKept,
    KeepCopies,
    ListTakers,
    Taken,
    Takers,
)
from shoal.wire.peers import Peers
from shoal.wire.routing import handles
from shoal.worker.ownership.copies import Copies
from shoal.worker.ownership.lineage import Lineage
from shoal.worker.ownership.records import OWNED, Task
from shoal.worker.ownership.references import References

_PAUSE_S = 1.0
_PAUSES_PER_RETRY = 10  # while the nodes stay the same

# Gets the number of holders: too few if no more can be had now, and 0 if the object is lost.
OnKept = Callable[[int], object]


class _Wish(Struct, gc=False):
    copies: int
    takers: list[NodeId]
    waiting: list[OnKept]


class Redundancy:
    def __init__(
        self,
        host: Host,
        settings: Settings,
        peers: Peers,
        references: References,
        copies: Copies,
        lineage: Lineage,
        agent: Callable[[], Link],
    ) -> None:
        self.wishes: dict[bytes, _Wish] = {}  # by store key
        self.unanswered: dict[Link, dict[ObjectId, OnKept]] = {}
        self.irreplaceable_copies = settings.irreplaceable_object_copies
        self._host = host
        self._peers = peers
        self._entries = references.entries
        self._copies = copies
        self._lineage = lineage
        self._agent = agent
        self._shipping = Shipping(peers)
        self._takers = Takers([], [])
        self._asked: Link | None = None
        self._changed: dict[bytes, None] = {}
        self._short: dict[bytes, None] = {}
        self._stuck: dict[bytes, None] = {}
        self._pausing = False
        self._pauses = 0
        copies.on_changed = self._on_changed
        if self.irreplaceable_copies > 1:
            lineage.on_unrecoverable = self._on_unrecoverable

    def keep(self, object_id: ObjectId, copies: int, done: OnKept) -> None:
        """For an object that this process has put, and still holds."""
        if self._entries[object_id].kind == OWNED:
            self._keep_own(object_id, copies, done)
        else:
            link = self._peers.owner_link(owner_of(object_id))
            self.unanswered.setdefault(link, {})[object_id] = done
            link.send(KeepCopies(object_id, copies))

    # What is wanted

    def _keep_own(self, object_id: ObjectId, copies: int, done: OnKept) -> None:
        entry = self._entries.get(object_id)
        if entry is None or type(value := entry.value) is not Stored:
            self._host.call_soon(partial(done, 0))
            return
        wish = self.wishes.setdefault(value.key, _Wish(0, [], []))
        wish.copies = max(wish.copies, copies)
        wish.waiting.append(done)
        self._on_changed(value.key)

    def _on_unrecoverable(self, task: Task) -> None:
        count = task.stream.received + 1 if task.stream else task.callee.spec.num_returns
        for index in range(count):
            entry = self._entries.get(result_id(task.id, index))
            if entry is not None and type(entry.value) is Stored:
                self._on_changed(entry.value.key)

    def _on_changed(self, key: bytes) -> None:
        if (wish := self.wishes.get(key)) is not None:
            nodes = self._value(key).nodes if key in self._copies.stored else []
            wish.takers = [each for each in wish.takers if each in nodes]
        elif self.irreplaceable_copies == 1:
            return
        if not self._changed:
            self._host.call_soon(self._review)  # by when a task that made it has ended
        self._changed[key] = None

    def _review(self) -> None:
        changed, self._changed = self._changed, {}
        for key in changed:
            entry = self._copies.stored.get(key)
            if key not in self.wishes and entry and not self._lineage.can_repeat(entry.task):
                self.wishes[key] = _Wish(self.irreplaceable_copies, [], [])
            self._judge(key)
        if self._short:
            self._ask_for_takers()

    def _judge(self, key: bytes) -> None:
        self._stuck.pop(key, None)
        wish, count = self.wishes.get(key), len(self._holders(key))
        if wish is not None and 0 < count < wish.copies:
            self._short[key] = None
            return
        self._short.pop(key, None)
        self._shipping.forget(key)
        if wish is not None:
            _answer(wish, count)
            if not count:
                del self.wishes[key]

    def _value(self, key: bytes) -> Stored:
        value = self._copies.stored[key].value
        assert isinstance(value, Stored)
        return value

    def _holders(self, key: bytes) -> set[NodeId]:
        if key not in self._copies.stored or key not in self.wishes:
            return set()
        return {self._value(key).nodes[0], *self.wishes[key].takers}

    # Bringing it about

    def _ask_for_takers(self) -> None:
        if self._asked is None:
            self._asked = self._agent()
            self._asked.send(ListTakers())

    @handles(Takers)
    def on_takers(self, _link: Link, takers: Takers) -> None:
        before, self._takers, self._asked = self._takers, takers, None
        if not {*before.workers, *before.heads}.issuperset(takers.workers + takers.heads):
            self._retry_stuck()
        self._ship()

    def _orders(self) -> Iterator[Order]:
        for key in self._short:
            if key not in self._changed:
                yield self._value(key), self._holders(key)

    def _ship(self) -> None:
        if self._asked is not None:
            return  # a node may have joined since the last answer
        for key in self._shipping.send(self._orders(), self._takers):
            del self._short[key]
            self._stuck[key] = None
            _answer(self.wishes[key], len(self._holders(key)))
        self._pause()

    def _pause(self) -> None:
        if (self._stuck or self._short) and not self._pausing:
            self._pausing = True
            self._host.call_later(_PAUSE_S, self._after_pause)

    def _after_pause(self) -> None:
        self._pausing = False
        self._pauses += 1
        if not self._pauses % _PAUSES_PER_RETRY:
            self._retry_stuck()
        if self._stuck or self._short:
            self._ask_for_takers()

    def _retry_stuck(self) -> None:
        self._short.update(self._stuck)
        self._stuck.clear()

    @handles(Taken)
    def on_taken(self, link: Link, message: Taken) -> None:
        self._shipping.on_taken(link, message)
        for key in message.keys:
            self._copies.add(key, link.peer)
            if key in self.wishes and key in self._copies.stored:
                self.wishes[key].takers.append(link.peer)
        self._on_offers_ended(message.keys + message.refused)

    def _on_offers_ended(self, keys: list[bytes]) -> None:
        for key in keys:
            self._judge(key)
        self._ship()

    def on_closed(self, link: Link) -> None:
        """Call once `peers` has forgotten it."""
        if link is self._asked:
            self._asked = None
            self._pause()
        if keys := self._shipping.on_closed(link):
            # Later, when the news of a node's death has reached every object.
            self._host.call_soon(partial(self._on_offers_ended, keys))
        for done in self.unanswered.pop(link, {}).values():
            done(0)

    # Between a putter and another owner

    @handles(KeepCopies)
    def on_keep_copies(self, link: Link, message: KeepCopies) -> None:
        self._keep_own(message.id, message.copies, partial(_tell, link, message.id))

    @handles(CopiesKept)
    def on_copies_kept(self, link: Link, message: CopiesKept) -> None:
        self.unanswered[link].pop(message.id)(message.copies)


def _answer(wish: _Wish, count: int) -> None:
    while wish.waiting:
        wish.waiting.pop()(count)


def _tell(link: Link, object_id: ObjectId, count: int) -> None:
    link.send(CopiesKept(object_id, count))
