"""Keeps owners told of the copies on this node, and frees the objects of owners that die."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from shoal.model.ids import NodeId, ProcessId, owner_of_key, transfer_port_of
from shoal.wire.host import Link
from shoal.wire.messages.processes import Notice
from shoal.wire.messages.references import Dropped, Free, Located, Promote, Recount
from shoal.wire.peers import Peers
from shoal.wire.routing import handles

if TYPE_CHECKING:
    from shoal.store.events import StoreEvents
    from shoal.store.service import StoreService


class Directory:
    def __init__(self, peers: Peers, make_store: Callable[[StoreEvents], StoreService]) -> None:
        self._peers = peers
        self._owners: dict[ProcessId, dict[bytes, None]] = {}  # and their keys here
        self.store = make_store(self)

    def link_to(self, owner: ProcessId) -> Link:
        """The link is kept, since its end is how the owner's death is learnt."""
        self._owners.setdefault(owner, {})
        return self._peers.owner_link(owner)

    def added(self, key: bytes, primary: bool, creator: bytes) -> None:
        link = self.link_to(owner_of_key(key))
        self._owners[link.peer][key] = None
        if creator != link.peer:
            link.send(Located(key))

    def dropped(self, key: bytes) -> None:
        self._forget(key)
        self.link_to(owner_of_key(key)).send(Dropped(key))

    def _forget(self, key: bytes) -> None:
        self._owners.get(owner_of_key(key), {}).pop(key, None)

    def transfer_port(self, node_id: NodeId) -> int | None:
        if node_id in self._peers.dead_nodes:
            return None
        self._peers.roaming.depend_on(node_id)
        return transfer_port_of(node_id)

    def warn(self, key: bytes, text: str) -> None:
        owner = owner_of_key(key)
        self.link_to(owner).send(Notice(owner, text))

    @handles(Free)
    def on_free(self, _link: Link, message: Free) -> None:
        self.store.free(message.keys)
        for key in message.keys:
            self._forget(key)

    @handles(Promote)
    def on_promote(self, _link: Link, message: Promote) -> None:
        if not self.store.promote(message.key):
            self.dropped(message.key)

    @handles(Recount)
    def on_recount(self, link: Link, message: Recount) -> None:
        self._locate_all(message.owner, link)

    def _locate_all(self, owner: ProcessId, link: Link) -> None:
        """An owner frees what it is told of and does not want."""
        for key in self._owners.get(owner, ()):
            link.send(Located(key))

    def on_closed(self, link: Link, has_died: bool) -> None:
        """For the link to an owner, once `peers` has forgotten it."""
        owner = link.peer
        if owner not in self._owners:
            return
        if link.established and not has_died:
            # A reset is no proof of death, nor a process's end by plan. A refusal is.
            self._locate_all(owner, self._peers.owner_link(owner))
        else:
            del self._owners[owner]
            self.store.free_owner(owner)
