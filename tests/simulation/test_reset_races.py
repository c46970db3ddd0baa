"""A connection is reset, and both of its ends live on."""

from simulator.client import LARGE
from simulator.scenario import Scenario, sleeps, until


def test_a_task_runs_though_its_lease_ended_unheard():
    world = Scenario(0, 1)
    node = world.members[1]

    def driver(client):
        ref = yield from world.submit(client, sleeps(0))
        yield lambda: client.owner.leasing.leases
        world.reset(client.owner.peers.outgoing[node.id])
        yield from world.value(client, ref)
        assert world.starts(ref) == 1
        client.drop([ref])

    world.drive(driver)


def test_an_object_is_freed_though_the_order_was_lost():
    world = Scenario(0, 1)
    node = world.members[1]

    def driver(client):
        ref = yield from world.submit(client, sleeps(0, LARGE))
        yield from client.process.sleep(1)
        link = client.owner.peers.outgoing[node.id]
        client.drop([ref])
        yield from until(client, link.is_busy)
        assert node.agent.store.objects
        world.reset(link)
        yield from client.process.sleep(1)
        assert not node.agent.store.objects

    world.drive(driver)


def test_a_worker_whose_task_has_ended_is_not_killed_for_a_broken_link():
    world = Scenario(0, 1)

    def driver(client):
        first = yield from world.submit(client, sleeps(0.05))
        yield from until(client, lambda: world.starts(first))
        (lease,) = client.owner.leasing.leases.values()
        world.reset(lease.link)
        yield from world.value(client, first)
        second = yield from world.submit(client, sleeps(1))
        yield from world.value(client, second)
        assert (world.starts(first), world.starts(second)) == (2, 1)
        client.drop([first, second])

    world.drive(driver)
    assert sum(client.is_worker for client in world.clients.values()) == 1
