"""What the real head costs with many agents, which are simulated but have a socket each.

    python benchmarks/head_scale.py [AGENTS ...]

An agent here proves the token, registers, beats once a second and decodes all that it is sent. A
busy one also reports a new load as often as a real agent may. One that has work to place elsewhere
watches the loads of all the others. They run no work, and all are in this one process.
"""

import argparse
import socket
import statistics
import struct
import time
from random import Random

import psutil

from shoal.cluster_utils import Cluster
from shoal.launch.linux import raise_file_limit
from shoal.model import ids
from shoal.model.resources import CPU, MEMORY, NODE_ID_LABEL, UNIT, Capacity, NodeInfo, NodeLoad
from shoal.node.cluster import report_pause_s
from shoal.wire.credentials import Credentials
from shoal.wire.head_session import ask_head
from shoal.wire.host import HEAD_ID
from shoal.wire.loop import Loop
from shoal.wire.messages import nodes as wire
from shoal.wire.messages.head import ClusterState, GetCluster, GetIdentity, Identity
from shoal.wire.sockets import parse_address

CPUS = 64
JOINING_AT_ONCE = 50
PHASE_S = 6.0
# In Linux's struct tcp_info: bytes acknowledged, and bytes received.
TCP_INFO_BYTES = struct.Struct("120xQQ")


def capacity(cpus):
    return Capacity({CPU: cpus * UNIT, MEMORY: cpus * 2**32 * UNIT})


class Agent:
    def __init__(self, fleet):
        self.fleet, self.joined, self.beat_at = fleet, False, 0.0
        loop, number = fleet.loop, len(fleet.agents)
        loop.own_id = ids.new_node_id("127.0.0.1", 1)
        labels = {NODE_ID_LABEL: loop.own_id.hex(), "shoal.dev/group": "workers"}
        name = f"cluster-workers-{number}"
        info = NodeInfo(loop.own_id, capacity(CPUS), labels, name, name, started_at=time.time())
        load = NodeLoad(info.total, info.total)
        self.link = loop.connect(HEAD_ID, self, fleet.address)
        self.link.send(wire.RegisterNode(fleet.cluster_id, info, load, [], [], [], [], {}, 1))
        loop.call_later(fleet.rng.random(), self.beat)
        loop.call_later(fleet.rng.random(), self.report)

    def beat(self):
        self.fleet.loop.call_later(1.0, self.beat)
        self.beat_at = time.monotonic()
        self.link.send(wire.Heartbeat())

    def report(self):
        fleet = self.fleet
        fleet.loop.call_later(report_pause_s(len(fleet.agents)), self.report)
        if fleet.busy:
            free = capacity(fleet.rng.randrange(CPUS))
            self.link.send(wire.LoadReport(NodeLoad(free, capacity(CPUS))))

    def on_messages(self, _link, messages):
        for message in messages:
            if type(message) is wire.Heartbeat:
                self.fleet.delays_s.append(time.monotonic() - self.beat_at)
            elif type(message) is wire.Welcome:
                self.joined = True

    def on_closed(self, _link, reason):
        raise RuntimeError(f"The head dropped an agent: {reason}")

    def traffic_bytes(self):
        info = self.link.sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO_BYTES.size)
        return TCP_INFO_BYTES.unpack(info)


class Fleet:
    def __init__(self, node):
        self.address = parse_address(node.address, 0)
        self.credentials = Credentials.with_token(node.started.token)
        self.cluster_id = self.ask(GetIdentity(), Identity).cluster_id
        self.loop, self.rng = Loop(b"", self.credentials), Random(0)
        self.agents, self.delays_s, self.busy = [], [], False
        children = psutil.Process(node.pid).children()
        self.head = next(child for child in children if child.name() == "shoal-head")

    def ask(self, request, kind):
        return ask_head(self.address, self.credentials, request, kind)

    def run_until(self, done):
        while not done():
            self.loop.dispatch(self.loop.poll(min(self.loop.timeout_s(time.monotonic()), 0.05)))

    def join(self, count):
        while missing := count - len(self.agents):
            for _ in range(min(missing, JOINING_AT_ONCE)):
                self.agents.append(Agent(self))
            self.run_until(lambda: all(each.joined for each in self.agents[-JOINING_AT_ONCE:]))

    def rest(self, seconds):
        until = time.monotonic() + seconds
        self.run_until(lambda: time.monotonic() > until)

    def work(self, watching):
        self.busy = True
        for agent in self.agents[:watching]:
            agent.link.send(wire.WatchLoads(True))
        self.rest(2.0)

    def totals(self):
        traffic = [(0, 0), *(agent.traffic_bytes() for agent in self.agents)]
        return (
            time.monotonic(),
            sum(self.head.cpu_times()[:2]),
            *map(sum, zip(*traffic, strict=True)),
        )

    def measure(self, name, action):
        before, self.delays_s = self.totals(), []
        action()
        seconds, cpu_s, received, sent = (b - a for a, b in zip(before, self.totals(), strict=True))
        delay_ms = 1000 * statistics.median(self.delays_s or [float("nan")])
        print(
            f"{len(self.agents):7} {name:20}{seconds:8.1f}{100 * cpu_s / seconds:8.0f}"
            f"{received / seconds / 1e3:12,.0f}{sent / seconds / 1e3:12,.0f}{delay_ms:10.1f}"
            f"{self.head.memory_info().rss / 2**20:9.0f}"
        )


def run(count):
    cluster = Cluster()
    fleet = Fleet(cluster.add_node(num_cpus=0))
    fleet.measure("joining", lambda: fleet.join(count))
    fleet.rest(1.0)
    fleet.measure("idle", lambda: fleet.rest(PHASE_S))
    for name, watching in (
        ("busy, 1% watching", max(count // 100, 1)),
        ("busy, all watching", count),
    ):
        fleet.work(watching)
        fleet.measure(name, lambda: fleet.rest(PHASE_S))
    alive = sum(row.alive for row in fleet.ask(GetCluster(), ClusterState).nodes)
    if alive != count + 1:
        raise RuntimeError(f"{count + 1 - alive} nodes were taken for dead.")
    fleet.loop.close()
    cluster.shutdown()


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[20, 200, 2000], metavar="AGENTS")
    counts = parser.parse_args().counts
    raise_file_limit()
    print(f"{'agents':>7} {'':20}{'s':>8}{'% CPU':>8}{'kB/s in':>12}{'kB/s out':>12}", end="")
    print(f"{'echo, ms':>10}{'MiB':>9}")
    for count in counts:
        run(count)


if __name__ == "__main__":
    main()
