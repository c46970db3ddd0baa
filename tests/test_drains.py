"""Draining worker nodes, with real processes: no result and no state is lost."""

import asyncio
import os
import queue
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shoal
from draining import ON_A_WORKER, Rollout, await_end, here
from shoal import exceptions
from shoal.util import state
from shoal.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from steering import PATIENCE_S, eventually, head_process

LARGE = 50_000
movable = shoal.remote(max_restarts=1, **ON_A_WORKER)


@pytest.fixture
def rollout(cluster):
    return Rollout(cluster)


@shoal.remote
def call(function, *args):
    return function(*args)


class Base:
    def call(self, function, *args):
        return function(self, *args)


@movable
class Plain(Base):
    def __init__(self, seen=()):
        self.seen = list(seen)

    def add(self, item):
        self.seen.append(item)
        return len(self.seen)


def look(actor, function):
    return shoal.get(actor.call.remote(function), timeout=PATIENCE_S)


def node_of(actor):
    return look(actor, lambda _: here())


def events(kind):
    return [each.message for each in state.list_cluster_events() if each.kind == kind]


def test_what_a_worker_owns_outlives_one_node_after_another_and_is_still_rebuilt(rollout, log):
    def make():
        made = call.remote(lambda put: (log.add(), put + 1)[1], shoal.put(np.full(LARGE, 1)))
        shoal.wait([made], fetch_local=False)
        return [made]

    (made,) = shoal.get(call.remote(make))
    rollout.roll()
    rollout.roll()
    assert shoal.get(call.remote(lambda array: int(array[0]), made)) == 2
    assert len(log.lines()) == 1


def test_an_owner_waits_on_the_head_s_node_while_there_is_no_worker(rollout):
    (put,) = shoal.get(call.remote(lambda: [shoal.put(np.full(LARGE, 3))]))
    await_end(rollout.begin(replace=False))
    assert shoal.get(put)[0] == 3


def test_a_task_that_the_deadline_cuts_off_takes_no_object_along(rollout, gate, log):
    one_worker = call.options(num_cpus=4)
    pid, put = shoal.get(one_worker.remote(lambda: (os.getpid(), shoal.put(np.full(LARGE, 4)))))
    cut_off = one_worker.remote(lambda: (log.add(os.getpid()), gate.wait(), 5)[2])
    assert log.wait_for(1) == [str(pid)]
    rollout.roll(deadline_s=1)
    gate.open()
    assert (shoal.get(put)[0], shoal.get(cut_off)) == (4, 5)


def test_an_actor_that_cannot_move_leaves_its_objects_at_the_deadline(rollout):
    actor = Plain.options(max_restarts=0).remote()
    (put,) = look(actor, lambda _: [shoal.put(np.full(LARGE, 6))])
    rollout.roll(deadline_s=1)
    assert shoal.get(put)[0] == 6
    with pytest.raises(exceptions.ActorDiedError):
        node_of(actor)


@movable
class Threaded(Base):
    def __init__(self):
        self.seen, self.lock, self.items = [], threading.Lock(), queue.Queue()
        self.pool = ThreadPoolExecutor(1)

    def add(self, item):
        with self.lock:
            self.seen.append(item)
        time.sleep(0.001)

    def put(self, item):
        self.items.put(item)

    def get(self):
        return self.items.get()


@movable
class Async(Base):
    def __init__(self):
        self.seen, self.items = [], asyncio.Queue()

    async def add(self, item):
        self.seen.append(item)
        await asyncio.sleep(0.001)

    async def put(self, item):
        self.items.put_nowait(item)

    async def get(self):
        return await self.items.get()


KINDS = {
    "plain": Plain,
    "only movable": Plain.options(max_restarts=0, movable=True),
    "threaded": Threaded.options(max_concurrency=4),
    "async": Async,
}


def test_actors_move_with_their_state_and_no_call_is_lost_repeated_or_reordered(rollout):
    actors = {name: cls.remote() for name, cls in KINDS.items()}
    count = 0
    for _ in range(2):
        assert {node_of(actor) for actor in actors.values()} == {rollout.node.node_id}
        leaving, refs = rollout.begin(), []
        while leaving.any_processes_alive():
            numbers, count = range(count, count + 20), count + 20
            refs += [actor.add.remote(n) for n in numbers for actor in actors.values()]
            shoal.wait(refs[-400:][:1])
        shoal.get(refs)
    for name, actor in actors.items():
        seen = look(actor, lambda self: self.seen)
        assert (sorted(seen) if name == "threaded" else seen) == list(range(count)), name
    assert {row.num_restarts for row in state.list_actors(detail=True)} == {0}
    assert len(events("ACTOR_MOVED")) == 2 * len(actors)


@pytest.mark.parametrize("kind", ["threaded", "async"])
def test_the_call_that_a_running_one_waits_for_is_let_in(rollout, kind):
    actor = KINDS[kind].remote()
    taken = [actor.get.remote() for _ in range(2)]
    node_of(actor)
    leaving = rollout.begin()
    assert node_of(actor) == leaving.node_id
    for item in "abc":
        shoal.get(actor.put.remote(item))
    assert sorted(shoal.get(taken)) == ["a", "b"]
    await_end(leaving)
    assert shoal.get(actor.get.remote()) == "c"


def test_a_coroutine_that_never_ends_is_cancelled_so_that_the_state_is_kept(rollout):
    actor = Async.remote()
    shoal.get(actor.add.remote(1))
    retried, failed = actor.get.options(max_task_retries=1).remote(), actor.get.remote()
    node_of(actor)
    rollout.roll(deadline_s=3)
    with pytest.raises(exceptions.ActorUnavailableError, match="had to move"):
        shoal.get(failed)
    actor.put.remote("a")
    assert (shoal.get(retried), look(actor, lambda self: self.seen)) == ("a", [1])


def test_a_state_keeps_its_arrays_references_actors_and_cycles(rollout, log):
    @movable
    class Rich(Base):
        def __init__(self, given):
            self.given, self.doomed = given, True
            self.child = Plain.options(name="child").remote()

        def fill(self):
            self.array, self.put = np.zeros(2**18), shoal.put(np.full(LARGE, 8))
            self.again = self.fill
            del self.doomed
            return shoal.get(self.child.add.remote("x"))

        def __ray_shutdown__(self):
            log.add("ended")

    def check(self):
        self.array += 1
        values = self.array[0], shoal.get(self.put)[0], self.given[0]
        child_count = shoal.get(self.child.add.remote("y"))
        return *values, child_count, self.again.__self__ is self, hasattr(self, "doomed")

    actor = Rich.remote(shoal.put(np.full(LARGE, 9)))
    shoal.get(actor.fill.remote())
    for turn in (1, 2):
        rollout.roll()
        assert look(actor, check) == (turn, 8, 9, 1 + turn, True, False)
    assert not log.lines()
    del actor
    assert log.wait_for(1) == ["ended"]
    eventually(lambda: not state.list_objects())
    eventually(lambda: {row.state for row in state.list_actors()} == {"DEAD"})


def test_getstate_and_setstate_say_what_moves(rollout):
    @movable
    class Connected(Base):
        def __init__(self):
            self.connection, self.count = socket.socket(), 0

        def __getstate__(self):
            return {"count": self.count + 1}

    @movable
    class Packed(Base):
        def __getstate__(self):
            return "packed"

        def __setstate__(self, text):
            self.text = text

    connected, packed = Connected.remote(), Packed.remote()
    node_of(connected), node_of(packed)
    rollout.roll()
    assert look(connected, lambda self: (self.count, self.connection.fileno() > 0)) == (1, True)
    assert look(packed, lambda self: self.text) == "packed"


def test_an_actor_s_own_calls_stay_in_order_across_its_move(rollout, gate):
    receiver, sender = Plain.remote(), Plain.remote()
    late = call.options(num_cpus=0, resources={"node:__internal_head__": 0.01})

    def send_first(_, receiver):
        receiver.add.remote(late.remote(lambda: (gate.wait(), "first")[1]))

    shoal.get(sender.call.remote(send_first, receiver))
    rollout.roll()
    (second,) = shoal.get(sender.call.remote(lambda _, to: [to.add.remote("second")], receiver))
    assert shoal.wait([second], timeout=0.5)[0] == []
    gate.open()
    shoal.get(second)
    assert look(receiver, lambda self: self.seen) == ["first", "second"]


def test_an_actor_that_cannot_be_saved_or_loaded_restarts_and_says_why(rollout, capfd, log):
    @movable
    class Unloadable(Base):
        def __init__(self):
            self.seen = []

        def __setstate__(self, _):
            self.seen = ["spoilt"]
            raise OSError("no such model")

    unsaved, unloadable = Plain.remote(), Unloadable.remote()
    doomed = KINDS["only movable"].remote()
    unmovable = Plain.options(movable=False).remote()
    for actor in (unsaved, doomed):
        look(actor, lambda self: setattr(self, "wire", socket.socket()))
    for actor in (unsaved, unloadable, unmovable):
        look(actor, lambda self: self.seen.append(1))
    rollout.roll()
    for actor in (unsaved, unloadable, unmovable):
        assert look(actor, lambda self: self.seen) == []
    with pytest.raises(exceptions.ActorDiedError, match="attribute 'wire'"):
        node_of(doomed)
    told = "".join(events("ACTOR_NOT_SAVED"))
    for text in (told, capfd.readouterr().err):
        assert (text.count("lost its state"), text.count("attribute 'wire'")) == (3, 2)
        assert "OSError: no such model" in text


def test_an_actor_waits_with_its_state_for_a_node_and_through_a_head_s_restart(rollout):
    small, large = Plain.remote(["a"]), Plain.remote()
    shoal.get([small.add.remote("b"), large.add.remote(np.ones(2**18))])
    await_end(rollout.begin(replace=False))
    os.kill(head_process(rollout.head).pid, signal.SIGKILL)
    rollout.add()
    assert look(small, lambda self: self.seen) == ["a", "b"]
    assert look(large, lambda self: self.seen[0].sum()) == 2**18


def test_a_detached_actor_moves_after_its_job_has_ended(rollout):
    actor = Plain.options(name="kept", lifetime="detached").remote()
    look(actor, lambda self: self.seen.append(shoal.put(np.full(LARGE, 1))))
    shoal.shutdown()
    shoal.init(rollout.cluster.address, namespace="drains")
    rollout.roll()
    rollout.roll()
    assert look(shoal.get_actor("kept"), lambda self: shoal.get(self.seen[0])[0]) == 1


def test_an_actor_that_is_tied_to_its_node_serves_there_until_the_deadline(rollout):
    node_id = rollout.node.node_id
    ties = (
        {"label_selector": {"ray.io/node-id": node_id}},
        {"scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)},
    )
    tied, free = [Plain.options(**tie).remote() for tie in ties], Plain.remote()
    for tie in ties:
        with pytest.raises(ValueError, match="tied to one node"):
            Plain.options(movable=True, **tie).remote()
    shoal.get([each.add.remote("a") for each in (*tied, free)])
    leaving = rollout.begin()
    eventually(lambda: node_of(free) != node_id)
    assert shoal.get([each.add.remote("b") for each in tied], timeout=PATIENCE_S) == [2, 2]
    rollout.hurry(leaving)
    for each in tied:
        with pytest.raises((exceptions.ActorUnschedulableError, exceptions.ActorDiedError)):
            node_of(each)
