"""Faults that are aimed at the moments of a hand-over, which chance alone would seldom hit."""

from functools import partial

from shoal.wire.host import HEAD_ID
from shoal.wire.messages import hand_over as wire
from shoal.wire.messages.calls import Leaving

_MOMENTS = (
    wire.Bequeathing, wire.WantHeir, wire.HeirFound, wire.Offer, wire.Accepted, wire.Bequeath,
    wire.TakeOver, wire.Relocated, wire.Parted, wire.MailEnd, wire.KeepState, Leaving,
)  # fmt: skip
HARMLESS = ["drain_heir", "drain_heir", "drain_peer", "drain_peer", "stall_party", "stall_peer"]
OF_THE_HEAD = ["restart_head", "restart_head", "stall_head", "reset_party_s_head_link"]
DEADLY = ["kill_heir", "kill_giver", "kill_peer", "kill_party_s_node", "reset_party", "rush_giver"]


class Ambushes:
    """A part of `Faults`. The *parties* of a hand-over are its giver and its heir."""

    def _lie_in_wait(self, kinds, turn):
        self._ambushes = kinds
        self._first_ambush = kinds[turn % len(kinds)] if kinds else None
        self._ambushes_left = self._rng.choice([1, 3, 6]) * bool(kinds)
        self._moments = self._rng.sample(_MOMENTS, self._rng.choice([3, len(_MOMENTS)]))

    def _watch(self, message):
        rng = self._rng
        if self._ambushes_left and type(message) in self._moments and rng.random() < 0.3:
            self._ambushes_left -= 1
            kind, self._first_ambush = self._first_ambush or rng.choice(self._ambushes), None
            self._world.clock.after(rng.choice([0, 3e-4]) * rng.random(), partial(self._hit, kind))

    def _workers(self):
        return [each for each in self._world.live_clients() if each.is_worker]

    def _givers(self):
        return [each for each in self._workers() if each.ending.is_planned and each.is_in_use()]

    def _heirs(self):
        records = [w for node in self._world.live_nodes() for w in node.agent.pool.by_id.values()]
        heirs = {worker.id for worker in records if worker.is_heir}
        workers = [each for each in self._workers() if each.process.id in heirs]
        return [each for each in workers if each.heir._givers] or workers

    def _parties(self):
        return self._givers() + self._heirs()

    def _peers(self):
        """Those that share a link with a giver."""
        clients = self._world.clients
        ends = [link.other for each in self._givers() for link in each.process.links if link.other]
        return [clients[end.process.id] for end in ends if end.process.id in clients]

    def _node_of_one(self, clients):
        return self._pick([each.node for each in clients if not each.node.info.is_head])

    def drain_heir(self):
        for node in self._node_of_one(self._heirs()):
            self._drain(node)

    def drain_peer(self):
        for node in self._node_of_one(self._peers()):
            self._drain(node)

    def stall_party(self):
        for client in self._pick(self._parties()):
            client.process.stall(self._duration_s())

    def stall_peer(self):
        for client in self._pick(self._peers()):
            client.process.stall(self._duration_s())

    def reset_party_s_head_link(self):
        parties = [each.process for each in self._parties()]
        for link in self._links():
            if link.peer == HEAD_ID and link.process in parties:
                link.reset()

    def kill_heir(self):
        for heir in self._pick(self._heirs()):
            self._kill(heir.process)

    def kill_giver(self):
        for giver in self._pick(self._givers()):
            self._kill(giver.process)

    def kill_peer(self):
        for peer in self._pick([each for each in self._peers() if each.is_worker]):
            self._kill(peer.process)

    def kill_party_s_node(self):
        for node in self._node_of_one(self._parties()):
            self._end_machine(node, vanish=self._rng.random() < 0.5)

    def reset_party(self):
        parties = [each.process for each in self._parties()]
        self._reset_one([link for link in self._links() if link.process in parties])

    def rush_giver(self):
        for node in self._node_of_one(self._givers()):
            self._drain(node, deadline_s=0)
