"""Objects that are kept on several nodes. The seeded runs add faults."""

import pytest

from shoal.model.ids import store_key
from shoal.wire.messages.copies import Take
from simulator.client import LARGE, holders
from simulator.scenario import Scenario, sleeps, until


def holders_of(world, ref):
    return holders(world, store_key(ref.id, 0))


def put_on(world, client, node):
    def put(worker, refs):
        refs.append((yield from worker.put_to_keep(1, [], LARGE)))
        assert (yield from worker.keep_copies(refs[0], 2)) == 2
        return refs, 0

    box = yield from world.submit(client, put, node=node)
    (ref,) = yield from world.value(client, box)
    client.drop([box])
    return ref


@pytest.mark.parametrize("drains", [False, True])
@pytest.mark.parametrize("place", [0, 1])
def test_another_node_takes_the_place_of_a_holder_that_goes(place, drains):
    world = Scenario(0, 1, 1, 1)

    def driver(client):
        ref = yield from put_on(world, client, world.members[1])
        assert world.head_node not in holders_of(world, ref)
        going = holders_of(world, ref)[place]
        world.drain(going, deadline_s=100) if drains else world.kill(going.process)
        yield from client.process.sleep(30)
        assert not going.process.alive and len(holders_of(world, ref)) == 2
        yield from world.value(client, ref)
        client.drop([ref])

    world.drive(driver)


def test_both_holders_may_drain_at_once():
    world = Scenario(0, 1, 1)

    def driver(client):
        ref = yield from put_on(world, client, world.members[1])
        for node in world.members[1:]:
            world.drain(node, deadline_s=100)
        yield from client.process.sleep(5)
        assert holders_of(world, ref) == [world.head_node]
        joined = world.add_node(1)
        yield from client.process.sleep(5)
        assert holders_of(world, ref) == [world.head_node, joined]
        client.drop([ref])

    world.drive(driver)


def test_put_goes_on_to_another_node_if_the_first_dies_as_it_takes_the_copy():
    world = Scenario(1, 1, 1)

    def on_receive(link, messages):
        if not world.lost_nodes and any(type(each) is Take for each in messages):
            world.clock.after(0, lambda: world.kill(link.process))

    def driver(client):
        ref = yield from client.put(1, [], LARGE)
        assert (yield from client.keep_copies(ref, 2)) == 2
        assert world.lost_nodes and len(holders_of(world, ref)) == 2
        client.drop([ref])

    world.network.on_receive = on_receive
    world.drive(driver)


def test_a_copy_that_arrives_after_the_last_reference_has_gone_is_freed():
    world = Scenario(1, 1, irreplaceable_object_copies=2)
    store = world.members[1].agent.store

    def driver(client):
        ref = yield from client.put(1, [], LARGE)
        yield from until(client, lambda: store.loads)
        world.members[1].process.stall(1)
        client.drop([ref])
        yield from client.process.sleep(2)

    world.drive(driver)


def test_the_setting_covers_just_the_results_that_cannot_be_rebuilt():
    world = Scenario(0, 1, 1, irreplaceable_object_copies=2)

    def driver(client):
        safe = yield from world.submit(client, sleeps(0, LARGE))
        once = yield from world.submit(client, sleeps(0, LARGE), retries=0)
        from_safe = yield from world.submit(client, sleeps(0, LARGE), top=[safe])
        from_once = yield from world.submit(client, sleeps(0, LARGE), top=[once])
        refs = [safe, once, from_safe, from_once]
        yield from client.process.sleep(2)
        assert [len(holders_of(world, ref)) for ref in refs] == [1, 2, 1, 2]
        client.drop(refs)

    world.drive(driver)


def test_a_result_gets_its_copy_when_its_lineage_is_evicted():
    world = Scenario(0, 1, 1, irreplaceable_object_copies=2, max_lineage_bytes=1000)

    def driver(client):
        refs = []
        for expected in [1], [2, 1]:
            refs.append((yield from world.submit(client, sleeps(0, LARGE))))
            yield from client.process.sleep(2)
            assert [len(holders_of(world, ref)) for ref in refs] == expected
        client.drop(refs)

    world.drive(driver)


def test_an_heir_goes_on_replacing_the_holders():
    world = Scenario(0, 1, 1, 1, 1)
    leaving = world.members[1]

    def put(worker, refs):
        refs.append((yield from worker.put(1, [], LARGE)))
        yield from worker.keep_copies(refs[0], 2)
        return refs, 0

    def driver(client):
        box = yield from world.submit(client, put, node=leaving)
        (ref,) = yield from world.value(client, box)
        world.drain(leaving, deadline_s=100)
        yield from client.process.sleep(5)
        assert leaving.left_in_order and len(holders_of(world, ref)) == 2
        idle = [node for node in holders_of(world, ref) if not node.agent.pool.by_id]
        world.kill(idle[0].process)
        yield from client.process.sleep(30)
        assert len(holders_of(world, ref)) == 2
        yield from world.value(client, ref)
        client.drop([box, ref])

    world.drive(driver)
