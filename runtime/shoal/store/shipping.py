"""Has other nodes take objects as primaries: for a draining node, or for an owner.

No one knows how full another's store is, so an object is offered until a node takes it:

1. to nodes that have a copy, which need only keep it;
2. to worker nodes, then to the head's, if it fits in their memory;
3. to them again, though they have to spill.

The head's node comes second because its pod is often small.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice

from shoal.model.ids import NodeId
from shoal.model.settings import MIB
from shoal.model.values import Stored
from shoal.wire.host import Link
from shoal.wire.messages.copies import Take, Taken, Takers
from shoal.wire.peers import Peers

_BATCH_BYTES = 32 * MIB
_BYTES_PER_NODE = 2 * _BATCH_BYTES
_NODES_AT_ONCE = 8

# How firmly a node has refused an object.
_WILLING, _FULL, _UNABLE = range(3)

# An object, and the nodes that are not to take it.
Order = tuple[Stored, Collection[NodeId]]


class Shipping:
    def __init__(self, peers: Peers) -> None:
        # Each with the link to its taker, the bytes that must travel, and whether it may spill.
        self.under_way: dict[bytes, tuple[Link, int, bool]] = {}
        self._peers = peers
        self._bytes_to: Counter[NodeId] = Counter()
        self._refusals: dict[bytes, dict[NodeId, int]] = {}

    def send(self, orders: Iterable[Order], takers: Takers) -> list[bytes]:
        """Offers them in order, until the takers are busy. Returns those that all have refused.

        If one of those is given again, its offers start anew.
        """
        staying = {*takers.workers, *takers.heads}
        batches: dict[tuple[NodeId, bool], Take] = {}
        stuck = []
        for value, excluded in orders:
            if value.key in self.under_way:
                continue
            nodes, may_spill = self._candidates(value, excluded, takers, staying)
            if not nodes:
                self.forget(value.key)
                stuck.append(value.key)
                continue
            node_id = min(nodes, key=self._bytes_to.__getitem__)
            before = self._bytes_to[node_id]
            size_bytes = 0 if node_id in value.nodes else value.size_bytes
            if size_bytes and before >= _BYTES_PER_NODE:
                break
            link = self._peers.link(node_id)
            self._bytes_to[node_id] += size_bytes
            self.under_way[value.key] = link, size_bytes, may_spill
            batches.setdefault((node_id, may_spill), Take([], may_spill)).values.append(value)
            if before < _BATCH_BYTES <= before + size_bytes:
                link.send(batches.pop((node_id, may_spill)))
        for (node_id, _), batch in batches.items():
            self._peers.link(node_id).send(batch)
        return stuck

    def _candidates(
        self, value: Stored, excluded: Collection[NodeId], takers: Takers, staying: set[NodeId]
    ) -> tuple[list[NodeId], bool]:
        refusals, dead = self._refusals.get(value.key, {}), self._peers.dead_nodes
        for tier, may_spill in (
            ([node_id for node_id in value.nodes if node_id in staying], False),
            (takers.workers, False),
            (takers.heads, False),
            (takers.workers, True),
            (takers.heads, True),
        ):
            most = _FULL if may_spill else _WILLING
            willing = (
                each
                for each in tier
                if refusals.get(each, _WILLING) <= most and not (each in excluded or each in dead)
            )
            if nodes := list(islice(willing, _NODES_AT_ONCE)):
                return nodes, may_spill
        return [], False

    def forget(self, key: bytes) -> None:
        self._refusals.pop(key, None)

    def on_taken(self, link: Link, message: Taken) -> None:
        for key in message.keys:
            self._end(key)
            self.forget(key)
        for key in message.refused:
            self._refusals.setdefault(key, {})[link.peer] = _UNABLE if self._end(key) else _FULL

    def on_closed(self, link: Link) -> list[bytes]:
        """Returns those that were under way on it."""
        keys = [key for key, (to, _, _) in self.under_way.items() if to is link]
        for key in keys:
            self._end(key)
            self._refusals.setdefault(key, {})[link.peer] = _UNABLE
        if not self._bytes_to[link.peer]:
            self._bytes_to.pop(link.peer, None)
        return keys

    def _end(self, key: bytes) -> bool:
        link, size_bytes, may_spill = self.under_way.pop(key)
        self._bytes_to[link.peer] -= size_bytes
        return may_spill
