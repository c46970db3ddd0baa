"""What goes wrong, and when. A run has one climate, so that a fault excuses as little as it can."""

import math
from functools import partial

from shoal.model import ids
from shoal.wire.host import HEAD_ID
from shoal.wire.messages.head import DrainNode
from shoal.wire.messages.leases import Cause
from simulator.ambushes import DEADLY, HARMLESS, OF_THE_HEAD, Ambushes

_HARMLESS = ["evict", "stall", "slow_dials", "join"]
_HEAD = ["restart_head", "restart_head", "stall_head", "reset_head_link"]
_PROCESSES = ["kill_worker", "kill_worker", "kill_worker", "kill_driver", "run_out_of_memory"]
_NODES = ["kill_node", "kill_node", "vanish_node", "freeze_node", "damage", "hasty_drain"]
_NETWORK = ["partition", "reset"]
_ROLLOUT = ["roll", "roll", "roll", "roll", "drain_all", "slow_dials"]
CLIMATES = {
    "calm": _HARMLESS,
    "drains": ["drain", "drain", *_HARMLESS],
    "head": [*_HEAD, "join"],
    "head and drains": [*_HEAD, "drain", "drain"],
    "processes": [*_PROCESSES, "stall"],
    "nodes": [*_NODES, "evict"],
    "network": _NETWORK,
    "head and deaths": [*_HEAD, "kill_worker", "kill_driver", "kill_node", "kill_head_node"],
    "drains and deaths": ["drain", "drain", "hasty_drain", "kill_worker", "kill_node"],
    "storm": [*_HARMLESS, *_HEAD, *_PROCESSES, *_NODES, *_NETWORK, "drain", "kill_head_node"],
    "rollouts": _ROLLOUT,
    "rollouts and head": _ROLLOUT,
    "rollouts and deaths": _ROLLOUT,
}
AMBUSHES = {
    "rollouts": HARMLESS,
    "rollouts and head": [*OF_THE_HEAD, "drain_heir", "drain_peer"],
    "rollouts and deaths": [*DEADLY, "drain_heir", "drain_peer", "restart_head"],
}
_NO_DEADLINE_S = 1e6


class Faults(Ambushes):
    def __init__(self, world, rng, climate, turn):
        """A climate's runs take turns at the first fault, so that luck leaves no kind out."""
        self._world = world
        self._rng = rng
        self._kinds = CLIMATES[climate]
        self._first = self._kinds[turn % len(self._kinds)]
        self._left = rng.choice([6, 12] if climate in AMBUSHES else [1, 3, 6, 12])
        # Counted in messages and not in seconds, so that faults strike where things happen.
        self._gap = rng.choice([50, 150, 400])
        self._countdown = rng.randrange(400)
        self._wakings_left = 6 * ("damage" in self._kinds)
        self._lie_in_wait(AMBUSHES.get(climate, []), turn)
        if climate in AMBUSHES:  # a rollout goes by the clock, so that actors settle in between
            self._countdown = math.inf
            self._roll_on(rng.choice([0.3, 0.6, 1.2]))

    def _roll_on(self, gap_s):
        def go_on():
            if self._left:
                self._left -= 1
                self._strike()
                self._roll_on(gap_s)

        self._world.clock.after(gap_s * self._rng.random(), go_on)

    def on_traffic(self, message):
        self._watch(message)
        self._countdown -= 1
        if self._wakings_left and self._rng.random() < 0.1:
            self._damage_a_dormant_actor_s_result()
        if self._countdown < 0 < self._left:
            rng = self._rng
            self._left -= 1
            self._countdown = rng.randrange(rng.choice([10, self._gap, self._gap]))
            self._world.clock.after(rng.random() * 0.001, self._strike)

    def stop(self):
        self._left = self._wakings_left = self._ambushes_left = 0

    def _strike(self):
        kind, self._first = self._first or self._rng.choice(self._kinds), None
        self._hit(kind)

    def _hit(self, kind):
        self._world.log(f"FAULT {kind}")
        self._world.oracle.seen[kind] += 1
        getattr(self, kind)()

    def _pick(self, choices):
        return [self._rng.choice(choices)] if choices else []

    def _a_node(self):
        """Never the head's."""
        nodes = [node for node in self._world.live_nodes() if not node.info.is_head]
        busy = [node for node in nodes if node.agent.store.primary or node.agent.hosting.actors]
        return self._pick(nodes + 3 * busy)

    def _duration_s(self):
        return self._rng.choice([0.05, 0.5, 2, 20]) * self._rng.random()

    # These lose nothing

    def evict(self):
        for node in self._world.live_nodes():
            node.process.call_later(0, partial(self._evict, node.agent.store))

    def _evict(self, store):
        for key in store.evictable():
            if self._rng.random() < 0.5:
                store.drop(key)

    def stall(self):
        for client in self._pick(self._world.live_clients()):
            client.process.stall(self._duration_s())

    def _stall_a_driver(self):
        for driver in self._pick(self._world.drivers):
            driver.process.stall(self._duration_s())

    def slow_dials(self):
        network = self._world.network
        network.dial_delay_s = self._rng.random()
        self._world.clock.after(0.02, partial(setattr, network, "dial_delay_s", 0.0))

    def join(self):
        self._world.add_node(2, self._rng.choice([0, 1]))

    def drain(self, deadline_s=_NO_DEADLINE_S):
        for node in self._a_node():
            self._drain(node, deadline_s)
            if self._rng.random() < 0.3:
                self._world.clock.after(self._rng.random() * 0.01, self._stall_a_driver)

    def _drain(self, node, deadline_s=_NO_DEADLINE_S):
        if node.agent.cluster.joined and self._rng.random() < 0.5:
            self._world.ask_as_admin(DrainNode(node.id, deadline_s))
        else:
            begin = partial(node.agent.draining.begin, deadline_s, "it got SIGTERM")
            node.process.call_later(0, begin)
        self._world.on_drain(node, deadline_s)
        self._world.replace(node)

    def _staying(self):
        world = self._world
        return [n for n in world.live_nodes() if not (n.info.is_head or n in world.draining)]

    def roll(self):
        """Most often one whose workers others need."""
        staying = self._staying()
        needed = [each.node for each in self._workers() if each.is_in_use()]
        for node in self._pick(staying + 3 * [node for node in needed if node in staying]):
            if self._rng.random() < 0.6:
                self._world.replace(node, within_s=0)
            self._drain(node)

    def drain_all(self):
        for node in self._staying():
            self._drain(node)

    def restart_head(self):
        self._world.restart_head(self._duration_s())

    def stall_head(self):
        self._world.head.host.stall(self._duration_s())

    def reset_head_link(self):
        links = [link for link in self._links() if link.peer == HEAD_ID]
        busy = [link for link in links if link.is_busy() or link.other.is_busy()]
        for link in self._pick(busy or links):
            link.reset()

    # These may

    def kill_worker(self):
        workers = [each for each in self._world.live_clients() if each.is_worker]
        busy = [each for each in workers if each.inbox.active or each.references.lent]
        for worker in self._pick(workers + 3 * busy):
            self._kill(worker.process)

    def kill_driver(self):
        for driver in self._pick(self._world.drivers[1:]):
            self._kill(driver.process)

    def _kill(self, process):
        self._world.oracle.happened["killed"] += 1
        process.end("was killed", violent=True)

    def kill_node(self):
        for node in self._a_node():
            self._world.lose(node)
            self._kill(node.process)

    def vanish_node(self):
        for node in self._a_node():
            self._end_machine(node, vanish=True)

    def kill_head_node(self):
        if self._world.head.host.alive and self._world.head_node.process.alive:
            self._world.restart_head(self._duration_s())
            self._end_machine(self._world.head_node, vanish=self._rng.random() < 0.5)

    def _end_machine(self, node, vanish):
        """When a machine vanishes, no connection closes."""
        self._world.lose(node)
        node.machine.vanished = vanish
        self._world.note_delay(math.inf if vanish else 0)
        for process in list(node.machine.processes):
            self._kill(process)

    def run_out_of_memory(self):
        for node in self._pick(
            [node for node in self._world.live_nodes() if node.agent.leases.all]
        ):
            cause = self._rng.choice([Cause.OUT_OF_MEMORY, Cause.CROWDED_OUT])
            self._world.oracle.happened.update(["memory", "killed"])
            node.process.call_later(0, partial(self._kill_for_memory, node.agent, cause))

    def _kill_for_memory(self, agent, cause):
        for worker in self._pick([each for each in agent.pool.by_id.values() if each.tenant]):
            agent.pool.kill(worker, cause, "its node ran out of memory.")

    def freeze_node(self):
        for node in self._a_node():
            seconds, machine = self._duration_s(), node.machine
            self._world.silence_s[node] += seconds
            if self._rng.random() < 0.3:
                node.process.stall(seconds)
                continue
            machine.frozen_until = max(machine.frozen_until, self._world.clock.now + seconds)
            for process in machine.processes:
                process.stall(seconds)

    def hasty_drain(self):
        self.drain(self._rng.choice([0, 0.1, 1]))

    def damage(self):
        for node in self._pick(self._world.live_nodes()):
            for key in self._pick(list(node.agent.store.primary)):
                self._drop(node, key)

    def _damage_a_dormant_actor_s_result(self):
        """Chance alone would seldom wake one."""
        world = self._world
        if dormant := {row.spec.id for row in world.head.actors.living() if row.dormant}:
            results = [
                (node, key)
                for node in world.live_nodes()
                for key in node.agent.store.primary
                if (task := world.oracle.tasks.get(ids.task_of(ids.object_of_key(key))))
                and task.actor_id in dormant
            ]
            for node, key in self._pick(results):
                self._wakings_left -= 1
                self._drop(node, key)

    def _drop(self, node, key):
        self._world.oracle.happened["damage"] += 1
        node.process.call_later(0, partial(node.agent.store.drop, key))

    def partition(self):
        for node in self._a_node():
            seconds, others = (
                self._duration_s(),
                [each.machine for each in self._world.live_nodes()],
            )
            until = self._world.clock.now + seconds
            self._world.silence_s[node] += 3 * seconds
            self._world.note_delay(2 * seconds)
            for other in others if self._rng.random() < 0.5 else self._pick(others):
                for one, two in ((node.machine, other), (other, node.machine)):
                    one.cut_until[two] = max(one.cut_until.get(two, 0.0), until)

    def reset(self):
        self._reset_one(self._links())

    def _reset_one(self, links):
        links = [link for link in links if link.peer != HEAD_ID]
        for link in self._pick([link for link in links if link.is_busy()] or links):
            if link.process.id != HEAD_ID:
                self._world.oracle.on_reset([link.process, link.other.process])
            link.reset()

    def _links(self):
        """Those that run over TCP."""
        return [
            link
            for process in self._world.network.listeners.values()
            for link in process.links
            if link.established
            and link.other.established
            and (link.far_machine is not process.machine or link.peer == HEAD_ID)
        ]
