"""At most one outgoing link to each peer and to each owner, and none to or from a dead node."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable

from shoal.model.ids import NodeId, ProcessId, node_of
from shoal.wire.head_client import HeadClient
from shoal.wire.host import HEAD_ID, Host, Link, Receiver
from shoal.wire.messages.hand_over import Relocated
from shoal.wire.messages.processes import DependsOn
from shoal.wire.roaming import Roaming
from shoal.wire.routing import handles

_REMEMBERED_DEATHS = 10_000


class Peers:
    def __init__(
        self,
        host: Host,
        receiver: Receiver,
        head: HeadClient,
        node_id: NodeId,
        tell: Callable[[DependsOn], object],
    ) -> None:
        """`head` is asked where owners have moved to. `tell` sends to who brings news of deaths."""
        self._receiver = receiver
        self.outgoing: dict[bytes, Link] = {}
        self.to_owners: dict[ProcessId, Link] = {}
        self.known: dict[Link, None] = {}  # in both directions
        self.dead_nodes: OrderedDict[NodeId, str] = OrderedDict()
        self.roaming = Roaming(host, head, self.dead_nodes, node_id, tell)

    def link(self, peer: bytes) -> Link:
        """May be closed already, in which case the receiver is about to be told."""
        if (link := self.outgoing.get(peer)) is None:
            link = self.outgoing[peer] = self.open(peer)
        return link

    def open(self, peer: bytes) -> Link:
        """A link that is not shared."""
        link = self.roaming.host.connect(peer, self._receiver)
        self.admit(link)
        return link

    def owner_link(self, owner: ProcessId) -> Link:
        """To the owner with this id, in whichever process it is now."""
        if (link := self.to_owners.get(owner)) is None:
            link = self.to_owners[owner] = self.roaming.open(owner, self._receiver)
            self.known[link] = None
        return link

    def admit(self, link: Link) -> bool:
        """Call for a link that is not in `known`. Refuses those of dead nodes."""
        if link.peer not in (HEAD_ID, b"") and (why := self.dead_nodes.get(node_of(link.peer))):
            link.close(why)
            return False
        self.known[link] = None
        self.roaming.depend_on(link.peer)
        return True

    def has_heard_on(self, links: Iterable[Link]) -> bool:
        return all(link in self.known for link in links)

    def forget(self, link: Link) -> bool:
        """Returns whether it was the shared one."""
        self.known.pop(link, None)
        for table in (self.outgoing, self.to_owners):
            if table.get(link.peer) is link:
                del table[link.peer]
                return True
        return False

    @handles(Relocated)
    def on_relocated(self, link: Link, message: Relocated) -> None:
        self.roaming.follow(link, message)

    def on_node_died(self, node_id: NodeId, reason: str) -> None:
        why = self.dead_nodes[node_id] = f"node {node_id.hex()} died: {reason}"
        if len(self.dead_nodes) > _REMEMBERED_DEATHS:
            self.dead_nodes.popitem(last=False)
        roaming = self.roaming.links
        for link in [link for link in self.known if link.peer.endswith(node_id)]:
            if link not in roaming:
                link.close(why)
        self.roaming.on_node_died(node_id, why)
