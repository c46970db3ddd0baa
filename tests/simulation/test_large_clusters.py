"""Agents that are told only what they need. Here a cluster is large from its third node on."""

import pytest

from shoal.head import news
from shoal.model import ids
from shoal.model.resources import CPU, GPU, NODE_ID_LABEL, Demand, to_amounts
from shoal.model.specs import Scope, TaskSpec
from shoal.wire.frames import encode_frames
from shoal.wire.host import HEAD_ID
from shoal.wire.messages.nodes import Heartbeat, Watch
from simulator.client import LARGE, TINY
from simulator.scenario import Scenario, sleeps, until

ONE_CPU = to_amounts({CPU: 1})


def large(*cpus, small=2):
    world = Scenario(*cpus, small_cluster_nodes=small)
    world.replace = lambda _node: None
    world.clock.run_for(3)
    return world


def sent(world, wanted):
    """The messages of those links and kinds from now on."""
    messages, earlier = [], world.network.on_send

    def on_send(link, batch):
        earlier(link, batch)
        messages.extend(each for each in batch if wanted(link, each))

    world.network.on_send = on_send
    return messages


def watches(world):
    return sent(world, lambda _link, message: message == Watch(True))


def submit(world, client, demand, places, seconds=0.0):
    """A task that adds its node to `places`."""

    def program(worker, _refs):
        places.append(worker.node)
        yield from worker.process.sleep(seconds)
        return [], TINY

    world.workload.programs["placed"] = program
    spec = TaskSpec("placed", "placed", b"placed", demand, Scope(), max_retries=3)
    return (yield from client.submit(spec, 0, (), (), TINY, None))[0][0]


def in_a_worker(world, node, steps):
    """Its agent has no driver, and so does not watch."""
    finished = []

    def outer(worker, _refs):
        assert not node.agent.cluster.others.is_whole
        yield from steps(worker)
        finished.append(True)
        return [], TINY

    def driver(client):
        ref = yield from world.submit(client, outer, node=node, retries=0)
        yield from world.value(client, ref)
        client.drop([ref])

    world.drive(driver)
    assert finished


def run_all(world, client, demand, count=1, seconds=0.0):
    places, refs = [], []
    for _ in range(count):
        refs.append((yield from submit(world, client, demand, places, seconds)))
    for ref in refs:
        yield from world.value(client, ref)
    client.drop(refs)
    return places


def vanish(world, node):
    node.machine.vanished = True
    for process in list(node.machine.processes):
        world.kill(process)


def test_a_replacement_costs_the_same_at_any_size():
    def bytes_sent(size):
        world = large(*[1] * size, small=8)
        messages = sent(world, lambda link, _message: link.process.id == HEAD_ID)
        for node in world.rng.sample(world.members[1:], 15):
            world.add_node(1)
            world.drain(node, 10)
            world.run_until(lambda node=node: not node.process.alive)
        world.clock.run_for(3)
        return len(encode_frames([each for each in messages if type(each) is not Heartbeat]))

    assert bytes_sent(200) < 1.2 * bytes_sent(20)


def test_agents_watch_again_when_the_cluster_has_become_small():
    world = large(1, 1, 1)
    staying, leaving = world.members[1:]
    assert list(staying.agent.cluster.view.nodes) == [staying.id]
    world.kill(leaving.process)
    world.run_until(
        lambda: set(staying.agent.cluster.view.nodes) == {world.head_node.id, staying.id}
    )


def test_work_spills_to_every_node_with_room_though_a_shortlist_has_one():
    world = large(0, 0, 1, 1, 1, 1)
    asked = watches(world)

    def steps(worker):
        places = yield from run_all(world, worker, Demand(ONE_CPU), count=4, seconds=5)
        assert set(places) == set(world.members[2:])

    in_a_worker(world, world.members[1], steps)
    assert not asked


def test_spread_work_goes_beyond_one_shortlist():
    world = large(0, 0, *[50] * 8, small=4)

    def steps(worker):
        places = yield from run_all(world, worker, Demand(ONE_CPU, spread=True), 40, seconds=1)
        assert len(set(places)) > 4

    in_a_worker(world, world.members[1], steps)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("way", ["affinity", "soft affinity", "label", "first of its fallbacks"])
def test_work_finds_the_one_node_that_it_names(way, restarts):
    world = large(1, 4, 1, 1)
    target, asked = world.members[3], watches(world)
    label = ((NODE_ID_LABEL, target.id.hex()),)
    demand = {
        "affinity": Demand(ONE_CPU, node_id=target.id),
        "soft affinity": Demand(ONE_CPU, node_id=target.id, soft=True),
        "label": Demand(ONE_CPU, label),
        "first of its fallbacks": Demand(ONE_CPU, label, fallbacks=((),)),
    }[way]

    def steps(worker):
        if restarts:  # and the new head hears from the asker first
            world.unlink(target, 5)
            world.clock.after(0, lambda: world.restart_head(1))
            yield from worker.process.sleep(0.1)
        assert (yield from run_all(world, worker, demand)) == [target]

    in_a_worker(world, world.members[1], steps)
    assert not asked


def test_infeasible_work_runs_on_a_node_that_joins_later():
    world = large(1, 1, 1)
    node, places = world.members[1], []

    def steps(worker):
        ref = yield from submit(world, worker, Demand(to_amounts({GPU: 1})), places)
        yield from worker.process.sleep(60)
        assert node.agent.waiting.infeasible
        late = world.add_node(1, gpus=1)
        yield from world.value(worker, ref)
        assert places == [late]
        worker.drop([ref])

    in_a_worker(world, node, steps)
    world.run_until(lambda: not node.agent.cluster.others.is_whole)


def test_work_that_fits_its_own_node_goes_on_while_the_head_is_away():
    world = large(1, 1, 1)
    node = world.members[1]

    def steps(worker):
        world.clock.after(0, lambda: world.restart_head(20))
        yield from worker.process.sleep(0.1)
        assert (yield from run_all(world, worker, Demand(ONE_CPU, spread=True), 3)) == [node] * 3
        assert not world.head.host.alive

    in_a_worker(world, node, steps)


@pytest.mark.parametrize("restarts", [False, True])
def test_only_those_that_depend_on_a_node_hear_of_its_death(restarts):
    world = large(1, 1, 1, *[0] * 20)
    node, doomed = world.members[1:3]
    strangers = [n for n in world.members[3:] if doomed.id not in n.agent.cluster.neighbours.takers]

    def steps(worker):
        ref = yield from world.submit(worker, sleeps(0, LARGE), node=doomed)
        yield from until(worker, lambda: worker.owner.copies.stored, 0.1)
        world.clock.after(0, lambda: vanish(world, doomed))
        if restarts:
            world.clock.after(0, lambda: world.restart_head(1))
        yield from until(worker, lambda: doomed.id in world.head.nodes.dead, 0.1)
        yield from worker.process.sleep(0.01)
        assert doomed.id in worker.owner.peers.dead_nodes and not worker.owner.copies.stored
        worker.drop([ref])

    in_a_worker(world, node, steps)
    assert strangers and not any(each.agent.peers.dead_nodes for each in strangers)


def test_a_node_that_the_head_has_forgotten_is_taken_for_dead(monkeypatch):
    world = large(1, 1, 1)
    peers, unknown = world.members[1].agent.peers, ids.new_node_id("10.9.9.9", 1)
    monkeypatch.setattr(news, "REMEMBERED_DEAD", 0)
    for node_id in (unknown, world.members[2].id, ids.new_node_id("127.0.0.1", 0)):
        world.members[1].process.call_later(0, lambda n=node_id: peers.roaming.depend_on(n))
    world.clock.run_for(30)
    assert list(peers.dead_nodes) == [unknown]


def test_a_node_takes_its_objects_to_a_neighbour_while_the_head_is_away():
    world = large(1, 1, 1)
    node = world.members[1]

    def driver(client):
        ref = yield from world.submit(client, sleeps(0, LARGE), node=node, retries=0)
        yield from client.process.sleep(3)
        world.clock.after(0, lambda: world.restart_head(20))
        world.drain(node, 10)
        yield from until(client, lambda: not node.process.alive, 0.1)
        assert node.left_in_order and not world.head.host.alive
        yield from world.value(client, ref)
        client.drop([ref])

    world.drive(driver)
