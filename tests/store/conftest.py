"""Stores and their clients on real loops and sockets, all turned by the test's own thread."""

import os
import socket
import time

import pytest

from shoal.model import ids
from shoal.model.settings import MIB, Settings
from shoal.model.values import Stored
from shoal.node.memory_usage import memory_usage
from shoal.store.arena import ArenaFiles
from shoal.store.client import StoreClient
from shoal.store.disk import Disk
from shoal.store.disk_room import DiskRoom
from shoal.store.outcomes import Failure
from shoal.store.service import StoreService
from shoal.wire import sockets
from shoal.wire.credentials import Credentials
from shoal.wire.loop import Loop


class Node:
    """Plays the agent."""

    def __init__(self, bench, capacity_bytes, spill_dirs, settings):
        self.bench = bench
        listener = sockets.listen_tcp(sockets.LOOPBACK)
        self.port = listener.getsockname()[1]
        self.id = ids.new_node_id(sockets.LOOPBACK, self.port)
        self.loop = Loop(self.id, bench.credentials)
        self.additions, self.drops, self.warnings = [], [], []
        self.spare_bytes = 2**50
        room = DiskRoom(settings.local_fs_capacity_threshold, spill_dirs, memory_usage)
        self.store = StoreService(
            self.loop, settings, capacity_bytes, lambda: self.spare_bytes,
            Disk(spill_dirs, self.id, room), listener, self,
        )  # fmt: skip
        self.stats = self.store.stats

    def added(self, key, primary, creator):
        self.additions.append((key, primary, creator))

    def dropped(self, key):
        self.drops.append(key)

    def transfer_port(self, node_id):
        return self.bench.ports.get(node_id, 0)

    def warn(self, key, text):
        self.warnings.append(text)

    def on_messages(self, link, messages):
        for message in messages:
            self.store.on_message(link, message)

    def on_closed(self, link, reason):
        self.store.on_client_closed(link)

    def client(self):
        return Client(self)


class Client:
    """Plays a worker, with calls that block."""

    def __init__(self, node):
        self.node, self.until = node, node.bench.until
        self.id = ids.new_process_id(node.id, 1)
        near, far = socket.socketpair()
        node.loop.adopt(far, self.id, node)
        self.link = node.loop.adopt(near, node.id, self)
        self.store = StoreClient(
            node.loop,
            self.link,
            lambda: ArenaFiles(*map(os.dup, node.store.files)),
            lambda: node.loop.call_from_thread(self.store.flush_garbage),
        )
        self._count = 0

    def on_messages(self, link, messages):
        for message in messages:
            self.store.on_message(message)

    def on_closed(self, link, reason):
        pass

    def new_key(self):
        self._count += 1
        return ids.store_key(ids.object_id_format(self.id).pack(self._count, 0, self.id), 0)

    def write(self, data):
        """With no word to the agent, or not at all."""
        value = Stored(self.new_key(), len(data), [self.node.id])
        return value if self.store.write(value.key, len(data), [(0, data)]) else None

    def borrow_room(self, size_bytes):
        """Returns the objects that it stored on the way."""
        first = self.put(bytes(size_bytes))
        return [first, self.until(lambda: self.write(bytes(size_bytes)))]

    def create(self, size_bytes):
        key, answers = self.new_key(), []
        self.store.create(key, size_bytes, answers.append)
        self.until(lambda: answers)
        return Stored(key, size_bytes, [self.node.id]), answers.pop()

    def put(self, data):
        value, block = self.create(len(data))
        if isinstance(block, Failure):
            return block
        block.write([(0, data)])
        self.store.seal(block)
        self.until(lambda: self.node.store.is_resident(value.key))
        return value

    def start_get(self, values):
        results = {}
        self.store.fetch(values, results.__setitem__)
        return results

    def get_all(self, values):
        results = self.start_get(values)
        self.until(lambda: len(results) == len(values))
        return [results.pop(index) for index in range(len(values))]

    def get(self, value):
        return self.get_all([value])[0]

    def exit(self):
        self.store.close()
        self.link.close()


class Bench:
    def __init__(self, spill_dir):
        self.spill_dir = spill_dir
        self.credentials = Credentials("token")
        self.nodes, self.ports = [], {}
        self.frozen = set()

    def node(self, capacity_mib=16, spill_dirs=None, **settings):
        spill_dirs = [self.spill_dir] if spill_dirs is None else spill_dirs
        settings = Settings(**{"local_fs_capacity_threshold": 1.0, **settings})
        node = Node(self, capacity_mib * MIB, [str(path) for path in spill_dirs], settings)
        self.nodes.append(node)
        self.ports[node.id] = node.port
        return node

    def stop(self, node):
        self.nodes.remove(node)
        node.store.close()
        node.loop.close()

    def declare_dead(self, node):
        self.ports[node.id] = None
        for other in self.nodes:
            other.store.on_node_died(node.id)

    def files(self, kind):
        return sorted(self.spill_dir.glob(f"*/{kind}-*"))

    def until(self, condition, timeout_s=30):
        deadline = time.monotonic() + timeout_s
        while not (outcome := condition()):
            assert time.monotonic() < deadline, "the condition did not come true"
            for node in self.nodes:
                if node not in self.frozen:
                    node.loop.dispatch(node.loop.poll(min(node.loop.timeout_s(0), 0.001)))
        return outcome


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path / "spill")
    yield bench
    for node in list(bench.nodes):
        bench.stop(node)
