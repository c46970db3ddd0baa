"""One simulated cluster."""

import enum
from collections import Counter
from functools import partial
from random import Random

from msgspec import Struct

from shoal.model import ids
from shoal.model.specs import JobSpec
from shoal.wire.head_client import HeadClient
from shoal.wire.host import HEAD_ID
from shoal.wire.messages.head import CREATED, GroupUpdate
from shoal.wire.messages.nodes import AskForNeighbours, Heartbeat, LoadReport, Loads
from shoal.wire.messages.processes import Attach, Attached, NodeGone
from simulator.client import Client
from simulator.clock import Clock
from simulator.daemons import MemoryJournal, Node, start_head
from simulator.network import Machine, Network
from simulator.oracle import Oracle
from simulator.process import Process

_ROUTINE = (AskForNeighbours, Heartbeat, LoadReport, Loads)


class World:
    def __init__(self, seed, settings, trace=None):
        self.rng = Random(seed)
        self.settings = settings
        self.clock = Clock()
        self.network = Network(self.clock, Random(self.rng.random()))
        self.oracle = Oracle(self)
        self.journal = MemoryJournal()
        self.workload = None
        self.on_traffic = lambda message: None
        self.nodes = {}
        self.clients = {}
        self.drivers = []
        self.lost_nodes = {}  # killed, or declared dead, and not by an orderly drain
        self.draining = {}
        self.silence_s = Counter()  # how long each node has been frozen or cut off
        self.delayed_until = 0.0  # news may be slow until then
        self._trace = trace
        self._replaced = set()
        self._declared = set()
        self._process_count = 0
        self._admin = None
        self.network.on_send, self.network.on_receive = self._on_send, self._on_receive
        self.network.machines[HEAD_ID] = Machine()
        self.head = start_head(self)
        self.head_node = None

    def dismantle(self):
        """The collector cannot see through the tasks of a dead process, which would keep it all."""
        parts = [self, self.oracle, self.network, self.clock]
        for client in self.clients.values():
            parts += [client, client.process]
            for owner in client.owners():
                parts += [owner, owner.tasks, owner.references, owner.peers]
        for node in self.nodes.values():
            parts += [node, node.process, node.agent]
        for part in parts:
            vars(part).clear()

    # Members

    def add_node(self, cpus, gpus=0, machine=None):
        """The first is the head's."""
        machine = machine or (Machine() if self.nodes else self.network.machines[HEAD_ID])
        node = Node(self, machine, cpus, gpus)
        self.nodes[node.id], self.network.machines[node.id] = node, machine
        if node.info.is_head:
            self.head_node = node
        return node

    def new_process(self, node, letter):
        self._process_count += 1
        name = f"{letter}{self._process_count}"
        return Process(self, node.machine, name, name.encode().ljust(8, b"_") + node.id)

    def add_driver(self, node, program):
        """`program` takes the driver's client, and gives the steps of its thread."""
        process = self.new_process(node, "d")
        theirs, link = self.network.pair(node.process, node.agent, process, None)
        theirs.peer, attached = process.id, []
        client = Client(process, node, link, JobSpec(process.id, ""))
        client.owner.routes[Attached] = lambda _link, message: attached.append(message)
        client.finished = False

        def run():
            link.send(Attach(client.job))
            yield attached.__len__
            yield from program(client)
            client.finished = True

        process.start_thread(run())
        self.drivers.append(client)
        return client

    def live_nodes(self):
        return [node for node in self.nodes.values() if node.process.alive]

    def live_clients(self):
        return [client for client in self.clients.values() if client.process.alive]

    def ask_as_admin(self, request):
        if self._admin is None:
            process = Process(self, Machine(), "admin", b"")
            self._admin = process, HeadClient(process, ("head", 1))
        process, head = self._admin
        process.call_later(0, partial(head.request, request))

    def can_talk(self, one, other):
        cut_until = one.machine.cut_until.get(other.machine, 0.0)
        return other.alive and self.clock.now >= max(cut_until, other.machine.frozen_until)

    # Losses

    def replace(self, node, within_s=2):
        """As the operator would."""
        if node not in self._replaced and not node.info.is_head:
            self._replaced.add(node)
            self.clock.after(self.rng.random() ** 2 * within_s, partial(self.add_node, *node.shape))

    def note_delay(self, seconds):
        self.delayed_until = max(self.delayed_until, self.clock.now + seconds)

    def on_drain(self, node, deadline_s):
        """A drain excuses nothing until its actors' patience ends, after two thirds of its time."""

        def run_out():
            self.oracle.happened["deadline"] += node.process.alive

        self.draining[node] = None
        self.clock.after(0.66 * deadline_s, run_out)

    def lose(self, node):
        if node.id not in self.lost_nodes:
            self.lost_nodes[node.id] = node
            self.oracle.happened["lost node"] += 1
            self.replace(node)
        for client in self.live_clients():
            if client.node is node:
                self.oracle.expose(client)

    def was_silent(self, node):
        settings = self.settings
        period_s = settings.health_check_period_ms / 1000
        return self.silence_s[node] >= (settings.health_check_failure_threshold - 2) * period_s

    def restart_head(self, after_s):
        """If its node has died too, both come back on a new machine."""

        def start():
            if not self.head_node.process.alive:
                machine = self.network.machines[HEAD_ID] = Machine()
                self.add_node(*self.head_node.shape, machine)
            self.head = start_head(self)
            lost = [text for text, fact in known.items() if _facts(self.head).get(text) != fact]
            self.oracle.require(not lost, f"the journal lacks {self.describe(lost)}")

        if self.head.host.alive:
            self.note_delay(after_s + 1)
            known = _facts(self.head)
            self.head.host.end("was killed", violent=True)
            self.clock.after(after_s, start)

    # Watching

    def _on_send(self, link, messages):
        if link.process.id != HEAD_ID:
            return
        head = link.process.receiver
        for message in messages:
            kind = type(message)
            if kind is NodeGone or len(self._declared) != len(head.nodes.dead):
                self._note_dead_nodes(head)
            if kind is GroupUpdate and message.state == CREATED:
                self._check_group(head.groups.rows[message.id], message.placed)

    def _note_dead_nodes(self, head):
        for node_id, row in head.nodes.dead.items():
            if node_id not in self._declared:
                self._declared.add(node_id)
                node = self.nodes[node_id]
                self.oracle.on_node_dead(node, row.death_reason)
                if not node.left_in_order:
                    self.lose(node)

    def _check_group(self, row, placed):
        require, spec, name = self.oracle.require, row.spec, self.name_of(row.spec.id)
        self.oracle.seen["group"] += 1
        require(len(placed) == len(spec.bundles), f"group {name} was created in part")
        wanted = {"STRICT_PACK": 1, "STRICT_SPREAD": len(placed)}.get(spec.strategy)
        require(wanted in (None, len(set(placed.values()))), f"{name} is not {spec.strategy}")
        for index, node_id in placed.items():
            held = self.nodes[node_id].agent.ledger.bundles().get(spec.id, ())
            require(index in held, f"bundle {index} of {name} is not reserved")

    def _on_receive(self, link, messages):
        for message in messages:
            if type(message) not in _ROUTINE:
                self.on_traffic(message)
            if self._trace and type(message) is not Heartbeat:
                sender = link.other.process.name
                self.log(f"{sender} > {link.process.name} {self.describe(message)[:400]}")

    def log(self, text):
        if self._trace:
            self._trace(f"{self.clock.now:10.5f} {text}")

    def name_of(self, some_id):
        """w7 is a worker, w7#3.1 the second result of its third task, and w7#3.1@2 a store key."""
        if some_id in self.nodes:
            return self.nodes[some_id].info.name
        if some_id[8:] in self.nodes:
            return some_id[:8].rstrip(b"_").decode()
        if some_id[20:] in self.nodes:
            index = "actor" if ids.is_actor_id(some_id) else ids.index_of(some_id)
            number = int.from_bytes(some_id[:8], "big")
            return f"{self.name_of(ids.owner_of(some_id))}#{number}.{index}"
        if some_id[24:] in self.nodes:
            return f"{self.name_of(some_id[4:])}@{int.from_bytes(some_id[:4], 'big')}"
        return some_id.decode() if some_id.isalpha() else f"<{len(some_id)}>"

    def describe(self, value):
        if isinstance(value, bytes):
            return self.name_of(value)
        if isinstance(value, Struct):
            fields = [getattr(value, name) for name in value.__struct_fields__]
            return f"{type(value).__name__}({self.describe(fields)[1:-1]})"
        if isinstance(value, dict):
            pairs = (f"{self.describe(key)}: {self.describe(each)}" for key, each in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, (list, tuple)):
            return f"[{', '.join(map(self.describe, value))}]"
        return value.name if isinstance(value, enum.Enum) else str(value)


def _facts(head):
    """What a head may have told others, and so must know after a restart."""
    facts = {("dead", node_id): True for node_id in head.nodes.dead}
    facts |= {("job", key): bool(row.ended_at) for key, row in head.jobs.rows.items()}
    facts |= {("group", key): True for key in head.groups.rows}
    facts |= {("heir", key): row.heir for key, row in head.actors.heirs.rows.items()}
    for key, row in head.actors.rows.items():
        facts["actor", key] = row.restarts, row.worker_id
    return facts
