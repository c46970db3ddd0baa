"""One seed, from an empty cluster to an empty cluster."""

import gc
from collections import Counter
from functools import partial
from random import Random
from typing import NamedTuple

from shoal.model.settings import Settings
from shoal.model.specs import Scope
from shoal.wire.messages.head import ActorRow, GroupRow, ListActors, ListGroups
from simulator.faults import AMBUSHES, CLIMATES, Faults
from simulator.leftovers import leftovers
from simulator.oracle import Violation
from simulator.script import Script, Workload
from simulator.world import World

_PATIENCE_S = 400.0
_MAX_EVENTS = 400_000
_SMALL = (64, 0, 64, 4, 0)  # a cluster of the seed is small, is large, or becomes either


class SeedFailed(AssertionError):
    pass


class Outcome(NamedTuple):
    seen: Counter
    events: int
    digest: int


def climate_of(seed):
    return list(CLIMATES)[seed % len(CLIMATES)]


def run_seed(seed, trace=None):
    gc.collect(1)  # the last world. Looking for garbage during a run would take a fifth of its time
    rng = Random(seed)
    world = World(rng.random(), _settings(rng, _SMALL[seed % len(_SMALL)]), trace)
    gc.disable()
    try:
        _run(world, rng, climate_of(seed), seed // len(CLIMATES))
    except Exception as error:
        raise SeedFailed(
            f"Seed {seed} ({climate_of(seed)}) at {world.clock.now:.5f} s: "
            f"{type(error).__name__}: {error}\n"
            f"Replay it with: PYTHONPATH=tests/support python -m simulator {seed} --trace"
        ) from error
    finally:
        gc.enable()
    outcome = Outcome(world.oracle.seen, world.clock.events, world.network.digest)
    world.dismantle()
    return outcome


def _settings(rng, small_cluster_nodes):
    return Settings(
        worker_lease_timeout_milliseconds=rng.choice([20, 20, 20, 0]),
        idle_worker_killing_time_threshold_ms=rng.choice([1000, 20]),
        max_lineage_bytes=rng.choice([2**30, 2**30, 5000]),
        task_retry_delay_ms=rng.choice([0, 0, 50]),
        health_check_failure_threshold=rng.choice([6, 15]),
        task_rpc_inlined_bytes_limit=rng.choice([2**20, 2**20, 0]),
        irreplaceable_object_copies=rng.choice([1, 1, 2]),
        head_restart_grace_ms=30_000,
        small_cluster_nodes=small_cluster_nodes,
    )


def _run(world, rng, climate, turn):
    shapes = [(rng.randint(2, 3), rng.choice([0, 0, 2])) for _ in range(rng.randint(2, 4))]
    is_rollout = climate in AMBUSHES  # which leaves the head's node out
    shapes[:0] = [(0, 0)] * rng.randint(is_rollout, 1)  # a head node that runs nothing
    world.workload = Workload(rng, shapes, has_estates=is_rollout)
    nodes = [world.add_node(*shape) for shape in shapes]
    settle(world, "the nodes did not join", lambda: all(n.agent.cluster.joined for n in nodes))
    faults = Faults(world, Random(rng.random()), climate, turn)
    world.on_traffic = faults.on_traffic
    for node in [nodes[0], *rng.choices(nodes, k=rng.choice([0, 0, 1, 2]))]:
        steps, seed = rng.choice([10, 25] if is_rollout else [10, 25, 50]), rng.random()
        world.add_driver(node, lambda c, n=steps, s=seed: Script(c, Scope()).run_driver(s, n))
    finish(world, faults.stop)


def finish(world, on_drivers_done=lambda: None):
    """Wait for the drivers, and see that nothing is left while they live, nor after."""

    def drivers_are_done():
        return all(driver.finished or not driver.process.alive for driver in world.drivers)

    settle(world, "a driver waits for ever", drivers_are_done)
    on_drivers_done()
    settle(world, "the head's node is not back", lambda: world.head_node.is_serving())
    world.add_driver(world.head_node, _end_what_is_detached)
    settle(world, "the head does not answer", drivers_are_done)
    settle(world, "left over", lambda: _unpin(world) or not any(leftovers(world, False)))
    for driver in world.drivers:
        driver.process.end("exited")
    settle(world, "left over after the jobs", lambda: not any(leftovers(world, True)), True)
    world.oracle.check_restarts(world.head.actors.rows.values())


def _unpin(world):
    """In place of the job's end. An actor's pickles go by themselves."""
    for client in world.live_clients():
        if client.actor is None and (client.pinned or any(_pins_of_tasks(client))):
            client.process.call_later(0, partial(_let_go_of_pickles, client))


def _pins_of_tasks(client):
    clients = client.process.world.clients
    return (o.remains for o in client.owners() if o.remains.pinned and not clients[o.id].actor)


def _let_go_of_pickles(client):
    client.drop(list(client.pinned.values()))
    client.pinned.clear()
    for remains in _pins_of_tasks(client):
        remains.unpin()


def _end_what_is_detached(client):
    for row in (yield from client.ask(ListGroups(), list[GroupRow])):
        if row.spec.detached:
            client.oracle.on_group_removed(row.spec.id)
            client.owner.groups.remove(row.spec.id)
    for row in (yield from client.ask(ListActors(), list[ActorRow])):
        if row.spec.detached:
            yield from client.kill_actor(row.spec.id, restart=False)


def settle(world, complaint, condition, drivers_have_ended=False):
    began = world.clock.now
    while not condition():
        waited_s = world.clock.now - began
        if waited_s > _PATIENCE_S or world.clock.events > _MAX_EVENTS:
            lines = "\n  ".join(leftovers(world, drivers_have_ended))
            raise Violation(f"{complaint}, after {waited_s:.0f} s:\n  {lines}")
        world.clock.run_for(0.05 + min(waited_s / 8, 1.0))
