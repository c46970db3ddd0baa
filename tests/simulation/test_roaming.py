"""Owners talk without pause while they move at random. No message is lost, repeated or passed."""

from collections import Counter
from functools import partial
from random import Random

import pytest

from shoal.wire.messages.hand_over import StateLost
from shoal.wire.roaming import RoamingLink
from shoal.worker.ownership.unread_errors import UnreadErrors
from simulator.client import SMALL
from simulator.scenario import Scenario, until

_OWNERS = 3


class Talk:
    """Each message has the next number of its line, and is echoed on the link that it came by."""

    def __init__(self, seed, monkeypatch):
        self.rng = rng = Random(seed)
        self.world = world = Scenario(0, *[1] * _OWNERS)
        self.owner_ids = []
        self.sent, self.heard, self.echoed = Counter(), Counter(), Counter()
        world.network.rng.seed(seed)
        world.network.slow_share = rng.choice([0.05, 0.3])
        world.network.lag_share = rng.choice([0, 0.2])
        world.network.slow_s = rng.choice([0.002, 0.02])
        monkeypatch.setattr(UnreadErrors, "on_state_lost_elsewhere", staticmethod(self._hear))

    def _hear(self, link, message):
        kind, line, number = message.text.split()
        counts = self.heard if kind == "call" else self.echoed
        assert int(number) == counts[line], f"{kind} {number} on {line} is out of turn"
        counts[line] += 1
        if kind == "call":
            link.send(StateLost(f"echo {line} {number}"))

    def _hosts(self):
        return [
            (client, owner)
            for client in self.world.live_clients()
            for owner in client.owners()
            if owner.id in self.owner_ids and not owner._is_frozen
        ]

    def _say(self, owner, other_id):
        if not owner._is_frozen:
            line = f"{self.world.name_of(owner.id)}>{self.world.name_of(other_id)}"
            owner.peers.owner_link(other_id).send(StateLost(f"call {line} {self.sent[line]}"))
            self.sent[line] += 1

    def _stay(self, worker, refs):
        refs.append((yield from worker.put(7, [], SMALL)))
        self.owner_ids.append(worker.owner.id)
        return refs, SMALL

    def driver(self, client):
        world, rng, boxes = self.world, self.rng, []
        for node in world.members[1:]:
            boxes.append((yield from world.submit(client, self._stay, node=node)))
        yield lambda: all(box.entry.value for box in boxes)
        quiet_share = rng.choice([0, 0.9])  # so that some links are first opened in mid-move
        for _ in range(150):
            is_time_to_move = rng.random() < 0.04
            for host, owner in self._hosts():
                if rng.random() >= quiet_share:
                    other_id = rng.choice([each for each in self.owner_ids if each != owner.id])
                    host.process.call_later(0, partial(self._say, owner, other_id))
                if is_time_to_move and rng.random() < 0.7 and not host.node.info.is_head:
                    world.drain(host.node, 100)
                    world.replace(host.node, within_s=0)
            yield from client.process.sleep(0.004 * rng.random())
        end = world.clock.now + 10
        yield from until(client, lambda: self.echoed == self.sent or world.clock.now > end, 0.05)
        assert self.echoed == self.sent
        client.drop(boxes)


def talk(seeds, monkeypatch):
    seen = Counter()
    for seed in seeds:
        each = Talk(seed, monkeypatch)
        each.world.drive(each.driver)
        seen += each.world.oracle.seen
    return seen


def test_links_lose_nothing_and_keep_their_order_while_both_ends_move(monkeypatch):
    assert talk(range(25), monkeypatch)["inherited again"] > 25


def test_messages_that_pass_the_mail_are_caught(monkeypatch):
    def add_mail(link, messages, add_mail=RoamingLink.add_mail):
        direct, link._direct = link._direct, []
        add_mail(link, [*direct, *messages])

    monkeypatch.setattr(RoamingLink, "add_mail", add_mail)
    with pytest.raises(AssertionError, match="out of turn"):
        talk(range(25), monkeypatch)
