"""Taking objects as primaries: those of a draining node, and second copies."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shoal.model.resources import OBJECT_STORE_MEMORY
from shoal.node.cluster import Cluster
from shoal.store.outcomes import Failure
from shoal.wire.host import Link
from shoal.wire.messages.copies import ListTakers, Take, Taken, Takers
from shoal.wire.routing import handles

if TYPE_CHECKING:
    from shoal.store.service import StoreService


def takers_in(cluster: Cluster) -> Takers:
    takers = Takers([], [])
    for node_id, node in cluster.view.nodes.items():
        if not node.load.draining and node.info.total.amounts.get(OBJECT_STORE_MEMORY):
            (takers.heads if node.info.is_head else takers.workers).append(node_id)
    for node_id, is_head in cluster.neighbours.takers.items():
        if node_id not in cluster.view.nodes:
            (takers.heads if is_head else takers.workers).append(node_id)
    cluster.view.rng.shuffle(takers.workers)  # or everyone would fill the same one first
    return takers


class Taking:
    def __init__(self, cluster: Cluster, store: StoreService) -> None:
        self._cluster = cluster
        self._store = store
        self._coming_bytes = 0

    @handles(ListTakers)
    def on_list_takers(self, link: Link, _message: ListTakers) -> None:
        link.send(takers_in(self._cluster))

    @handles(Take)
    def on_take(self, link: Link, message: Take) -> None:
        store, kept, refused, wanted, wanted_bytes = self._store, [], [], [], 0
        for value in message.values:
            needed_bytes = self._coming_bytes + wanted_bytes + value.size_bytes
            if self._cluster.draining:
                refused.append(value.key)
            elif store.promote(value.key):
                kept.append(value.key)
            elif message.may_spill or needed_bytes <= store.room_bytes():
                wanted.append(value)
                wanted_bytes += value.size_bytes
            else:
                refused.append(value.key)

        def done(failures: dict[bytes, Failure]) -> None:
            pull.release()
            self._coming_bytes -= wanted_bytes
            link.send(Taken([each.key for each in wanted if each.key not in failures], [*failures]))

        if kept or refused:
            link.send(Taken(kept, refused))
        if wanted:
            self._coming_bytes += wanted_bytes
            pull = store.pull(wanted, done, adopt=True)
