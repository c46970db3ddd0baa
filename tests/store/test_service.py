"""Whole stores with their threads, files and sockets, under seeded requests and deaths."""

import random
from functools import partial

import pytest

from shoal.model.settings import KIB
from shoal.model.values import Stored
from shoal.store import admission, pressure, stream
from shoal.store.outcomes import Failure, Miss


class Traffic:
    def __init__(self, bench, seed):
        self.rng = random.Random(seed)
        self.nodes = [bench.node(2) for _ in range(3)]
        self.clients = [node.client() for node in self.nodes * 2]
        self.truth, self.values, self.gone = {}, [], set()
        self.blocks, self.views, self.pulls = [], [], []
        self.owed = []  # (client, fetch) for what must be answered
        self.answers = 0

    def take(self, items):
        return items.pop(self.rng.randrange(len(items)))

    def some_values(self):
        return self.rng.choices(self.values, k=self.rng.randint(1, 3)) if self.values else []

    def create(self):
        client, key = self.rng.choice(self.clients), b"key %d" % len(self.truth)
        size = self.rng.randrange(self.rng.choice([20, 300, 900, 2500]) * KIB)
        self.truth[key] = self.rng.randbytes(size)
        client.store.create(key, size, lambda block: self.blocks.append((client, block)))

    def seal(self):
        if self.blocks:
            client, block = self.take(self.blocks)
            block.write([(0, self.truth[block.key])])
            client.store.seal(block)
            client.link.flush()
            self.values.append(Stored(block.key, block.size_bytes, [client.node.id]))

    def fetch(self):
        client, values = self.rng.choice(self.clients), self.some_values()
        ask = self.rng.choice([client.store.fetch, client.store.prefetch])
        self.owed.append((client, ask(values, partial(self.on_result, values))))

    def on_result(self, values, index, result):
        self.answers += 1
        if isinstance(result, Failure):
            assert result.miss is Miss.LOST and values[index].key in self.gone, result
        elif result is not None:
            self.views.append((values[index].key, result))

    def cancel(self):
        if self.owed:
            self.owed.pop()[1].cancel()

    def pull(self):
        def done(failures):
            assert failures.keys() <= self.gone, failures

        self.pulls.append(self.rng.choice(self.nodes).store.pull(self.some_values(), done))

    def let_go(self):
        if self.pulls:
            self.take(self.pulls).release()
        for _ in range(min(len(self.views), 3)):
            key, view = self.take(self.views)
            assert view.tobytes() == self.truth[key]

    def free(self):
        if len(self.values) > 12:
            self.gone.add(key := self.take(self.values).key)
            for node in self.nodes:
                node.store.free([key])

    def die(self):
        client = self.take(self.clients)
        client.exit()
        self.blocks = [row for row in self.blocks if row[0] is not client]
        self.owed = [row for row in self.owed if row[0] is not client]
        self.clients.append(client.node.client())


WEIGHTS = {
    Traffic.create: 5, Traffic.seal: 6, Traffic.fetch: 6, Traffic.cancel: 1, Traffic.pull: 2,
    Traffic.let_go: 8, Traffic.free: 3, Traffic.die: 0.3,
}  # fmt: skip


@pytest.mark.parametrize("seed", range(4))
def test_every_request_is_answered_rightly_and_nothing_is_left(bench, monkeypatch, seed):
    monkeypatch.setattr(pressure, "GRACE_S", 0.005)
    monkeypatch.setattr(admission, "LONE_PATIENCE_S", 0.01)
    monkeypatch.setattr(stream, "BATCH_BYTES", 400 * KIB)
    traffic = Traffic(bench, seed)
    for event in traffic.rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=800):
        event(traffic)
        if traffic.rng.random() < 0.5:
            bench.until(partial(next, iter([False, True])))  # one turn of each loop
    bench.until(lambda: not any(fetch.unanswered for _, fetch in traffic.owed))
    assert traffic.answers > 100 and any(node.stats().spilled_objects for node in traffic.nodes)

    while traffic.views or traffic.pulls:
        traffic.let_go()
    traffic.blocks.clear()
    for client in traffic.clients:
        client.exit()

    def is_empty(node):
        node.store.free(traffic.truth)
        stats = node.stats()
        return not (stats.used_bytes or stats.fallback_bytes or stats.objects or stats.queued_pulls)

    bench.until(lambda: all(map(is_empty, traffic.nodes)) and not bench.files("*"))
