"""The real head and the real agent, each in a simulated process."""

from functools import partial
from random import Random

from shoal.head.head import Head
from shoal.model.claims import RECALLED
from shoal.model.resources import (
    CPU,
    GPU,
    NODE_ID_LABEL,
    OBJECT_STORE_MEMORY,
    UNIT,
    Capacity,
    NodeInfo,
    to_amounts,
)
from shoal.node.agent import Agent
from shoal.node.spawning import Environment
from shoal.wire.host import HEAD_ID
from shoal.wire.messages.processes import Membership
from simulator.process import Process
from simulator.script import SLOT
from simulator.store import Store
from simulator.worker import Worker


class MemoryJournal:
    def __init__(self):
        self._records = {}

    def read(self, kind):
        return iter([(key, value) for (each, key), value in self._records.items() if each == kind])

    def keys(self, kind):
        return [key for key, _ in self.read(kind)]

    def get(self, kind, key):
        return self._records.get((kind, key))

    def room_bytes(self, _large):
        return 2**40

    def write(self, changes):
        for name, value in changes.items():
            self._records.pop(name, None)
            if value is not None:
                self._records[name] = value


def start_head(world):
    process = Process(world, world.network.machines[HEAD_ID], "head", HEAD_ID)
    process.receiver = Head(process, world.journal, world.settings, Random(world.rng.random()))
    process.flush()
    return process.receiver


class Child:
    """A worker as its agent sees it."""

    def __init__(self, process):
        self.process = process
        self.pid = int(process.name[1:])
        self.label = ""
        self.link = None
        self._claims = 0

    def kill(self):
        if self.process.alive:
            world = self.process.world
            world.oracle.on_kill_by_agent(self.process)
            end = partial(self.process.end, "was killed by its agent", violent=True)
            world.clock.after(world.rng.random() * 0.002, end)

    def claim(self):
        self._claims += 1
        return self._claims

    def reset_claims(self):
        self._claims = 0

    def count_claims(self):
        return self._claims

    def recall_claims(self):
        self._claims += RECALLED
        return self._claims - RECALLED


class Node:
    """An agent, and its `Spawner`."""

    def __init__(self, world, machine, cpus, gpus):
        number = len(world.nodes)
        self.world = world
        self.machine = machine
        self.shape = cpus, gpus
        self.left_in_order = False
        self.id = b"node%04d\0\1\n\0\0%c" % (number, number)
        self.process = process = Process(world, machine, f"n{number}", self.id)
        amounts = dict(to_amounts({CPU: cpus, GPU: gpus, SLOT: 1000, OBJECT_STORE_MEMORY: 2**30}))
        self.info = NodeInfo(
            self.id,
            Capacity(amounts, [UNIT] * gpus),
            {NODE_ID_LABEL: self.id.hex()},
            process.name,
            is_head=machine is world.network.machines[HEAD_ID],
            gpu_ids=[str(index) for index in range(gpus)],
            transfer_port=1,
            started_at=process.wall_time(),
        )
        cluster_id = world.head.identity.cluster_id
        self.membership = Membership(cluster_id, world.settings, self.info, ("head", 1))
        make_store, rng = partial(Store, process), Random(world.rng.random())
        self.agent = process.receiver = Agent(
            process, self.membership, self, make_store, self._exit, rng
        )
        process.on_exit.append(self._end_children)
        process.call_later(0, self.agent.cluster.start)

    def is_serving(self):
        return self.process.alive and self.agent.cluster.joined

    def _exit(self, status, reason):
        self.left_in_order = not status and "deadline" not in reason
        if not self.left_in_order:
            self.world.lose(self)
        self.process.exit_soon(f"exited: {reason}")

    def _end_children(self, _how):
        for child in list(self.machine.processes):
            if child.name.startswith("w"):
                end = partial(child.end, "ended with its agent", violent=True)
                self.world.clock.after(self.world.rng.random() * 0.005, end)

    def prepare(self, runtime_env, _job, done):
        if runtime_env:
            self.process.call_later(self.world.rng.random() * 0.2, partial(done, Environment()))
        else:
            done(Environment())

    def spawn(self, setup, _python, receiver, on_exit):
        world = self.world
        process = world.new_process(self, "w")
        process.stall(0.001 + world.rng.random() ** 8 * 0.1)
        child = Child(process)
        child.link, link = world.network.pair(self.process, receiver, process, None)
        Worker(process, self, link, setup, child.claim)

        def report(how):
            self.process.call_later(world.rng.random() * 0.002, partial(on_exit, how))

        process.on_exit.append(report)
        return child

    def end_job(self, _job_id):
        """Nothing is preloaded for simulated workers."""

    def flush_output(self):
        """Simulated workers print nothing."""
