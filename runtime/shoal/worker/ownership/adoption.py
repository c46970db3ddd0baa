"""Objects that one process puts and another owns.

The putter asks first. The adopter makes an entry for a value in the putter's store, counts the
putter as its borrower, and answers once the references inside the value are safe with it. Only then
does the putter write the value, under the adopter's key, so nothing is ever copied or renamed. No
one else knows the id until it is written, and if the putter dies first its count goes with it.

A putter is expected to end as soon as it has passed the reference on, perhaps before the receiver's
`Borrow` has arrived. So its counts outlast it for a moment.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial

from shoal.model.ids import (
    ObjectId,
    ProcessId,
    node_of,
    object_id_format,
    object_of_key,
    store_key,
)
from shoal.model.values import Stored
from shoal.wire.host import Host, Link
from shoal.wire.messages.references import Adopt, Adopted
from shoal.wire.peers import Peers
from shoal.wire.routing import handles
from shoal.worker.ownership.copies import Copies
from shoal.worker.ownership.records import Entry
from shoal.worker.ownership.references import References

_LATE_BORROW_S = 5.0
_FIRST_NUMBER = 2**61  # apart from the ids that a session's client chooses for itself

# Gets an entry with one count, or why the adopter could not be reached.
OnAdopted = Callable[[Entry | str], object]


class Adoption:
    def __init__(
        self, own_id: ProcessId, host: Host, peers: Peers, references: References, copies: Copies
    ) -> None:
        self.unanswered: dict[Link, deque[OnAdopted]] = {}
        self.is_closed = False  # it may already have been decided that there is no estate
        self._putters: set[Link] = set()
        self._host = host
        self._peers = peers
        self._references = references
        self._copies = copies
        self._own_id = own_id
        self._last_number = _FIRST_NUMBER

    def ask(
        self, adopter: ProcessId, size_bytes: int, refs: list[ObjectId], done: OnAdopted
    ) -> None:
        """The caller must hold `refs` until `done`."""
        link = self._peers.owner_link(adopter)
        self.unanswered.setdefault(link, deque()).append(done)
        link.send(Adopt(size_bytes, refs))

    @handles(Adopt)
    def on_adopt(self, link: Link, message: Adopt) -> None:
        references, own_id = self._references, self._own_id
        if self.is_closed:
            references.after_borrows(partial(link.send, Adopted(None)))
            return
        self._last_number += 1
        object_id = object_id_format(own_id).pack(self._last_number, 0, own_id)
        key = store_key(object_id, 0)
        value = Stored(key, message.size_bytes, [node_of(link.peer)], message.refs)
        entry = Entry(object_id, None, value)
        entry.contained = references.acquire(message.refs, for_others=True)
        references.add_lent(link, entry)
        self._putters.add(link)
        self._copies.track(entry, value, is_written=False)
        references.after_borrows(partial(link.send, Adopted(value)))

    @handles(Adopted)
    def on_adopted(self, link: Link, message: Adopted) -> None:
        done = self.unanswered[link].popleft()
        if (value := message.value) is None:
            done("its process is ending")
        else:
            done(self._references.add_borrowed(link, object_of_key(value.key), value))

    def on_closed(self, link: Link, reason: str) -> None:
        """Call before `References.on_closed`."""
        if link in self._putters:
            self._putters.remove(link)
            if held := self._references.acquire(self._references.lent.get(link, ())):
                self._host.call_later(_LATE_BORROW_S, partial(self._references.release, held))
        for done in self.unanswered.pop(link, ()):
            done(reason)
