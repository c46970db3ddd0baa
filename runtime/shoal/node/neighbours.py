"""The nodes of whose drain and death this agent is told, however large the cluster is.

They are those on which it, or a process of its node, has come to depend: by a link to or from
anything there, by a copy of an object, by a channel, or by a job that began there. That lasts until
the node dies. `Roaming.depend_on` is where a process says so.

An agent that does not watch the cluster also keeps a few neighbours that the head has drawn for it,
so that it has somewhere to take its objects if it must leave while the head is away.
"""

from __future__ import annotations

from collections.abc import Callable

from shoal.model.ids import NodeId
from shoal.model.settings import Settings
from shoal.wire.head_client import HeadClient
from shoal.wire.host import Link
from shoal.wire.messages import nodes as wire
from shoal.wire.messages.processes import DependsOn, NodeGone
from shoal.wire.peers import Peers
from shoal.wire.routing import handles

_SHARE_OF_A_SMALL_CLUSTER = 8


class Neighbours:
    def __init__(
        self,
        head: HeadClient,
        peers: Peers,
        settings: Settings,
        on_draining: Callable[[NodeId], object],
    ) -> None:
        self.takers: dict[NodeId, bool] = {}  # those that take objects: whether each is the head's
        self._head = head
        self._peers = peers
        self._on_draining = on_draining
        self._wanted = max(
            settings.small_cluster_nodes // _SHARE_OF_A_SMALL_CLUSTER,
            settings.irreplaceable_object_copies,
        )

    def on_new_link(self) -> None:
        if depended_on := self._peers.roaming.depended_on:
            self._head.send(DependsOn(list(depended_on)))

    def make_up_number(self) -> None:
        if len(self.takers) < self._wanted:
            self._head.send(wire.AskForNeighbours(self._wanted - len(self.takers)))

    def on_leaving(self, node_id: NodeId) -> None:
        self.takers.pop(node_id, None)

    @handles(DependsOn)
    def on_depends_on(self, link: Link, message: DependsOn) -> None:
        """From a process of this node, all of which are told of each death that the agent is."""
        for node_id in message.node_ids:
            if why := self._peers.dead_nodes.get(node_id):
                link.send(NodeGone(node_id, why.partition(" died: ")[2]))
            else:
                self._peers.roaming.depend_on(node_id)

    @handles(wire.Standing)
    def on_standing(self, _link: Link, standing: wire.Standing) -> None:
        self._peers.roaming.depended_on[standing.node_id] = None
        if standing.draining:
            self._on_draining(standing.node_id)
        elif standing.has_store:
            self.takers[standing.node_id] = standing.is_head
