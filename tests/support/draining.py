"""A cluster whose worker nodes are drained one after another."""

import shoal
from shoal.util.state import list_cluster_events
from shoal.wire.messages.head import DrainNode
from shoal.worker.session import session
from steering import eventually

ON_A_WORKER = {"num_cpus": 0, "resources": {"worker": 0.01}}


def here():
    return shoal.get_runtime_context().get_node_id()


class Rollout:
    """The head's node runs no work, so all of it is on `node`."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.head = cluster.add_node(num_cpus=0)
        shoal.init(cluster.address, namespace="drains")
        self.node = self.add()

    def add(self):
        return self.cluster.add_node(num_cpus=4, resources={"worker": 1})

    def begin(self, deadline_s=600, replace=True):
        """Returns the node that drains."""
        leaving, self.node = self.node, self.add() if replace else None
        session.backend.ask(DrainNode(bytes.fromhex(leaving.node_id), deadline_s))
        eventually(lambda: _has_begun(leaving))
        return leaving

    def hurry(self, leaving):
        """The deadline of a node that drains is now."""
        session.backend.ask(DrainNode(bytes.fromhex(leaving.node_id), 0.01))
        await_end(leaving)

    def roll(self, deadline_s=600):
        await_end(self.begin(deadline_s))


def losses():
    costly = "ACTOR_NOT_SAVED", "DRAIN_INCOMPLETE"
    return [each.message for each in list_cluster_events() if each.kind in costly]


def await_end(node):
    eventually(lambda: not node.any_processes_alive())


def _has_begun(node):
    (row,) = [row for row in shoal.nodes() if row["NodeID"] == node.node_id]
    return row["Draining"] or not row["Alive"]
