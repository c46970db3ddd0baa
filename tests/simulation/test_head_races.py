"""What the head misses while it, or its link to a node, is down."""

import pytest

from shoal.model.resources import Demand, to_amounts
from shoal.model.specs import GroupSpec
from shoal.wire.host import HEAD_ID
from shoal.wire.messages.head import ALIVE, DEAD, REMOVED
from simulator.scenario import Scenario, sleeps, until
from simulator.script import SLOT


def test_an_actor_whose_node_died_before_it_started_is_placed_by_the_next_head():
    world = Scenario(0, 1)
    node = world.members[1]
    world.replace = lambda _node: None

    def driver(client):
        actor_id, handle = yield from world.create_actor(client)
        yield from until(client, lambda: node.agent.hosting.actors)
        world.kill(node.process)
        yield from client.process.sleep(1)
        world.restart_head(0.1)
        yield from client.process.sleep(1)
        world.add_node(1)
        ref = yield from world.submit(client, sleeps(0), actor_id=actor_id)
        yield from world.value(client, ref)
        client.drop([ref, handle])

    world.drive(driver)
    assert world.oracle.seen["actor call"] == 1


def test_an_actor_ends_with_an_owner_that_died_while_its_node_had_no_link():
    world = Scenario(1, 1)
    node, made = world.members[1], []

    def create_and_die(worker, _refs):
        world.unlink(node, 1)
        yield from worker.process.sleep(0.1)
        made.extend((yield from world.create_actor(worker, world.head_node)))
        yield from worker.process.sleep(0.1)
        world.workload.programs["create_and_die"] = sleeps(0)
        world.clock.after(0, lambda: world.kill(worker.process))
        yield lambda: False

    def driver(client):
        ref = yield from world.submit(client, create_and_die, node=node)
        yield from world.value(client, ref)
        yield from client.process.sleep(3)
        assert world.head.actors.rows[made[0]].state == DEAD
        client.drop([ref])

    world.drive(driver)


@pytest.mark.parametrize("node_dies", [False, True])
def test_a_group_ends_with_a_job_that_came_and_went_while_its_node_had_no_link(node_dies):
    world = Scenario(1, 1)
    node = world.members[1]
    world.unlink(node, 2)
    world.clock.run_for(0.1)

    def driver(client):
        bundles = [Demand(to_amounts({SLOT: 1}))]
        spec = GroupSpec(client.owner.new_id(), client.job.id, bundles)
        client.owner.groups.create(spec)
        yield from client.process.sleep(0.1)
        client.process.exit_soon("exited")

    world.add_driver(node, driver)
    world.clock.run_for(0.05)
    if node_dies:
        world.kill(node.process)
    world.clock.run_for(30)
    assert [row.state for row in world.head.groups.rows.values()] == [REMOVED]


def test_workers_end_with_a_job_whose_node_died_before_it_could_tell_of_it():
    world = Scenario(0, 0, 1)
    node = world.members[1]
    world.unlink(node, 2)
    world.clock.run_for(0.1)

    def driver(client):
        ref = yield from world.submit(client, sleeps(0))
        yield from world.value(client, ref)
        yield from client.process.sleep(60)

    world.add_driver(node, driver)
    world.clock.run_for(1)
    workers = world.members[2].agent.pool.by_id
    assert workers
    world.kill(node.process)
    world.clock.run_for(30)
    assert not workers


def test_an_actor_that_a_leaving_node_refused_is_placed_by_the_next_head():
    world = Scenario(0, 1)
    node = world.members[1]
    world.replace = lambda _node: None
    visitor = world.add_driver(node, lambda client: client.process.sleep(0))  # it delays the end
    world.clock.after(0.5, lambda: visitor.process.end("exited"))

    def driver(client):
        actor_id, handle = yield from world.create_actor(client)
        yield from until(client, lambda: world.head.actors.queue.asked)
        world.drain(node, deadline_s=100)
        yield from client.process.sleep(3)
        assert node.left_in_order and not world.oracle.seen["actor"]
        world.restart_head(0.1)
        world.add_node(1)
        ref = yield from world.submit(client, sleeps(0), actor_id=actor_id)
        yield from world.value(client, ref)
        client.drop([ref, handle])

    world.drive(driver)


def test_a_registration_that_was_held_up_does_not_undo_a_newer_one():
    world = Scenario(0, 1)
    node, sent = world.members[1], []
    watch = world.network.on_send
    world.network.on_send = lambda link, batch: (watch(link, batch), sent.append((link, batch[0])))
    world.unlink(node, 0.1)
    world.clock.run_for(1)
    old = next(message for link, message in sent if link.process is node.process)
    world.unlink(node, 0.1)
    world.clock.run_for(1)

    def deliver_the_old_one():
        node.process.connect(HEAD_ID, Deaf(), ("head", 1)).send(old)

    def driver(client):
        actor_id, handle = yield from world.create_actor(client)
        yield from client.process.sleep(1)
        node.process.call_later(0, deliver_the_old_one)
        yield from client.process.sleep(1)
        assert world.head.actors.rows[actor_id].state == ALIVE
        client.drop([handle])

    world.drive(driver)


class Deaf:
    def on_messages(self, link, messages):
        link.close()

    def on_closed(self, link, reason):
        pass
