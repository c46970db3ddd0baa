"""In which order a drain moves objects, and where to."""

import pytest

from shoal.model.ids import object_of_key, store_key
from shoal.node.evacuation import Stranded
from shoal.wire.messages.copies import Take
from simulator.client import HUGE, LARGE, holders
from simulator.scenario import Scenario, sleeps


def offers_in(world):
    """The objects of each `Take` from now on."""
    offers = []

    def on_receive(_link, messages):
        for take in [each for each in messages if type(each) is Take]:
            offers.append([object_of_key(value.key) for value in take.values])

    world.network.on_receive = on_receive
    return offers


def make(world, client, *retries_and_sizes):
    refs = []
    for retries, size in retries_and_sizes:
        program, node = sleeps(0, size), world.members[1]
        refs.append((yield from world.submit(client, program, node=node, retries=retries)))
    yield from client.process.sleep(2)
    return refs


def test_what_cannot_be_rebuilt_has_moved_before_the_rest_begins_to():
    world = Scenario(0, 1)

    def driver(client):
        refs = yield from make(world, client, (3, LARGE), (0, HUGE), (3, LARGE), (0, LARGE))
        offers = offers_in(world)
        world.drain(world.members[1], deadline_s=100)
        yield from client.process.sleep(2)
        assert offers == [[refs[3].id, refs[1].id], [refs[0].id, refs[2].id]]
        assert world.members[1].left_in_order
        client.drop(refs)

    world.drive(driver)


def test_a_silent_owner_does_not_hold_up_the_moving():
    world = Scenario(0, 1)
    seen = []

    def driver(client):
        (ref,) = yield from make(world, client, (0, LARGE))
        world.drain(world.members[1], deadline_s=100)
        client.process.stall(10)
        world.clock.after(1, lambda: seen.extend(world.head_node.agent.store.primary))
        yield from client.process.sleep(12)
        assert seen == [store_key(ref.id, 0)]
        client.drop([ref])

    world.drive(driver)


def test_a_node_that_has_a_copy_keeps_it_and_no_other_is_made():
    world = Scenario(0, 1, 1)

    def driver(client):
        (ref,) = yield from make(world, client, (0, LARGE))
        yield from world.value(client, ref)
        world.drain(world.members[1], deadline_s=100)
        yield from client.process.sleep(2)
        assert holders(world, store_key(ref.id, 0)) == [world.head_node]
        assert not world.members[2].agent.store.objects
        client.drop([ref])

    world.drive(driver)


@pytest.mark.parametrize(
    ("full", "taker"), [([3], 2), ([2], 3), ([2, 3], 0), ([0, 2, 3], (2, 3))], ids=str
)
def test_a_worker_with_room_comes_first_then_the_head_then_a_worker_that_must_spill(full, taker):
    world = Scenario(0, 1, 1, 1)
    for index in full:
        world.members[index].agent.store.capacity_bytes = LARGE - 1

    def driver(client):
        (ref,) = yield from make(world, client, (0, LARGE))
        world.drain(world.members[1], deadline_s=100)
        yield from client.process.sleep(2)
        (holder,) = holders(world, store_key(ref.id, 0))
        assert world.members.index(holder) in (taker if type(taker) is tuple else [taker])
        client.drop([ref])

    world.drive(driver)


def test_with_nowhere_to_go_they_are_listed_and_then_move_to_a_node_that_joins():
    world = Scenario(0, 1)
    leaving = world.members[1]

    def driver(client):
        refs = yield from make(world, client, (3, LARGE), (0, HUGE))
        world.head_node.agent.cluster.draining = True  # so that it refuses them
        world.drain(leaving, deadline_s=100)
        yield from client.process.sleep(2)
        assert sorted(leaving.agent._evacuation.stranded()) == [
            Stranded(refs[0].id, LARGE, True),
            Stranded(refs[1].id, HUGE, False),
        ]
        world.add_node(1)
        yield from client.process.sleep(2)
        world.head_node.agent.cluster.draining = False
        assert leaving.left_in_order and not leaving.agent._evacuation.stranded()
        client.drop(refs)

    world.drive(driver)
