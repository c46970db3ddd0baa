"""Objects that one process puts and an actor owns. The seeded runs add faults."""

import pytest

from simulator.client import LARGE, SMALL
from simulator.scenario import Scenario, until


def test_an_adopted_object_and_what_it_holds_outlive_the_worker_that_put_it():
    world = Scenario(2, 2)
    putters = []

    def driver(client):
        actor_id, handle = yield from world.create_actor(client, world.members[1])

        def put(worker, refs):
            putters.append(worker.process)
            refs.append((yield from worker.put_for(actor_id, 1, [], SMALL)))
            refs.append((yield from worker.put_for(actor_id, 2, refs[:1], LARGE)))
            return refs[1:], 0

        box = yield from world.submit(client, put, node=world.head_node)
        (outer,) = yield from world.value(client, box)
        assert client.references.unanswered_borrows
        world.kill(putters[0])
        yield from client.process.sleep(10)
        (inner,) = yield from world.value(client, outer)
        yield from world.value(client, inner)
        client.drop([box, outer, inner, handle])

    world.drive(driver)


@pytest.mark.parametrize("moment", ["asked", "adopted", "stored"])
def test_a_putter_that_dies_on_the_way_leaves_nothing_with_the_actor(moment):
    world = Scenario(2, 2)
    putters = []

    def driver(client):
        actor_id, handle = yield from world.create_actor(client, world.members[1])
        store = world.head_node.agent.store

        def put(worker, refs):
            putters.append(worker)
            refs.append((yield from worker.put_for(actor_id, 1, [], LARGE)))
            yield from worker.process.sleep(10)

        conditions = {
            "asked": lambda: any(putters[0].owner.adoption.unanswered.values()),
            "adopted": lambda: world.oracle.seen["adopted"],
            "stored": lambda: store.objects,
        }
        task = yield from world.submit(client, put, node=world.head_node, retries=0)
        yield from until(client, lambda: putters and conditions[moment]())
        world.kill(putters[0].process)
        yield from client.get(task)
        yield from client.process.sleep(10)
        (actor,) = world.oracle.actors[actor_id].incarnations
        assert not actor.references.entries and not store.objects
        client.drop([task, handle])

    world.drive(driver)
