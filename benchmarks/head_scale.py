"""What the real head costs with many agents, which are simulated but have a socket each.

    python benchmarks/head_scale.py [AGENTS ...]

An agent here is the real one's link to the head (`node/cluster.py`), with no workers and no store.
A busy one reports a new load as often as it may. One that has a driver watches the whole cluster,
and one that is seeking always has work for which it has no room. A replacement drains a node that
is drawn at random, and adds another. All agents are in this one process.
"""

import argparse
import gc
import socket
import statistics
import struct
import time
from random import Random

import psutil

from shoal.cluster_utils import Cluster
from shoal.launch.linux import raise_file_limit
from shoal.model import ids
from shoal.model.resources import (
    CPU,
    MEMORY,
    NODE_ID_LABEL,
    OBJECT_STORE_MEMORY,
    UNIT,
    Capacity,
    Demand,
    NodeInfo,
    NodeLoad,
)
from shoal.node import cluster as agents
from shoal.wire.credentials import Credentials
from shoal.wire.head_client import HeadClient
from shoal.wire.head_session import ask_head
from shoal.wire.loop import Loop
from shoal.wire.messages import nodes as wire
from shoal.wire.messages.head import ClusterState, GetCluster, GetIdentity, Identity
from shoal.wire.messages.processes import Membership
from shoal.wire.peers import Peers
from shoal.wire.sockets import parse_address

CPUS = 64
TASK = Demand(((CPU, UNIT),))
JOINING_AT_ONCE = 50
REPLACED_AT_ONCE = 10
REPLACEMENTS = 500
PHASE_S = 6.0
# In Linux's struct tcp_info: bytes acknowledged, and bytes received.
TCP_INFO_BYTES = struct.Struct("120xQQ")


def capacity(cpus):
    return Capacity(
        {CPU: cpus * UNIT, MEMORY: cpus * 2**32 * UNIT, OBJECT_STORE_MEMORY: 2**36 * UNIT}
    )


class Agent:
    """To its `cluster` it is both the ledger and the rest of the agent."""

    def __init__(self, fleet):
        self.fleet, self.beat_at = fleet, 0.0
        self.has_driver = self.is_seeking = self.has_left = False
        loop, identity = fleet.loop, fleet.identity
        loop.own_id = node_id = ids.new_node_id("127.0.0.1", 1)
        labels = {NODE_ID_LABEL: node_id.hex(), "shoal.dev/group": "workers"}
        name = f"cluster-workers-{node_id[:3].hex()}"
        info = NodeInfo(node_id, capacity(CPUS), labels, name, name, started_at=time.time())
        self.free = info.total
        self.head = head = HeadClient(loop, fleet.address)
        membership = Membership(identity.cluster_id, identity.settings, info, fleet.address)
        peers = Peers(loop, self, head, node_id, head.send)
        self.cluster = agents.Cluster(loop, head, membership, self, peers, self, fleet.rng)
        head.routes[wire.Heartbeat] = self.on_heartbeat
        self.cluster.start()
        self.link = head.link

    def change_load(self):
        self.fleet.loop.call_later(self.cluster.others.report_pause_s(), self.change_load)
        self.free = capacity(self.fleet.rng.randrange(CPUS))
        self.cluster.on_load_changed()

    def drain(self):
        self.cluster.draining = True
        self.cluster.on_load_changed()
        self.cluster.report_now()

    def leave(self):
        self.has_left = True
        self.cluster.leave("it was replaced")
        self.head.stop()

    def traffic_bytes(self):
        info = self.link.sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO_BYTES.size)
        return TCP_INFO_BYTES.unpack(info)

    def on_heartbeat(self, link, message):
        self.fleet.delays_s.append(time.monotonic() - self.beat_at)
        self.cluster.on_heartbeat(link, message)

    def load(self):
        return NodeLoad(self.free, capacity(CPUS))

    def registration(self, load):
        cluster_id = self.fleet.identity.cluster_id
        return wire.RegisterNode(cluster_id, self.cluster.node, load, [], [], [], [], {})

    def activity(self):
        return wire.Activity()

    def has_drivers(self):
        return self.has_driver

    def on_beat(self):
        self.beat_at = time.monotonic()
        if self.link.closed and not self.has_left:
            self.exit(1, self.head.lost_reason)

    def on_loads_changed(self):
        if self.is_seeking:
            self.cluster.others.look_beyond(TASK)

    on_nodes_changed = on_loads_changed

    def on_welcome(self, _welcome):
        pass

    def on_node_gone(self, _message):
        pass

    def exit(self, _status, reason):
        raise RuntimeError(f"The head dropped an agent: {reason}")


class Fleet:
    def __init__(self, node):
        self.address = parse_address(node.address, 0)
        self.credentials = Credentials.with_token(node.started.token)
        self.identity = self.ask(GetIdentity(), Identity)
        self.loop, self.rng = Loop(b"", self.credentials), Random(0)
        self.agents, self.delays_s = [], []
        self.traffic_of_former = [(0, 0)]
        children = psutil.Process(node.pid).children()
        self.head = next(child for child in children if child.name() == "shoal-head")

    def ask(self, request, kind):
        return ask_head(self.address, self.credentials, request, kind)

    def run_until(self, done):
        while not done():
            self.loop.dispatch(self.loop.poll(min(self.loop.timeout_s(time.monotonic()), 0.05)))

    def rest(self, seconds):
        until = time.monotonic() + seconds
        self.run_until(lambda: time.monotonic() > until)

    def add(self, count):
        self.agents += (new := [Agent(self) for _ in range(count)])
        self.run_until(lambda: all(each.cluster.joined for each in new))

    def join(self, count):
        while missing := count - len(self.agents):
            self.add(min(missing, JOINING_AT_ONCE))
        self.settle()

    def replace(self, count):
        for _ in range(count // REPLACED_AT_ONCE):
            old = self.rng.sample(self.agents, min(REPLACED_AT_ONCE, len(self.agents)))
            for agent in old:
                agent.drain()
            self.add(len(old))
            for agent in old:
                self.traffic_of_former.append(agent.traffic_bytes())
                self.agents.remove(agent)
                agent.leave()
        self.settle()

    def settle(self):
        """An agent acts on the cluster's size, and makes up its neighbours, at its next beats."""
        self.rest(2.0)

    def work(self, drivers):
        for agent in self.agents:
            self.loop.call_later(self.rng.random(), agent.change_load)
        for agent in self.agents[:drivers]:
            agent.has_driver = True
        self.settle()

    def seek(self):
        for agent in self.agents:
            agent.is_seeking = True
            pause_s = agent.cluster.others.report_pause_s()
            self.loop.call_later(self.rng.random() * pause_s, agent.on_loads_changed)
        self.settle()

    def totals(self):
        traffic = [*self.traffic_of_former, *(agent.traffic_bytes() for agent in self.agents)]
        return (
            time.monotonic(),
            sum(self.head.cpu_times()[:2]),
            *map(sum, zip(*traffic, strict=True)),
        )

    def measure(self, name, action):
        """Returns the seconds, the head's CPU seconds, and the bytes that it received and sent."""
        before, self.delays_s = self.totals(), []
        action()
        spent = [b - a for a, b in zip(before, self.totals(), strict=True)]
        seconds, cpu_s, received, sent = spent
        delay_ms = 1000 * statistics.median(self.delays_s or [float("nan")])
        print(
            f"{len(self.agents):7} {name:20}{seconds:8.1f}{100 * cpu_s / seconds:8.0f}"
            f"{received / seconds / 1e3:12,.0f}{sent / seconds / 1e3:12,.0f}{delay_ms:10.1f}"
            f"{self.head.memory_info().rss / 2**20:9.0f}",
            flush=True,
        )
        return spent


def beyond_idle(spent, idle, count):
    """What each of `count` nodes cost the head, less what the heartbeats did in that time."""
    _, cpu_s, _, sent = (a - b * spent[0] / idle[0] for a, b in zip(spent, idle, strict=True))
    return f"{sent / count / 1e3:.1f} kB sent and {1000 * cpu_s / count:.1f} ms of the head's CPU"


def run(count):
    cluster = Cluster()
    fleet = Fleet(cluster.add_node(num_cpus=0))
    joining = fleet.measure("joining", lambda: fleet.join(count))
    idle = fleet.measure("idle", lambda: fleet.rest(PHASE_S))
    replacing = fleet.measure("replacing", lambda: fleet.replace(REPLACEMENTS))
    replaced = len(fleet.traffic_of_former) - 1
    fleet.work(drivers=max(count // 100, 1))
    fleet.measure("busy, 1% drivers", lambda: fleet.rest(PHASE_S))
    fleet.seek()
    fleet.measure("and all seeking", lambda: fleet.rest(PHASE_S))
    print(f"{'':8}All joins: {joining[-1] / 1e6:.1f} MB sent.")
    print(f"{'':8}Each replacement: {beyond_idle(replacing, idle, replaced)}.")
    alive = sum(row.alive for row in fleet.ask(GetCluster(), ClusterState).nodes)
    if alive != count + 1:
        raise RuntimeError(f"{count + 1 - alive} nodes were taken for dead.")
    fleet.loop.close()
    cluster.shutdown()


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument(
        "counts", nargs="*", type=int, default=[20, 200, 2000, 5000], metavar="AGENTS"
    )
    counts = parser.parse_args().counts
    raise_file_limit()
    gc.disable()  # with thousands of agents in one heap, its pauses would be taken for the head's
    print(f"{'agents':>7} {'':20}{'s':>8}{'% CPU':>8}{'kB/s in':>12}{'kB/s out':>12}", end="")
    print(f"{'echo, ms':>10}{'MiB':>9}")
    for count in counts:
        run(count)


if __name__ == "__main__":
    main()
