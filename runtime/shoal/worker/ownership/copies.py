"""Which nodes store each owned object, and what to do when one no longer does."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from shoal.model.ids import NodeId, ObjectId, ProcessId, object_of_key, task_of
from shoal.model.settings import MIB
from shoal.model.values import Stored
from shoal.wire.host import Host, Link
from shoal.wire.messages.references import (
    Dropped,
    Free,
    Located,
    Moved,
    MoveNoted,
    Promote,
    Recount,
)
from shoal.wire.peers import Peers
from shoal.wire.routing import handles
from shoal.worker.ownership.records import Entry

# Waking an agent costs more than a small task, so frees wait for others, up to either of these.
_BATCH_S = 0.005
_BATCH_BYTES = 4 * MIB


class Copies:
    def __init__(
        self,
        own_id: ProcessId,
        host: Host,
        peers: Peers,
        is_awaited: Callable[[bytes], bool],
        on_lost: Callable[[Entry, str], None],
    ) -> None:
        self.stored: dict[bytes, Entry] = {}  # by store key
        # Hears the key of one that is new, has lost a copy, or is gone.
        self.on_changed: Callable[[bytes], object] | None = None
        self._own_id = own_id
        self._host = host
        self._peers = peers
        self._is_awaited = is_awaited
        self._on_lost = on_lost
        # A node can report a result before the worker's own reply arrives: task -> key -> nodes.
        self._early: dict[ObjectId, dict[bytes, list[NodeId]]] = {}
        self._frees: dict[NodeId, list[bytes]] = {}
        self._unsent_bytes = 0
        self._frees_due = False
        self._freed_on: set[Link] = set()

    def track(self, entry: Entry, value: Stored, is_written: bool = True) -> Stored:
        """Returns the value with every copy that is known by now."""
        self.stored[value.key] = entry
        if is_written:
            self._note_change(value.key)
        if early := self._early.get(task_of(entry.id), {}).pop(value.key, None):
            others = [each for each in early if each not in self._peers.dead_nodes]
            return _at(value, list(dict.fromkeys([*value.nodes, *others])))
        return value

    def discard(self, value: Stored) -> None:
        self.stored.pop(value.key, None)
        self._free(value.key, value.nodes, value.size_bytes)
        self._note_change(value.key)

    def _note_change(self, key: bytes) -> None:
        if self.on_changed is not None:
            self.on_changed(key)

    def on_attempt_ended(self, task_id: ObjectId) -> None:
        for key, nodes in self._early.pop(task_id, {}).items():
            self._free(key, nodes)

    def _free(self, key: bytes, nodes: Iterable[NodeId], size_bytes: int = 0) -> None:
        for node_id in nodes:
            self._frees.setdefault(node_id, []).append(key)
        if self._unsent_bytes < _BATCH_BYTES <= self._unsent_bytes + size_bytes:
            self.hurry_frees()
        elif not self._frees_due:
            self._frees_due = True
            self._host.call_later(_BATCH_S, self._send_frees_on_time)
        self._unsent_bytes += size_bytes

    def hurry_frees(self) -> None:
        """With the next flush. Through the host, so that an owner that has moved sends none."""
        if self._frees:
            self._host.call_soon(self._send_frees)

    def _send_frees_on_time(self) -> None:
        self._frees_due = False
        self._send_frees()

    def _send_frees(self) -> None:
        frees, self._frees, self._unsent_bytes = self._frees, {}, 0
        for node_id, keys in frees.items():
            if node_id not in self._peers.dead_nodes:
                self._send(node_id, Free(keys))

    def _send(self, node_id: NodeId, message: Free | Recount) -> None:
        link = self._peers.link(node_id)
        self._freed_on.add(link)
        link.send(message)

    def on_closed(self, link: Link) -> None:
        """Call once `peers` has forgotten it."""
        if link in self._freed_on:
            self._freed_on.remove(link)
            if link.established and link.peer not in self._peers.dead_nodes:
                self._send(link.peer, Recount(self._own_id))

    def add(self, key: bytes, node_id: NodeId) -> None:
        if (entry := self.stored.get(key)) is not None:
            value = entry.value
            assert isinstance(value, Stored)
            if node_id not in value.nodes:
                entry.value = _at(value, [*value.nodes, node_id])
        elif self._is_awaited(key):
            task_id = task_of(object_of_key(key))
            self._early.setdefault(task_id, {}).setdefault(key, []).append(node_id)
        else:
            self._free(key, [node_id])

    def remove(self, key: bytes, nodes: list[NodeId], reason: str) -> None:
        if (entry := self.stored.get(key)) is None:
            return
        value = entry.value
        assert isinstance(value, Stored)
        if left := [node_id for node_id in value.nodes if node_id not in nodes]:
            entry.value = _at(value, left)
            if left[0] != value.nodes[0]:
                self._peers.link(left[0]).send(Promote(key))
            self._note_change(key)
        else:
            self.discard(value)
            entry.value = None
            self._on_lost(entry, reason)

    def on_node_died(self, node_id: NodeId) -> None:
        reason = self._peers.dead_nodes[node_id]
        for key in list(self.stored):
            self.remove(key, [node_id], reason)

    @handles(Located)
    def on_located(self, link: Link, message: Located) -> None:
        self.add(message.key, link.peer)

    @handles(Dropped)
    def on_dropped(self, link: Link, message: Dropped) -> None:
        self.remove(message.key, [link.peer], f"node {link.peer.hex()} lost its copy")

    @handles(Moved)
    def on_moved(self, link: Link, message: Moved) -> None:
        if message.node_id not in self._peers.dead_nodes:
            self._peers.roaming.depend_on(message.node_id)
            for key in message.keys:
                self.add(key, message.node_id)
        link.send(MoveNoted(message.keys))


def _at(value: Stored, nodes: list[NodeId]) -> Stored:
    """Values are shared with unsent messages and running fetches, so they are never changed."""
    return Stored(value.key, value.size_bytes, nodes, value.refs)
