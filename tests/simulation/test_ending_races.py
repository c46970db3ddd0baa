"""When a worker may end, and which of its ends are by plan."""

import pytest

from shoal.wire.messages.processes import Retire
from simulator.client import SMALL, TINY
from simulator.scenario import Scenario, sleeps, until
from simulator.script import ActorExit


def test_an_heir_keeps_a_reference_that_a_task_has_pickled():
    world = Scenario(0, 1)
    leaving, pickles = world.members[1], []

    def pickle_a_reference(worker, refs):
        refs.append((yield from worker.put(7, [], SMALL)))
        worker.pin(refs[0])
        pickles.append(refs[0].id)

    def driver(client):
        done = yield from world.submit(client, pickle_a_reference)
        yield from world.value(client, done)
        world.drain(leaving, deadline_s=100)
        yield from client.process.sleep(10)
        (object_id,) = pickles
        ref = client.import_ref(object_id)
        yield from world.value(client, ref)
        client.drop([done, ref])
        assert leaving.left_in_order
        (heir,) = [each for each in world.live_clients() if each.is_worker]
        heir.owners()[1].remains.unpin()  # as the job's end would

    world.drive(driver)


def test_a_worker_stays_until_a_busy_caller_has_made_room_for_its_answer():
    world = Scenario(0, 1)
    world.network.reply_window = 1
    asked = []

    def on_receive(link, messages):
        if Retire in map(type, messages):
            worker = world.clients[link.process.id]
            asked.append(any(caller.backlog_bytes for caller in worker.inbox.callers))

    def driver(client):
        refs = [(yield from world.submit(client, sleeps(0)))]
        yield from world.value(client, refs[0])  # it is short, so the next ones are sent together
        for _ in range(3):
            refs.append((yield from world.submit(client, sleeps(0))))
        client.process.flush()
        world.clock.after(1, lambda: world.drain(world.members[1], deadline_s=100))
        client.process.stall(10)
        for ref in refs:
            yield from world.value(client, ref)
            assert world.starts(ref) == 1
        client.drop(refs)

    world.network.on_receive = on_receive
    world.drive(driver)
    assert any(asked)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_moving_actor_finishes_its_calls_and_hands_back_those_that_wait(threads):
    world = Scenario(0, 1)

    def driver(client):
        actor_id, handle = yield from world.create_actor(
            client, max_restarts=1, max_concurrency=threads
        )
        refs = []
        for _ in range(4):
            refs.append((yield from world.submit(client, sleeps(3), actor_id=actor_id, retries=0)))
        yield from until(client, lambda: world.starts(refs[0]))
        world.add_node(1)
        world.drain(world.members[1], deadline_s=100)
        for ref in refs:
            yield from world.value(client, ref)
        assert len(world.oracle.actors[actor_id].incarnations) == 2
        client.drop([*refs, handle])

    world.drive(driver)


def exits(actor, _refs):
    actor.oracle.on_actor_killed(actor.actor.id, restart=False)
    yield from actor.process.sleep(0)
    raise ActorExit


@pytest.mark.parametrize(
    ("end", "by_plan"),
    [("last handle", True), ("exit_actor", True), ("drain", True), ("dead creator", False)],
)
def test_an_actor_knows_whether_it_ends_by_plan(end, by_plan):
    world = Scenario(0, 1)
    first = []

    def driver(client):
        actor_id, handle = yield from world.create_actor(client, max_restarts=1)
        refs = [handle, (yield from world.submit(client, sleeps(0), actor_id=actor_id))]
        yield from world.value(client, refs[1])
        first.extend(world.oracle.actors[actor_id].incarnations)
        if end == "last handle":
            client.drop([refs.pop(0)])
        elif end == "exit_actor":
            refs.append((yield from world.submit(client, exits, actor_id=actor_id)))
        elif end == "drain":
            world.add_node(1)
            world.drain(world.members[1], deadline_s=100)
        else:
            client.process.exit_soon("was killed")
        yield from until(client, lambda: not first[0].process.alive)
        client.drop(refs)

    world.add_driver(world.head_node, driver)
    world.run_until(lambda: first and not first[0].process.alive)
    assert first[0].ending.is_planned is by_plan


def puts(worker, refs):
    refs.append((yield from worker.put(7, [], SMALL)))
    return refs[-1:], TINY


def borrow(world, client, program, node):
    ref = yield from world.submit(client, program, node=node)
    (inside,) = yield from world.value(client, ref)
    client.drop([ref])
    return inside


def stall_leased_worker(node, lent):
    """The one that owns this. Returns its lease."""
    (lease,) = node.agent.leases.all
    owner = node.world.host_of(lent).process
    assert lease.worker.id == owner.id
    owner.stall(60)
    return lease


def outlast_holder(world, client, lease, lent):
    owner = world.host_of(lent).process
    yield from until(client, lambda: lease.holder.closed, 0.01)
    assert owner.is_stalled()
    yield from client.process.sleep(60)
    assert owner.alive
    yield from world.value(client, lent)
    client.drop([lent])


@pytest.mark.parametrize("is_recalled", [False, True])
def test_a_stalled_worker_outlives_a_caller_that_has_its_answer_and_retires(is_recalled):
    world = Scenario(1, 1, 1)
    _, leaving, staying = world.members
    lent, leases = [], []

    def calls(worker, refs):
        refs.append((yield from world.submit(worker, sleeps(0), node=staying)))
        yield from world.value(worker, refs[-1])
        leases.append(stall_leased_worker(staying, lent[0]))
        if is_recalled:
            staying.process.call_later(0, lambda: staying.agent.leases.recall(leases[0]))
        world.drain(leaving, deadline_s=100)
        yield from worker.process.sleep(0.1)
        return [], TINY

    def driver(client):
        lent.append((yield from borrow(world, client, puts, staying)))
        yield from client.process.sleep(0.1)
        done = yield from world.submit(client, calls, node=leaving)
        yield from world.value(client, done)
        client.drop([done])
        yield from outlast_holder(world, client, leases[0], lent[0])

    world.drive(driver)


def test_a_stalled_worker_outlives_an_estate_that_has_its_answer_and_ends():
    world = Scenario(1, 1, 1)
    _, leaving, staying = world.members

    def hands_on(worker, refs):
        refs.append((yield from world.submit(worker, sleeps(3), node=staying)))
        return refs[-1:], TINY

    def driver(client):
        lent = yield from borrow(world, client, puts, staying)
        yield from client.process.sleep(0.1)
        result = yield from borrow(world, client, hands_on, leaving)
        world.drain(leaving, deadline_s=100)
        yield from world.value(client, result)
        assert leaving.left_in_order
        lease = stall_leased_worker(staying, lent)
        client.drop([result])
        yield from outlast_holder(world, client, lease, lent)

    world.drive(driver)
