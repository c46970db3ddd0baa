"""Unread errors that take time, and a lost node, to come about."""

from shoal.worker.ownership.unread_errors import DEATH_GRACE_S
from simulator.scenario import Scenario, sleeps, until


def test_an_idle_actor_s_death_with_its_node_is_reported_while_the_program_runs():
    world = Scenario(0, 1)
    node = world.members[1]

    def driver(client):
        _, handle = yield from world.create_actor(client)
        yield from until(client, lambda: world.oracle.seen["actor"])
        yield from client.process.sleep(1)
        world.kill(node.process)
        yield from client.process.sleep(DEATH_GRACE_S + 1)
        assert world.oracle.seen["unread error"] == 1
        client.drop([handle])

    world.drive(driver)


def test_a_death_is_not_reported_while_a_call_s_result_may_yet_be_read():
    world = Scenario(0, 1)

    def driver(client):
        actor_id, handle = yield from world.create_actor(client)
        ref = yield from world.submit(client, sleeps(100), actor_id=actor_id)
        yield from until(client, lambda: world.starts(ref))
        world.kill(world.members[1].process)
        yield from client.process.sleep(3 * DEATH_GRACE_S)
        yield from client.get(ref)
        client.drop([ref, handle])

    world.drive(driver)
    assert not world.oracle.seen["unread error"]
