"""A cluster in which nothing happens but what a test does, for staging one exact race."""

import math
from functools import partial
from random import Random

from shoal.model import ids
from shoal.model.resources import CPU, Demand, to_amounts
from shoal.model.settings import Settings
from shoal.model.specs import ActorSpec, Scope, TaskSpec
from simulator.client import TINY
from simulator.run import finish, settle
from simulator.script import SLOT, Workload
from simulator.world import World


class Scenario(World):
    """The first node is the head's. The oracle watches here as it does in a seeded run."""

    def __init__(self, *cpus, trace=None, **settings):
        super().__init__(0, Settings(**settings), trace)
        self.network.slow_share = self.network.lag_share = 0
        self.network.reply_window = math.inf
        self.workload = Workload(Random(0), [])
        self.workload.features, self.workload.longest_pause_s = set(), 0.001
        self.members = [self.add_node(count) for count in cpus]
        self.run_until(lambda: all(node.is_serving() for node in self.members))

    def run_until(self, condition):
        settle(self, "it did not come about", condition)

    def drive(self, program, node=None):
        """Run a driver to its end, and see that nothing is left over."""
        driver = self.add_driver(node or self.head_node, program)
        finish(self)
        assert driver.finished

    def submit(
        self,
        client,
        program,
        top=(),
        nested=(),
        node=None,
        scope=None,
        actor_id=None,
        retries=3,
        code_id=None,
    ):
        """`program(worker, refs)` may return the references inside its result, and its size."""
        name = program.__name__
        self.workload.programs[name] = program
        demand = Demand(to_amounts({CPU: 1})) if node is None else _on(node)
        code_id = b"" if actor_id else code_id or name.encode()
        spec = TaskSpec(name, name, code_id, demand, scope or Scope(), max_retries=retries)
        refs, _ = yield from client.submit(spec, 0, top, nested, TINY, actor_id)
        return refs[0]

    def create_actor(self, client, node=None, nested=(), detached=False, **options):
        """Returns its id and its handle."""
        actor_id = client.owner.new_id(ids.ACTOR_INDEX)
        demand = Demand(to_amounts({CPU: 1})) if node is None else _on(node)
        scope = Scope(detached=detached)
        spec = ActorSpec(
            actor_id, client.job.id, "A", b"A", b"", demand, scope, detached=detached, **options
        )
        return actor_id, (yield from client.create_actor(spec, 0, (), nested))

    def value(self, client, ref):
        """Returns the references inside it."""
        result = yield from client.get(ref)
        assert type(result) is tuple, result
        return result[1]

    def starts(self, ref):
        return len(self.oracle.tasks[ids.task_of(ref.id)].runs)

    def host_of(self, ref):
        """The process in which its owner works."""
        owner_id = ids.owner_of(ref.id)
        hosts = [c for c in self.live_clients() if any(o.id == owner_id for o in c.owners())]
        return hosts[-1]

    def when(self, kind, action):
        """Once, while the next such message is on its way. `action` gets the sender's link."""

        def on_send(link, messages):
            earlier(link, messages)
            if actions and kind in map(type, messages):
                self.clock.after(0, partial(actions.pop(), link))

        earlier, self.network.on_send, actions = self.network.on_send, on_send, [action]

    def reset(self, link):
        self.oracle.on_reset([link.process, link.other.process])
        link.reset()

    def kill(self, process):
        self.oracle.happened["killed"] += 1
        if process.id in self.nodes:
            self.lose(self.nodes[process.id])
        process.end("was killed")

    def drain(self, node, deadline_s):
        self.on_drain(node, deadline_s)
        node.process.call_later(0, lambda: node.agent.draining.begin(deadline_s, "a test"))

    def unlink(self, node, seconds):
        """Its agent stays without a link to the head, while its other processes keep theirs."""
        head = node.agent.cluster.head
        head._pause_s = seconds
        head.link.reset()


def _on(node):
    return Demand(to_amounts({SLOT: 1}), node_id=node.id)


def sleeps(seconds, size=TINY):
    def program(worker, _refs):
        yield from worker.process.sleep(seconds)
        return [], size

    program.__name__ = f"sleep {seconds} s for {size} bytes"
    return program


def until(client, condition, every_s=0.00005):
    """For a condition outside the client's own process."""
    while not condition():
        yield from client.process.sleep(every_s)
