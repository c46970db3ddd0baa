"""A drain, at the worst moment."""

from shoal.wire.messages.head import DrainNode
from shoal.wire.messages.leases import Cause, RequestLease
from simulator.client import LARGE
from simulator.scenario import Scenario, sleeps, until
from simulator.script import ActorExit


def test_a_drained_node_waits_for_a_busy_caller_to_read_its_answer():
    world = Scenario(0, 1)
    leaving = world.members[1]

    def driver(client):
        ref = yield from world.submit(client, sleeps(0.1))
        yield from until(client, lambda: world.starts(ref))
        world.add_node(1)
        world.drain(leaving, deadline_s=100)
        client.process.stall(10)
        world.clock.after(9, lambda: present.append(leaving.process.alive))
        yield from world.value(client, ref)
        assert world.starts(ref) == 1
        client.drop([ref])

    present = []
    world.drive(driver)
    assert present == [True] and leaving.left_in_order


def test_a_lease_that_has_no_worker_yet_at_the_deadline_is_asked_for_elsewhere():
    world = Scenario(0, 1)
    leaving = world.members[1]

    def driver(client):
        ref = yield from world.submit(client, sleeps(0))
        yield from until(client, lambda: leaving.agent.leases.all)
        world.drain(leaving, deadline_s=0)
        yield from world.value(client, ref)
        client.drop([ref])

    world.drive(driver)
    assert world.oracle.seen["task"] == 1


def test_a_drain_that_the_head_accepted_survives_the_head():
    world = Scenario(0, 1)
    leaving = world.members[1]

    def driver(client):
        world.unlink(leaving, 1)
        yield from client.process.sleep(0.01)
        yield from client.ask(DrainNode(leaving.id, 100))
        world.restart_head(0.1)

    world.drive(driver)
    world.run_until(lambda: leaving.left_in_order)


def test_a_drain_ends_though_a_reset_loses_word_of_a_move():
    world = Scenario(0, 1)
    leaving = world.members[1]

    def driver(client):
        ref = yield from world.submit(client, sleeps(0, LARGE))
        yield from client.process.sleep(1)
        (link,) = leaving.agent.peers.to_owners[client.process.id].carriers()
        world.drain(leaving, deadline_s=100)
        yield from until(client, link.is_busy)
        world.reset(link)
        yield from client.process.sleep(5)
        assert leaving.left_in_order
        yield from world.value(client, ref)
        assert world.starts(ref) == 1
        client.drop([ref])

    world.drive(driver)


def test_two_draining_nodes_do_not_swap_a_request_while_the_head_is_away():
    world = Scenario(0, 1, 1)
    hops = []

    def on_receive(_link, messages):
        hops.extend(each.hops for each in messages if type(each) is RequestLease)

    def driver(client):
        world.restart_head(1)
        for node in world.members[1:]:
            world.drain(node, deadline_s=100)
        world.add_node(1)
        ref = yield from world.submit(client, sleeps(0))
        yield from world.value(client, ref)
        client.drop([ref])

    for node in world.members[1:]:  # a driver keeps its node from leaving
        world.add_driver(node, lambda client: client.process.sleep(0))
    world.network.on_receive = on_receive
    world.drive(driver)
    assert max(hops) < 5


def test_an_actor_that_exits_as_it_is_told_to_move_stays_dead():
    world = Scenario(0, 1)

    def exit_late(actor, _refs):
        world.add_node(1)
        world.drain(actor.node, deadline_s=100)
        yield from actor.process.sleep(0.5)
        world.oracle.on_actor_killed(actor.actor.id, restart=False)
        raise ActorExit

    def driver(client):
        actor_id, handle = yield from world.create_actor(client, max_restarts=-1)
        ref = yield from world.submit(client, exit_late, actor_id=actor_id)
        yield from client.get(ref)
        assert world.head.actors.rows[actor_id].cause == Cause.EXITED
        assert world.starts(ref) == 1
        client.drop([ref, handle])

    world.drive(driver)


def test_an_actor_moves_though_a_call_to_it_waits_for_an_argument():
    world = Scenario(0, 1)
    leaving = world.members[1]

    def driver(client):
        slow = yield from world.submit(client, sleeps(50), node=world.head_node)
        yield from until(client, lambda: world.starts(slow))
        actor_id, handle = yield from world.create_actor(client, max_restarts=1)
        ref = yield from world.submit(client, sleeps(0), top=[slow], actor_id=actor_id)
        yield from client.process.sleep(1)
        assert actor_id in leaving.agent.hosting.actors
        world.add_node(1)
        world.drain(leaving, deadline_s=100)
        yield from client.process.sleep(5)
        assert leaving.left_in_order
        yield from world.value(client, ref)
        client.drop([slow, ref, handle])

    world.drive(driver)
