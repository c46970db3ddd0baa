"""An owner's move to an heir, and an actor's to another node, at the worst moment."""

from collections import deque
from functools import partial

import pytest

from shoal.model import ids
from shoal.model.values import Failed
from shoal.wire.host import HEAD_ID
from shoal.wire.messages import hand_over as wire
from shoal.wire.messages.head import DEAD, EndActors
from shoal.wire.messages.leases import Cause
from shoal.wire.messages.nodes import StopActor
from shoal.wire.messages.processes import Constructed, EndActor
from shoal.wire.messages.references import Free
from shoal.worker.ownership.remains import Remains
from simulator.client import LARGE, SMALL, TINY
from simulator.scenario import Scenario, sleeps, until

_GRACE_S = 100


def makes_things(worker, refs):
    """A stored value, a task that has yet to end, and an actor."""
    world = worker.process.world
    refs.append((yield from worker.put(7, [], LARGE)))
    refs.append((yield from world.submit(worker, sleeps(3), node=world.head_node)))
    refs.append((yield from world.create_actor(worker, world.head_node))[1])
    return refs[-3:], TINY


def puts(worker, refs):
    refs.append((yield from worker.put(7, [], LARGE)))
    return refs[-1:], TINY


def borrow(world, client, program, **where):
    """Returns the references inside its result, which the caller must drop."""
    ref = yield from world.submit(client, program, **where)
    inside = yield from world.value(client, ref)
    client.drop([ref])
    yield from client.process.sleep(0.1)
    return inside


def use_things(world, client, things):
    value, result, handle = things
    call = yield from world.submit(client, sleeps(0), actor_id=handle.id)
    for ref in (value, result, call):
        yield from world.value(client, ref)
    assert world.starts(result) == 1
    client.drop([*things, call])


def drained(world, client, node):
    world.drain(node, _GRACE_S)
    yield from until(client, lambda: not node.process.alive, every_s=0.01)
    assert node.left_in_order


def test_an_heir_that_is_drained_passes_the_estate_on():
    world = Scenario(1, 1)

    def driver(client):
        things = yield from borrow(world, client, makes_things, node=world.members[1])
        leaving = world.members[1]
        for _ in range(3):
            staying = world.add_node(1)
            yield from client.process.sleep(0.1)
            yield from drained(world, client, leaving)
            assert world.host_of(things[0]).node is staying
            leaving = staying
        yield from use_things(world, client, things)

    world.drive(driver)
    assert world.oracle.seen["inherited again"] == 2


@pytest.mark.parametrize(
    "moment", [wire.WantHeir, wire.HeirFound, wire.Accepted, wire.TakeOver, wire.Relocated]
)
def test_an_heir_s_node_may_begin_to_drain_at_any_moment(moment):
    world = Scenario(1, 1, 1)
    _, first, second = world.members

    def driver(client):
        things = yield from borrow(world, client, makes_things, node=first)
        world.when(moment, lambda _link: world.drain(second, _GRACE_S))
        yield from drained(world, client, first)
        yield from until(client, lambda: second.left_in_order, every_s=0.01)
        assert world.host_of(things[0]).node is world.head_node
        yield from use_things(world, client, things)

    world.drive(driver)


def test_another_heir_is_found_for_one_that_is_killed_before_the_head_s_record():
    world = Scenario(1, 1)

    def driver(client):
        things = yield from borrow(world, client, makes_things, node=world.members[1])
        world.when(wire.Offer, lambda link: world.kill(link.other.process))
        yield from drained(world, client, world.members[1])
        yield from use_things(world, client, things)

    world.drive(driver)
    assert world.oracle.happened["killed"] == world.oracle.seen["inherited"] == 1


@pytest.mark.parametrize("moment", [wire.TakeOver, wire.MailEnd, wire.Settled])
def test_an_heir_that_is_killed_after_the_head_s_record_is_a_dead_owner(moment):
    world = Scenario(1, 1)

    def driver(client):
        things = yield from borrow(world, client, makes_things, node=world.members[1])
        world.when(moment, lambda link: world.kill(link.other.process))
        yield from drained(world, client, world.members[1])
        assert type((yield from client.get(things[1], timeout_s=0.1))) is Failed
        assert world.head.actors.rows[things[2].id].state == DEAD
        client.drop(things)

    world.drive(driver)
    assert world.oracle.seen["OwnerDiedError"] == 1


@pytest.mark.parametrize("moment", [wire.Offer, wire.Bequeath])
def test_a_giver_that_is_killed_before_its_heir_takes_over_is_a_dead_owner(moment):
    """The heir has another estate, so it is not its end that tells the head."""
    world = Scenario(1, 1, 1)
    _, first, second = world.members

    def kill_giver(link):
        """The head hears from the heir first, then from the giver, and from its agent last."""
        if link.process.id != ids.owner_of(things[0].id):  # the other estate is moving too
            world.when(moment, kill_giver)
            return
        link._flying, late = deque(), link._flying
        for item in late:
            world.clock.after(0.01, partial(link.other.arrive, item))
        link._broken = link.peer == HEAD_ID
        first.process.stall(0.02)
        world.kill(link.process)

    def driver(client):
        other = yield from borrow(world, client, puts, node=second)
        yield from drained(world, client, second)
        things.extend((yield from borrow(world, client, makes_things, node=first)))
        world.when(moment, kill_giver)
        yield from drained(world, client, first)
        assert type((yield from client.get(things[1], timeout_s=0.1))) is Failed
        assert world.head.actors.rows[things[2].id].state == DEAD
        client.drop([*things, *other])

    things = []
    world.drive(driver)


@pytest.mark.parametrize(
    "moment", [wire.ChooseHeirNode, wire.Offer, wire.Bequeath, wire.TakeOver, wire.Settled]
)
def test_a_hand_over_goes_on_through_a_restart_of_the_head(moment):
    world = Scenario(1, 1)

    def driver(client):
        things = yield from borrow(world, client, makes_things, node=world.members[1])
        world.when(moment, lambda _link: world.restart_head(0.5))
        yield from drained(world, client, world.members[1])
        yield from client.process.sleep(2)
        stranger = yield from world.submit(client, reads, nested=things[:2])
        yield from world.value(client, stranger)
        client.drop([stranger])
        yield from use_things(world, client, things)

    world.drive(driver)


@pytest.mark.parametrize("blow", ["kill", "kill its node", "reset"])
@pytest.mark.parametrize("is_second_move", [False, True])
def test_an_estate_keeps_its_actors_if_a_recorded_heir_is_lost_before_it_takes_over(
    blow, is_second_move
):
    world = Scenario(1, 1)

    def strike(link):
        giver = link.process
        (to_heir,) = [each for each in giver.links if each.peer in world.head.actors.heirs._estates]
        heir = world.clients[to_heir.peer]
        if blow == "reset":
            world.reset(to_heir)
        for process in {"kill": [heir.process], "reset": []}.get(blow, heir.node.machine.processes):
            world.clock.after(0, partial(world.kill, process))

    def on_bequeath(link):
        link.other._last_arrival = world.clock.now + 15  # the head's answer comes after the loss
        world.clock.after(0.01, partial(strike, link))

    def driver(client):
        leaving = world.members[1]
        things = yield from borrow(world, client, makes_things, node=leaving)
        for is_struck in [False] * is_second_move + [True]:
            staying = world.add_node(1)
            yield from client.process.sleep(0.1)
            if is_struck:
                world.when(wire.Bequeath, on_bequeath)
            yield from drained(world, client, leaving)
            leaving = staying
        yield from use_things(world, client, things)

    world.drive(driver)


def test_an_estate_ends_when_its_giver_says_that_the_lost_heir_had_taken_over():
    """The giver outlives the heir, whose end the head hears of first."""
    world = Scenario(1, 1)

    def strike(link):
        (heir,) = [each for each in world.live_clients() if each.is_worker and each.heir.estates]
        link._flying, late = deque(), link._flying
        world.clock.after(0.5, partial(link.other.arrive, *late))
        link.process.stall(3)
        world.kill(heir.process)

    def driver(client):
        things = yield from borrow(world, client, makes_things, node=world.members[1])
        giver = world.host_of(things[0])
        world.when(wire.HandedOver, strike)
        world.drain(world.members[1], _GRACE_S)
        yield from client.process.sleep(0.4)
        assert world.head.actors.heirs.rows[giver.process.id].is_returned
        yield from client.process.sleep(0.4)
        assert giver.process.alive and world.head.actors.rows[things[2].id].state == DEAD
        client.drop(things)

    world.drive(driver)


@pytest.mark.parametrize("moment", [wire.Accepted, wire.Bequeath, wire.TakeOver])
def test_an_heir_is_killed_while_the_head_is_away(moment):
    """Until `TakeOver`, the giver still has the estate, whatever the head has recorded."""
    world = Scenario(1, 1)

    def strike(_link):
        (heir,) = [each for each in world.live_clients() if each.is_worker and each.heir.estates]
        world.restart_head(0.5)
        world.kill(heir.process)

    def driver(client):
        things = yield from borrow(world, client, makes_things, node=world.members[1])
        world.when(moment, strike)
        yield from drained(world, client, world.members[1])
        yield from client.process.sleep(2)
        if moment is wire.TakeOver:
            assert type((yield from client.get(things[1], timeout_s=0.1))) is Failed
            assert world.head.actors.rows[things[2].id].state == DEAD
            client.drop(things)
        else:
            yield from use_things(world, client, things)

    world.drive(driver)


def reads(worker, refs):
    for ref in refs:
        yield from worker.process.world.value(worker, ref)


@pytest.mark.parametrize("lag_s", [-0.002, -0.0005, 0, 0.0005, 0.002])
def test_two_owners_that_borrow_from_each_other_move_at_once(lag_s):
    world = Scenario(0, 1, 1, 0)
    _, first, second, _ = world.members

    def wraps(worker, refs):
        refs.append((yield from worker.put(7, list(refs), SMALL)))
        return refs[-1:], TINY

    def driver(client):
        boxes = []
        for node in (first, second, first):
            boxes.append((yield from borrow(world, client, wraps, node=node, nested=boxes[-1:]))[0])
        client.drop(boxes[:-1])
        for node, delay_s in ((first, 0.01), (second, 0.01 + lag_s)):
            world.clock.after(delay_s, partial(world.drain, node, _GRACE_S))
        yield from until(client, lambda: first.left_in_order and second.left_in_order, 0.01)
        inside = boxes[-1:]
        for _ in boxes:
            box, inside = inside, (yield from world.value(client, inside[0]))
            client.drop(box)
        assert inside == []

    world.drive(driver)
    assert world.oracle.seen["inherited"] == 2


def test_a_stalled_borrower_holds_up_only_its_own_link():
    world = Scenario(2, 1)
    leaving = world.members[1]

    def holds(worker, refs):
        yield from worker.process.sleep(0.01)
        worker.process.stall(20)
        yield from worker.process.sleep(0.01)
        yield from reads(worker, refs)

    def driver(client):
        things = yield from borrow(world, client, makes_things, node=leaving)
        holder = yield from world.submit(client, holds, nested=things[:2], node=world.head_node)
        yield from client.process.sleep(0.5)
        world.drain(leaving, _GRACE_S)
        yield from client.process.sleep(0.5)
        yield from use_things(world, client, things)
        assert world.clock.now < 10 and leaving.process.alive
        yield from world.value(client, holder)
        client.drop([holder])

    world.drive(driver)
    assert leaving.left_in_order


def test_an_owner_works_on_until_there_is_a_node_for_its_heir():
    world = Scenario(1, 1)
    leaving, cluster = world.members[1], world.head_node.agent.cluster

    def driver(client):
        things = yield from borrow(world, client, makes_things, node=leaving)
        cluster.draining = True  # so that it is not chosen, and yet does not leave
        world.head_node.process.call_later(0, cluster.report_now)
        world.drain(leaving, _GRACE_S)
        yield from world.value(client, things[1])
        assert world.host_of(things[0]).node is leaving
        late = world.add_node(1)
        yield from until(client, lambda: leaving.left_in_order, every_s=0.01)
        assert world.host_of(things[0]).node is late
        cluster.draining = False
        yield from use_things(world, client, things)

    world.drive(driver)


def test_an_estate_lets_go_of_what_it_held_for_a_caller_that_missed_the_deadline():
    world = Scenario(0, 1)

    def makes_an_actor(worker, refs):
        refs.append((yield from world.create_actor(worker, world.head_node))[1])
        world.drivers[0].process.stall(5)
        world.drain(worker.node, 1)
        return refs, TINY

    def driver(client):
        (handle,) = yield from borrow(world, client, makes_an_actor)
        yield from borrow(world, client, sleeps(0), actor_id=handle.id)
        client.drop([handle])

    world.drive(driver)
    assert world.oracle.seen["inherited"] == 1


def test_an_estate_s_object_is_freed_though_the_order_was_lost():
    world = Scenario(0, 1, 1)
    store = world.head_node.agent.store

    def orders(worker, refs):
        refs.append((yield from world.submit(worker, sleeps(0, LARGE), node=world.head_node)))
        return refs, TINY

    def driver(client):
        first = yield from borrow(world, client, orders, node=world.members[1])
        second = yield from borrow(world, client, orders, node=world.members[1])
        yield from drained(world, client, world.members[1])
        assert len(store.objects) == 2
        world.when(Free, world.reset)
        client.drop(first)
        yield from client.process.sleep(1)
        assert world.oracle.happened["reset"] == len(store.objects) == 1
        client.drop(second)

    world.drive(driver)


@pytest.mark.parametrize("is_drained", [False, True])
def test_workers_forget_what_each_finished_task_s_function_has_captured(is_drained):
    world = Scenario(1, 1)

    def captures(worker, refs):
        for _ in range(2):
            code_id = worker.define([(yield from worker.put(7, [], LARGE))])
            ref = yield from world.submit(worker, sleeps(0), node=world.head_node, code_id=code_id)
            yield from world.value(worker, ref)
            worker.drop([ref])
        for code_id in [] if is_drained else list(worker.captures):
            worker.undefine(code_id)

    def driver(client):
        yield from borrow(world, client, captures, node=world.members[1])
        if is_drained:
            yield from drained(world, client, world.members[1])

    world.drive(driver)
    assert world.oracle.seen["inherited"] == is_drained


# Actors that end


def test_an_ending_actor_takes_along_only_what_no_one_can_reach():
    world = Scenario(1, 1)
    hidden = []

    def starts_more(actor, refs):
        hidden.append((yield from world.submit(actor, sleeps(50), node=world.head_node)))
        hidden.append((yield from world.create_actor(actor, world.head_node))[1])
        actor.stash += hidden
        return (yield from makes_things(actor, refs))

    def driver(client):
        actor_id, handle = yield from world.create_actor(client, world.members[1])
        things = yield from borrow(world, client, starts_more, actor_id=actor_id)
        (runner,) = [run.client for run in world.oracle.tasks[hidden[0].id].runs]
        client.drop([handle])
        yield from client.process.sleep(2)
        assert world.host_of(things[0]).actor is None
        assert not runner.process.alive
        assert world.head.actors.rows[hidden[1].id].state == DEAD
        yield from use_things(world, client, things)

    world.drive(driver)


@pytest.mark.parametrize("maker", ["task", "child"])
def test_what_an_ending_actor_s_helpers_have_made_outlives_them(maker):
    """A worker is ended for the sake of a task that no one can reach, and a child as an orphan."""
    world = Scenario(1, 1)

    def delegates(actor, refs):
        where = {"node": world.head_node}
        if maker == "child":
            actor_id, handle = yield from world.create_actor(actor, world.head_node)
            where = {"actor_id": actor_id}
            refs.append(handle)
        made = yield from borrow(world, actor, puts, **where)
        refs += [*made, (yield from world.submit(actor, sleeps(50), **where))]
        return made, TINY

    def driver(client):
        actor_id, handle = yield from world.create_actor(client, world.members[1])
        made = yield from borrow(world, client, delegates, actor_id=actor_id)
        helper = world.host_of(made[0])
        assert helper.inbox.active
        client.drop([handle])
        yield from client.process.sleep(3)
        assert not helper.process.alive
        yield from world.value(client, made[0])
        client.drop(made)

    world.drive(driver)


def test_a_new_head_lets_an_actor_that_has_ended_finish_its_hand_over():
    world = Scenario(0, 1)

    def driver(client):
        actor_id, handle = yield from world.create_actor(client)
        made = yield from borrow(world, client, puts, actor_id=actor_id)
        world.when(wire.ChooseHeirNode, lambda _link: world.restart_head(0.1))
        client.drop([handle])
        client.process.call_later(0.008, partial(client.process.stall, 2))
        yield from client.process.sleep(4)
        yield from world.value(client, made[0])
        assert world.host_of(made[0]).actor is None
        client.drop(made)

    world.drive(driver)


def hires(actor, refs):
    """Returns what its child has made."""
    world = actor.process.world
    actor_id, handle = yield from world.create_actor(actor, world.head_node)
    actor.stash.append(handle)
    refs += yield from borrow(world, actor, puts, actor_id=actor_id)
    return refs, TINY


@pytest.mark.parametrize("moment", [StopActor, EndActor, wire.ChooseHeirNode, wire.Bequeath])
def test_an_orphan_s_hand_over_goes_on_through_a_restart_of_the_head(moment):
    world = Scenario(1, 1)

    def driver(client):
        actor_id, handle = yield from world.create_actor(client, world.members[1])
        made = yield from borrow(world, client, hires, actor_id=actor_id)
        child = world.host_of(made[0])
        world.when(moment, lambda _link: world.restart_head(0.1))
        yield from client.kill_actor(actor_id, restart=False)
        yield from client.process.sleep(5)
        assert not child.process.alive
        yield from world.value(client, made[0])
        client.drop([*made, handle])

    world.drive(driver)
    assert world.oracle.seen["inherited"] == 1


def test_orphans_of_a_job_that_is_ending_look_for_no_heir():
    world = Scenario(1, 1)

    def driver(client):
        actor_id, handle = yield from world.create_actor(client, world.members[1])
        made = yield from borrow(world, client, hires, actor_id=actor_id)
        child = world.host_of(made[0])
        world.oracle.on_actor_killed(actor_id, restart=False)
        yield from client.ask(EndActors(client.job.id, None))
        assert not child.process.alive
        client.drop([*made, handle])

    world.drive(driver)
    assert not world.oracle.seen["inherited"]


# Actors that move


def test_a_saved_state_waits_until_a_node_has_room_for_its_actor():
    world = Scenario(0, 1)

    def keeps(actor, _refs):
        actor.stash.append((yield from actor.put(7, [], LARGE)))

    def reads_its_own(actor, _refs):
        assert len(actor.stash) == 1
        yield from reads(actor, actor.stash)

    def driver(client):
        actor_id, handle = yield from world.create_actor(client, movable=True)
        yield from borrow(world, client, keeps, actor_id=actor_id)
        yield from drained(world, client, world.members[1])
        ref = yield from world.submit(client, reads_its_own, actor_id=actor_id, retries=0)
        yield from client.process.sleep(60)
        assert not world.starts(ref)
        world.add_node(1)
        yield from world.value(client, ref)
        client.drop([ref, handle])

    world.drive(driver)
    assert world.oracle.seen["moved actor"] == 1


def test_an_actor_moves_though_a_running_call_waits_for_one_that_comes_in_the_drain():
    world = Scenario(0, 1)
    leaving = world.members[1]

    def takes(actor, _refs):
        yield from until(actor, lambda: actor.memory.tokens, every_s=0.02)
        assert actor.is_seeking_a_lull()

    def gives(actor, _refs):
        yield from actor.process.sleep(0)
        actor.memory.tokens.append(1)

    def driver(client):
        actor_id, handle = yield from world.create_actor(client, movable=True, max_concurrency=2)
        taken = yield from world.submit(client, takes, actor_id=actor_id, retries=0)
        yield from client.process.sleep(0.5)
        world.drain(leaving, _GRACE_S)
        world.add_node(1)
        yield from client.process.sleep(0.5)
        yield from borrow(world, client, gives, actor_id=actor_id, retries=0)
        yield from world.value(client, taken)
        yield from until(client, lambda: leaving.left_in_order, every_s=0.01)
        yield from borrow(world, client, sleeps(0), actor_id=actor_id, retries=0)
        assert world.clock.now < 10
        client.drop([taken, handle])

    world.drive(driver)
    assert world.oracle.seen["moved actor"] == 1


def test_a_moved_actor_s_calls_do_not_pass_those_that_it_made_before():
    world = Scenario(0, 1)
    other = world.head_node

    def calls_slowly(actor, refs):
        slow = yield from world.submit(actor, sleeps(10), node=other)
        call = yield from world.submit(actor, sleeps(0), top=[slow], actor_id=refs[0].id)
        refs += [slow, call]
        return [call], TINY

    def calls(actor, refs):
        refs.append((yield from world.submit(actor, sleeps(0), actor_id=refs[0].id)))
        return refs[-1:], TINY

    def driver(client):
        _, callee = yield from world.create_actor(client, other)
        actor_id, handle = yield from world.create_actor(client, movable=True)
        refs, leaving = [], world.members[1]
        for program in (calls_slowly, calls):
            refs += yield from borrow(world, client, program, actor_id=actor_id, nested=[callee])
            staying = world.add_node(1)
            yield from drained(world, client, leaving)
            leaving = staying
        refs += yield from borrow(world, client, calls, actor_id=actor_id, nested=[callee])
        assert not any(map(world.starts, refs))
        yield from reads(client, refs)  # the oracle checks their order
        client.drop([*refs, callee, handle])

    world.drive(driver)
    assert world.oracle.seen["fence"] == 2


def test_a_move_without_fences_is_caught(monkeypatch):
    monkeypatch.setattr(Remains, "fences", lambda _remains, _new_id: {})
    with pytest.raises(AssertionError):
        test_a_moved_actor_s_calls_do_not_pass_those_that_it_made_before()


def test_an_actor_whose_constructor_ends_just_as_a_drain_stops_it_starts_elsewhere():
    world = Scenario(0, 1)
    leaving = world.members[1]

    def stop(_link):
        (actor,) = leaving.agent.hosting.actors.values()
        leaving.agent.hosting.stop(actor, Cause.DRAINED, "its node is being drained.")
        world.drain(leaving, _GRACE_S)
        world.add_node(1)

    def driver(client):
        world.when(Constructed, stop)
        actor_id, handle = yield from world.create_actor(client, movable=True)
        yield from borrow(world, client, sleeps(0), actor_id=actor_id, retries=0)
        client.drop([handle])

    world.drive(driver)
    assert world.oracle.seen["restart"] == 1


def test_an_actor_that_ends_while_it_moves_lets_go_of_its_pickles():
    world = Scenario(0, 1)

    def pickles(actor, refs):
        refs.append((yield from actor.put(7, [], SMALL)))
        actor.pin(refs[0])

    def driver(client):
        actor_id, handle = yield from world.create_actor(client, movable=True)
        yield from borrow(world, client, pickles, actor_id=actor_id)
        world.when(wire.KeepState, lambda _link: world.members[1].process.stall(1))
        world.drain(world.members[1], _GRACE_S)
        yield from client.process.sleep(0.5)
        client.drop([handle])
        yield from client.process.sleep(2)

    world.drive(driver)


def test_an_actor_that_leaves_no_estate_adopts_nothing_at_the_last_moment():
    world = Scenario(0, 1)

    def driver(client):
        actor_id, handle = yield from world.create_actor(client, movable=True)
        yield from borrow(world, client, sleeps(0), actor_id=actor_id)
        (first,) = world.oracle.actors[actor_id].incarnations
        other = world.add_driver(world.head_node, partial(calls_and_stalls, actor_id))
        yield from client.process.sleep(0.1)
        world.drain(world.members[1], _GRACE_S)
        world.add_node(1)
        yield from client.process.sleep(0.5)
        assert first.process.alive and first.departure.has_begun
        assert (yield from client._put_for(first.process.id, 7, [], LARGE)) is None
        yield from until(client, lambda: other.finished, every_s=0.1)
        client.drop([handle])

    def calls_and_stalls(actor_id, client):
        ref = yield from world.submit(client, sleeps(0), actor_id=actor_id)
        yield from world.value(client, ref)
        client.drop([ref])
        client.process.stall(2)
        yield from client.process.sleep(0.1)

    world.drive(driver)
