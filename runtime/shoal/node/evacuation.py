"""Copying a draining node's primaries to other nodes, and telling their owners."""

from __future__ import annotations

from shoal.model.ids import NodeId, owner_of_key
from shoal.model.resources import OBJECT_STORE_MEMORY
from shoal.model.settings import MIB
from shoal.model.values import Stored
from shoal.node.cluster import Cluster
from shoal.node.directory import Directory
from shoal.store.outcomes import Failure
from shoal.store.service import StoreService
from shoal.wire.host import Link
from shoal.wire.messages.nodes import Adopt, Adopted
from shoal.wire.messages.references import Moved, MoveNoted
from shoal.wire.peers import Peers
from shoal.wire.routing import handles

_BATCH_BYTES = 32 * MIB
_BATCHES_PER_NODE = 2


class Evacuation:
    def __init__(
        self, cluster: Cluster, peers: Peers, store: StoreService, directory: Directory
    ) -> None:
        self._cluster = cluster
        self._peers = peers
        self._store = store
        self._directory = directory
        self._copying: dict[bytes, NodeId] = {}
        self._batches: dict[NodeId, int] = {}
        self._telling: set[bytes] = set()
        self._moved: dict[bytes, NodeId] = {}
        self._refused: set[tuple[bytes, NodeId]] = set()

    def move_primaries(self) -> bool:
        """Returns whether any are still on their way."""
        nodes = self._cluster.view.nodes
        takers = [
            node_id
            for node_id, node in nodes.items()
            if not node.load.draining and node.info.total.amounts.get(OBJECT_STORE_MEMORY)
        ]
        primaries = {value.key: value for value in self._store.primaries()}
        self._telling &= primaries.keys()
        self._copying = {key: to for key, to in self._copying.items() if to in nodes}
        self._moved = {key: to for key, to in self._moved.items() if to in nodes}
        left = [
            value
            for key, value in primaries.items()
            if key not in self._copying and key not in self._moved
        ]
        for node_id in takers * _BATCHES_PER_NODE:
            if self._batches.get(node_id, 0) < _BATCHES_PER_NODE:
                left = self._send_batch(node_id, left)
        return bool(self._copying or self._telling or left)

    def _send_batch(self, node_id: NodeId, values: list[Stored]) -> list[Stored]:
        """Returns those that it has not sent."""
        batch, rest, size_bytes = [], [], 0
        for value in values:
            if size_bytes < _BATCH_BYTES and (value.key, node_id) not in self._refused:
                batch.append(value)
                size_bytes += value.size_bytes
                self._copying[value.key] = node_id
            else:
                rest.append(value)
        if batch:
            self._batches[node_id] = self._batches.get(node_id, 0) + 1
            self._peers.link(node_id).send(Adopt(batch))
        return rest

    @handles(Adopted)
    def on_adopted(self, link: Link, message: Adopted) -> None:
        self._batches[link.peer] -= 1
        self._refused.update((key, link.peer) for key in message.failed)
        by_owner: dict[bytes, list[bytes]] = {}
        for key in message.keys + message.failed:
            self._copying.pop(key, None)
        for key in message.keys:
            self._moved[key] = link.peer
            self._telling.add(key)
            by_owner.setdefault(owner_of_key(key), []).append(key)
        for owner, keys in by_owner.items():
            self._directory.link_to(owner).send(Moved(keys, link.peer))
        self.move_primaries()

    @handles(MoveNoted)
    def on_move_noted(self, _link: Link, message: MoveNoted) -> None:
        self._telling.difference_update(message.keys)

    def on_closed(self, link: Link) -> None:
        if self._batches.pop(link.peer, None):
            self._copying = {key: to for key, to in self._copying.items() if to != link.peer}
        for key in [key for key in self._telling if owner_of_key(key) == link.peer]:
            self._telling.remove(key)  # `Moved` may be lost, so it is moved again
            self._moved.pop(key, None)

    # As the node that takes them

    @handles(Adopt)
    def on_adopt(self, link: Link, message: Adopt) -> None:
        keys = [value.key for value in message.values]

        def done(failures: dict[bytes, Failure]) -> None:
            pull.release()
            link.send(Adopted([key for key in keys if key not in failures], list(failures)))

        if self._cluster.draining:
            link.send(Adopted([], keys))
        else:
            pull = self._store.pull(message.values, done, adopt=True)
