"""References that travel in two forms at once, or arrive late, or outlive their job."""

import pytest

from shoal.model.specs import Scope
from shoal.wire.messages.processes import Spent
from simulator.client import LARGE, TINY
from simulator.scenario import Scenario, sleeps, until


def pass_on(_worker, refs):
    yield from ()
    return refs, TINY


def keep_in_lineage(_worker, _refs):
    yield from ()
    return [], LARGE


def test_a_result_keeps_alive_a_reference_that_its_owner_already_has_in_carried_form():
    world = Scenario(4)

    def return_unfinished(worker, refs):
        inner = yield from world.submit(worker, sleeps(0.1))
        refs.append(inner)
        yield from world.value(worker, inner)
        # The caller gets it with its value by another way, and the result has it without.
        carried.append(world.drivers[0].import_ref(inner.id, inner.entry.value))
        value, inner.entry.value = inner.entry.value, None
        worker.process.call_later(0, lambda: worker.references.resolve(inner.entry, value))
        return [inner], TINY

    def read(worker, refs):
        yield from world.value(worker, refs[0])

    def driver(client):
        outer = yield from world.submit(client, return_unfinished)
        yield from client.process.sleep(0.5)
        reader = yield from world.submit(client, read, top=[outer], node=world.head_node)
        yield from world.value(client, reader)
        client.drop([outer, reader, *carried])

    carried = []
    world.drive(driver)
    assert world.oracle.seen["borrowed value"] >= 2


def test_a_carried_reference_that_comes_home_does_not_run_its_task_again():
    world = Scenario(4)

    def driver(client):
        small = yield from world.submit(client, sleeps(0.5))
        large = yield from world.submit(client, keep_in_lineage, nested=[small])
        yield from world.value(client, small)
        box = yield from world.submit(client, pass_on, nested=[small])
        client.drop([small])
        yield from client.process.sleep(0.5)
        (again,) = yield from world.value(client, box)
        yield from world.value(client, again)
        assert world.starts(again) == 1
        client.drop([large, box, again])

    world.drive(driver)


def test_a_late_borrower_does_not_bring_back_what_only_lineage_keeps():
    world = Scenario(2, 2)

    def driver(client):
        first = yield from world.submit(client, sleeps(0, LARGE))
        second = yield from world.submit(client, keep_in_lineage, top=[first])
        yield from world.value(client, second)
        node = world.members[1]
        actor_id, handle = yield from world.create_actor(client, node, nested=[first])
        client.drop([first])
        record = world.oracle.actors[actor_id]
        yield from until(client, lambda: record.incarnations)
        yield from client.kill_actor(actor_id, restart=False)
        yield from client.process.sleep(1)
        assert world.starts(first) == 1
        client.drop([second, handle])

    world.drive(driver)


def test_what_a_detached_actor_s_task_owns_on_another_node_outlives_the_job():
    world = Scenario(1, 1)
    kept = []

    def make(worker, refs):
        refs.append((yield from worker.put(7, [], LARGE)))
        return refs, TINY

    def collect(actor, refs):
        scope = Scope(depth=1, detached=True)
        refs.append((yield from world.submit(actor, make, node=world.members[1], scope=scope)))
        kept.extend((yield from world.value(actor, refs[0])))

    def use(actor, refs):
        refs += kept
        yield from world.value(actor, kept[0])

    def first_job(client):
        actor_id, _ = yield from world.create_actor(client, world.head_node, detached=True)
        ref = yield from world.submit(client, collect, actor_id=actor_id)
        yield from world.value(client, ref)
        yield from client.process.sleep(0.1)
        client.process.exit_soon("exited")

    def second_job(client):
        (actor_id,) = world.oracle.actors
        ref = yield from world.submit(client, use, actor_id=actor_id)
        yield from world.value(client, ref)
        client.drop([ref])

    world.add_driver(world.head_node, first_job)
    world.clock.run_for(5)
    world.drive(second_job)
    assert world.oracle.seen["actor call"] == 2


def test_a_worker_that_finishes_just_after_its_job_ends_too_whatever_it_owns():
    world = Scenario(1)

    def pin_and_outlive_the_job(worker, _refs):
        worker.owner.creation.holds[b"pinned"] = []  # as a reference in a user's own pickle does
        world.drivers[0].process.end("exited")
        yield from worker.process.sleep(0.1)

    world.add_driver(world.head_node, lambda client: world.submit(client, pin_and_outlive_the_job))
    world.clock.run_for(30)
    assert world.oracle.seen["task"] == 1 and not world.live_clients()


def _from_a_busy_owner(world, actor):
    """Returns a reference that only `actor` holds, and whose owner then answers no one."""

    def make(worker, refs):
        refs.append((yield from worker.put(7, [], LARGE)))
        worker.process.call_later(0.05, lambda: worker.process.stall(1))
        return refs, TINY

    box = yield from world.submit(actor, make, node=world.members[2])
    refs = yield from world.value(actor, box)
    actor.drop([box])
    yield from actor.process.sleep(0.1)
    return refs


@pytest.mark.parametrize("end", ["its last handle is dropped", "its node is drained"])
def test_an_actor_stays_until_its_caller_has_borrowed_what_it_returned(end):
    world = Scenario(0, 1, 0)

    def fetch(actor, refs):
        refs += yield from _from_a_busy_owner(world, actor)
        if end == "its node is drained":
            world.add_node(1)
            world.drain(actor.node, deadline_s=100)
        return refs, TINY

    def driver(client):
        actor_id, handle = yield from world.create_actor(client, max_restarts=1)
        box = yield from world.submit(client, fetch, actor_id=actor_id)
        client.drop([handle] * (end == "its last handle is dropped"))
        (inner,) = yield from world.value(client, box)
        yield from client.process.sleep(2)
        yield from world.value(client, inner)
        client.drop([box, inner] + [handle] * (end == "its node is drained"))

    world.drive(driver)
    assert world.oracle.seen["borrowed value"] >= 1  # a moved actor's state may be another


def test_a_worker_stays_until_it_knows_of_the_actor_to_which_it_gave_its_object():
    world = Scenario(1, 1, 1, idle_worker_killing_time_threshold_ms=10)
    kept = []

    def keep(actor, refs):
        kept.append(actor.copy(refs[0]))
        yield from ()

    def use(actor, refs):
        refs += kept
        yield from world.value(actor, kept[0])

    def give(worker, refs):
        refs.append((yield from worker.put(7, [], LARGE)))
        refs.append((yield from world.submit(worker, sleeps(0), actor_id=refs[0].id)))
        yield from world.value(worker, refs[-1])
        refs.append((yield from world.submit(worker, keep, nested=refs[1:2], actor_id=refs[0].id)))
        world.network.dial_delay_s = 1
        yield from world.value(worker, refs[-1])
        world.network.dial_delay_s = 0
        worker.agent.send(Spent())

    def driver(client):
        actor_id, handle = yield from world.create_actor(client, world.members[2])
        given = yield from world.submit(client, give, nested=[handle], node=world.members[1])
        yield from client.process.sleep(3)
        used = yield from world.submit(client, use, actor_id=actor_id)
        yield from world.value(client, used)
        client.drop([handle, given, used])

    world.drive(driver)
    assert world.oracle.seen["borrowed value"] == 1
