"""Copying a draining node's primaries to other nodes, and telling their owners.

Time or room may run out, so what cannot be rebuilt goes first, and the smaller before the larger.
Only its owner knows which an object is, and who else has a copy. It is asked, and waited for only
a moment: the objects of a silent owner come after those that are known to be irreplaceable, and
before those that are known not to be.
"""

from __future__ import annotations

from typing import NamedTuple

from shoal.model.ids import NodeId, ObjectId, ProcessId, object_of_key, owner_of_key
from shoal.model.values import Stored
from shoal.node.cluster import Cluster
from shoal.node.directory import Directory
from shoal.node.taking import takers_in
from shoal.store.service import StoreService
from shoal.store.shipping import Shipping
from shoal.wire.host import Host, Link
from shoal.wire.messages.copies import Appraisal, Appraise, Appraised, Taken
from shoal.wire.messages.references import Moved, MoveNoted
from shoal.wire.peers import Peers
from shoal.wire.routing import handles

_APPRAISAL_PATIENCE_S = 0.25
_RETRY_S = 1.0  # for one that every node has refused

# The order in which they go. The first need not travel.
_HELD_ELSEWHERE, _IRREPLACEABLE, _UNKNOWN, _REBUILDABLE = range(4)


class Stranded(NamedTuple):
    id: ObjectId
    size_bytes: int
    can_be_rebuilt: bool | None  # None if its owner has not said


class Evacuation:
    def __init__(
        self, host: Host, cluster: Cluster, peers: Peers, store: StoreService, directory: Directory
    ) -> None:
        self._host = host
        self._cluster = cluster
        self._peers = peers
        self._store = store
        self._directory = directory
        self._shipping = Shipping(peers)
        self._asked_at: dict[bytes, float] = {}
        self._appraisals: dict[bytes, Appraisal] = {}
        self._retry_at: dict[bytes, float] = {}
        self._takers: set[NodeId] = set()
        self._telling: set[bytes] = set()
        self._moved: dict[bytes, NodeId] = {}

    def move_primaries(self) -> bool:
        """Returns whether any are still on their way."""
        dead, primaries = self._peers.dead_nodes, self._store.primaries()
        self._telling &= {value.key for value in primaries}
        self._moved = {key: to for key, to in self._moved.items() if to not in dead}
        if left := [value for value in primaries if value.key not in self._moved]:
            self._ask_owners(left)
            self._ship(left)
        return bool(left or self._telling)

    def stranded(self) -> list[Stranded]:
        """What would be lost if the node left now."""
        return [
            Stranded(object_of_key(value.key), value.size_bytes, self._can_be_rebuilt(value.key))
            for value in self._store.primaries()
            if value.key not in self._moved and self._rank(value.key) != _HELD_ELSEWHERE
        ]

    def _can_be_rebuilt(self, key: bytes) -> bool | None:
        return self._appraisals[key].can_be_rebuilt if key in self._appraisals else None

    def _rank(self, key: bytes) -> int:
        if (appraisal := self._appraisals.get(key)) is None:
            return _UNKNOWN
        if not self._takers.isdisjoint(appraisal.nodes):
            return _HELD_ELSEWHERE
        return _REBUILDABLE if appraisal.can_be_rebuilt else _IRREPLACEABLE

    def _ask_owners(self, values: list[Stored]) -> None:
        new = [value.key for value in values if value.key not in self._asked_at]
        self._asked_at.update(dict.fromkeys(new, self._host.now()))
        for owner, keys in _by_owner(new).items():
            self._directory.link_to(owner).send(Appraise(keys))

    def _ship(self, values: list[Stored]) -> None:
        now, takers = self._host.now(), takers_in(self._cluster)
        if (staying := {*takers.workers, *takers.heads}) != self._takers:
            self._takers, self._retry_at = staying, {}
        ranks: dict[int, list[Stored]] = {}
        for value in sorted(values, key=lambda each: each.size_bytes):
            if self._retry_at.get(value.key, now) <= now:
                ranks.setdefault(self._rank(value.key), []).append(value)
        for rank, ranked in sorted(ranks.items()):
            overdue = now - _APPRAISAL_PATIENCE_S
            due = (v for v in ranked if rank != _UNKNOWN or self._asked_at[v.key] <= overdue)
            stuck = self._shipping.send(((self._with_copies(v), ()) for v in due), takers)
            self._retry_at.update(dict.fromkeys(stuck, now + _RETRY_S))
            if stuck:
                self._cluster.others.watch()  # its neighbours are not all the nodes
            # A later rank would take some of this one's bandwidth, and of its room.
            if rank != _HELD_ELSEWHERE and len(stuck) < len(ranked):
                return

    def _with_copies(self, value: Stored) -> Stored:
        if (appraisal := self._appraisals.get(value.key)) is None:
            return value
        return Stored(value.key, value.size_bytes, [*dict.fromkeys(value.nodes + appraisal.nodes)])

    @handles(Appraised)
    def on_appraised(self, _link: Link, message: Appraised) -> None:
        for appraisal in message.appraisals:
            self._appraisals[appraisal.key] = appraisal
            for node_id in appraisal.nodes:
                self._cluster.depend_on(node_id)  # which makes it a taker, unless it is leaving
        self.move_primaries()

    @handles(Taken)
    def on_taken(self, link: Link, message: Taken) -> None:
        self._shipping.on_taken(link, message)
        for key in message.refused:
            if key in self._appraisals and link.peer in self._appraisals[key].nodes:
                self._appraisals[key].nodes.remove(link.peer)
        self._moved.update(dict.fromkeys(message.keys, link.peer))
        self._telling.update(message.keys)
        for owner, keys in _by_owner(message.keys).items():
            self._directory.link_to(owner).send(Moved(keys, link.peer))
        self.move_primaries()

    @handles(MoveNoted)
    def on_move_noted(self, _link: Link, message: MoveNoted) -> None:
        self._telling.difference_update(message.keys)

    def on_closed(self, link: Link) -> None:
        self._shipping.on_closed(link)
        for key in [key for key in self._telling if owner_of_key(key) == link.peer]:
            self._telling.remove(key)  # `Moved` may be lost, so it is moved again
            self._moved.pop(key, None)
        for key in [key for key in self._asked_at if owner_of_key(key) == link.peer]:
            if key not in self._appraisals:
                del self._asked_at[key]


def _by_owner(keys: list[bytes]) -> dict[ProcessId, list[bytes]]:
    by_owner: dict[ProcessId, list[bytes]] = {}
    for key in keys:
        by_owner.setdefault(owner_of_key(key), []).append(key)
    return by_owner
