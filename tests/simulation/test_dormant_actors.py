"""Rebuilding the result of an actor whose last handle has gone."""

import pickle

import pytest

from shoal.model.errors import ActorDiedError
from shoal.model.specs import TaskSpec
from shoal.wire.messages.head import ActorRow, FindActor
from simulator.client import LARGE
from simulator.invoker import Raised
from simulator.scenario import Scenario, sleeps, until


def orphaned_result(world, client, **options):
    """Returns the actor's id, and its stored result. Its handle has just been let go."""
    actor_id, handle = yield from world.create_actor(client, **options)
    ref = yield from world.submit(client, sleeps(0, LARGE), actor_id=actor_id)
    yield lambda: ref.entry.value is not None
    client.drop([handle])
    yield lambda: not handle.entry.count
    return actor_id, ref


def lose(world, client, ref):
    world.oracle.happened["damage"] += 1
    value = ref.entry.value
    for node in map(world.nodes.get, value.nodes):
        node.process.call_later(0, lambda node=node: node.agent.store.drop(value.key))
    yield lambda: ref.entry.value is not value


def is_idle(world):
    return all(node.agent.ledger.is_idle() for node in world.live_nodes())


@pytest.mark.parametrize("head_restarts", ["never", "at once", "later", "as it wakes"])
@pytest.mark.parametrize("pause_s", [0, 0.001, 1])
def test_it_wakes_for_each_loss_uncharged_and_holds_nothing_between(pause_s, head_restarts):
    world = Scenario(0, 1)

    def restart_head(when):
        if when == head_restarts:
            world.restart_head(0.1)

    def driver(client):
        actor_id, ref = yield from orphaned_result(world, client, max_restarts=1)
        for _ in range(2):
            restart_head("at once")
            yield from client.process.sleep(pause_s)
            restart_head("later")
            yield from lose(world, client, ref)
            restart_head("as it wakes")
            yield from world.value(client, ref)
            yield from until(client, lambda: is_idle(world))
        assert world.starts(ref) == 3
        assert world.head.actors.rows[actor_id].restarts == 0
        client.drop([ref])

    world.drive(driver)


def test_its_name_is_free_for_good():
    world = Scenario(0, 2)

    def driver(client):
        _, ref = yield from orphaned_result(world, client, max_restarts=-1, name="clerk")
        heir_id, heir = yield from world.create_actor(client, name="clerk")
        yield from lose(world, client, ref)
        yield from world.value(client, ref)
        world.restart_head(0.1)
        client.drop([ref])
        yield from client.process.sleep(1)
        found = yield from client.ask(FindActor("clerk", ""), ActorRow)
        assert found.spec.id == heir_id
        client.drop([heir])

    world.drive(driver)


def test_it_keeps_the_objects_that_its_constructor_needs_but_no_other_actor():
    world = Scenario(0, 2)

    def driver(client):
        table = yield from client.put(1, [], LARGE)
        _, helper = yield from world.create_actor(client)
        _, ref = yield from orphaned_result(world, client, max_restarts=-1, nested=[table, helper])
        client.drop([table, helper])
        yield from until(client, lambda: is_idle(world))
        assert table.entry.count == 1
        yield from lose(world, client, ref)
        yield from world.value(client, ref)
        client.drop([ref])

    world.drive(driver)


@pytest.mark.parametrize("killed", [False, True])
def test_one_that_cannot_restart_or_was_killed_stays_dead(killed):
    world = Scenario(0, 1)

    def driver(client):
        actor_id, ref = yield from orphaned_result(world, client, max_restarts=int(killed))
        if killed:
            yield from client.kill_actor(actor_id, restart=False)
        yield from until(client, lambda: is_idle(world) and not world.head.actors.recipes)
        yield from lose(world, client, ref)
        failed = yield from client.get(ref)
        assert type(pickle.loads(failed.data)) is ActorDiedError
        client.drop([ref])

    world.drive(driver)


def test_a_call_that_waits_to_be_retried_keeps_its_actor():
    world = Scenario(0, 1, task_retry_delay_ms=500)

    def fails_once(_worker, _refs):
        world.workload.programs["flaky"] = sleeps(0)
        raise Raised
        yield

    def driver(client):
        world.workload.programs["flaky"] = fails_once
        actor_id, handle = yield from world.create_actor(client)
        spec = TaskSpec("flaky", "flaky", max_retries=1, retry_exceptions=True)
        (ref,), _ = yield from client.submit(spec, 0, actor_id=actor_id)
        client.drop([handle])
        yield from world.value(client, ref)
        assert world.starts(ref) == 2
        client.drop([ref])

    world.drive(driver)
