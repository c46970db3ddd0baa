"""At most one outgoing link to each peer, and none to or from a dead node."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable

from shoal.model.ids import NodeId, is_node_id, node_of
from shoal.wire.host import HEAD_ID, Host, Link, Receiver

_REMEMBERED_DEATHS = 10_000


class Peers:
    def __init__(self, host: Host, receiver: Receiver) -> None:
        self._host = host
        self._receiver = receiver
        self.outgoing: dict[bytes, Link] = {}
        self.known: dict[Link, None] = {}  # in both directions
        self.dead_nodes: OrderedDict[NodeId, str] = OrderedDict()

    def link(self, peer: bytes) -> Link:
        """May be closed already, in which case the receiver is about to be told."""
        if (link := self.outgoing.get(peer)) is None:
            link = self.outgoing[peer] = self.open(peer)
        return link

    def open(self, peer: bytes) -> Link:
        """A link that is not shared."""
        link = self._host.connect(peer, self._receiver)
        self.admit(link)
        return link

    def admit(self, link: Link) -> bool:
        """Call for a link that is not in `known`. Refuses those of dead nodes."""
        if link.peer not in (HEAD_ID, b"") and (why := self.dead_nodes.get(node_of(link.peer))):
            link.close(why)
            return False
        self.known[link] = None
        return True

    def has_heard_on(self, links: Iterable[Link]) -> bool:
        """Apart from those of agents, which open a link just to watch it."""
        return all(link in self.known or is_node_id(link.peer) for link in links)

    def forget(self, link: Link) -> None:
        self.known.pop(link, None)
        if self.outgoing.get(link.peer) is link:
            del self.outgoing[link.peer]

    def on_node_died(self, node_id: NodeId, reason: str) -> None:
        why = self.dead_nodes[node_id] = f"node {node_id.hex()} died: {reason}"
        if len(self.dead_nodes) > _REMEMBERED_DEATHS:
            self.dead_nodes.popitem(last=False)
        for link in [link for link in self.known if link.peer.endswith(node_id)]:
            link.close(why)
