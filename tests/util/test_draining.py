"""The utilities that are built on actors, while a node that has those actors drains."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shoal
from draining import ON_A_WORKER, Rollout, await_end, here
from shoal.util import ActorPool, collective
from shoal.util.actor_manager import FaultAwareApply, FaultTolerantActorManager
from shoal.util.multiprocessing import Pool
from shoal.util.queue import Empty, Full, Queue
from shoal.util.state import list_tasks
from steering import PATIENCE_S, eventually


@pytest.fixture
def drain(cluster):
    """Replaces the one worker node. It must leave long before its deadline."""
    rollout = Rollout(cluster)

    def replace(meanwhile=lambda: None):
        leaving = rollout.begin()
        meanwhile()
        await_end(leaving)

    return replace


@pytest.fixture
def threads(drain):
    with ThreadPoolExecutor() as pool:
        yield pool
        shoal.shutdown()  # which ends their waits


def running(method):
    return [each for each in list_tasks() if each.name.endswith(method) and each.state == "RUNNING"]


def test_a_queue_keeps_its_items_and_its_limit(drain):
    items = Queue(2, ON_A_WORKER)
    items.put_nowait_batch(["first", [shoal.put("second")]])
    drain()
    with pytest.raises(Full):
        items.put("third", timeout=0.01)
    assert (items.get(), shoal.get(items.get())) == ("first", ["second"])
    with pytest.raises(Empty):
        items.get_nowait()


def test_those_who_wait_on_a_queue_go_on_waiting_and_do_not_keep_its_node(drain, threads):
    empty, full = Queue(1, ON_A_WORKER), Queue(1, ON_A_WORKER)
    full.put(0)
    readers = [threads.submit(empty.get), threads.submit(asyncio.run, empty.get_async())]
    writers = [threads.submit(full.put, 1), threads.submit(asyncio.run, full.put_async(2))]
    eventually(lambda: len(running("wait_for_item")) == len(running("put")) == 2)
    drain()
    assert not any(each.done() for each in readers + writers)
    empty.put("a")
    empty.put("b")
    assert sorted(each.result(PATIENCE_S) for each in readers) == ["a", "b"]
    assert sorted(full.get(timeout=PATIENCE_S) for _ in range(3)) == [0, 1, 2]
    assert [each.result(PATIENCE_S) for each in writers] == [None, None]
    assert full.empty() and empty.empty()


def test_a_busy_queue_loses_doubles_and_reorders_nothing(drain, threads):
    items, drained = Queue(3, ON_A_WORKER), []

    def write(name):
        count = 0
        while not drained:
            items.put((name, count))
            count += 1
        return count

    writers = {name: threads.submit(write, name) for name in "ab"}
    reader = threads.submit(lambda: list(iter(items.get, None)))
    drain()
    drain()
    drained.append(True)
    counts = {name: each.result(PATIENCE_S) for name, each in writers.items()}
    items.put(None)
    read = reader.result(PATIENCE_S)
    for name, count in counts.items():
        assert [number for writer, number in read if writer == name] == list(range(count))


def test_a_pool_finishes_its_chunks_and_initializes_its_processes_again(drain, gate, log):
    def connect():
        global connection
        connection = open(os.devnull)  # noqa: SIM115

    def work(number):
        log.add(number)
        gate.wait()
        return number, connection.closed

    with Pool(2, connect, ray_remote_args=ON_A_WORKER) as pool:
        mapped = pool.map_async(work, range(6), chunksize=1)
        log.wait_for(2)
        drain(gate.open)
        assert mapped.get(PATIENCE_S) == [(number, False) for number in range(6)]
        assert pool.apply(work, (6,)) == (6, False)
    assert sorted(log.lines()) == list("0123456")


def test_joblib_s_batches_finish_once_each(drain, threads, gate, log):
    joblib = pytest.importorskip("joblib")
    from shoal.util.joblib import register_shoal

    def work(number):
        log.add(number)
        gate.wait()
        return number

    def run():
        with joblib.parallel_backend("shoal", n_jobs=2, ray_remote_args=ON_A_WORKER):
            return joblib.Parallel()(map(joblib.delayed(work), range(6)))

    register_shoal()
    results = threads.submit(run)
    log.wait_for(2)
    drain(gate.open)
    assert results.result(PATIENCE_S) == list(range(6))
    assert sorted(log.lines()) == list("012345")


@shoal.remote(max_restarts=1, **ON_A_WORKER)
class Counter(FaultAwareApply):
    count = 0

    def add(self):
        self.count += 1
        return self.count


def test_an_actor_pool_goes_on_inside_an_actor_that_moves_with_it(drain):
    @shoal.remote(movable=True, **ON_A_WORKER)
    class Keeper:
        def __init__(self):
            self.pool = ActorPool([Counter.remote()])

        def submit(self):
            self.pool.submit(lambda actor, _: actor.add.remote(), None)

        def take(self):
            return self.pool.get_next()

    keeper = Keeper.remote()
    shoal.get([keeper.submit.remote() for _ in range(4)])
    assert shoal.get(keeper.take.remote(), timeout=PATIENCE_S) == 1
    drain()
    assert shoal.get([keeper.take.remote() for _ in range(3)], timeout=PATIENCE_S) == [2, 3, 4]


def test_a_manager_sees_only_the_actor_that_has_lost_its_state(drain):
    manager = FaultTolerantActorManager([Counter.remote(), Counter.options(movable=False).remote()])
    assert [each.get() for each in manager.foreach_actor("add")] == [1, 1]
    drain()
    assert [each.get() for each in manager.foreach_actor("add").ignore_errors()] == [2]
    assert manager.probe_unhealthy_actors(PATIENCE_S, mark_healthy=True) == [1]
    assert [each.get() for each in manager.foreach_actor("add")] == [3, 1]


def test_a_collective_group_fails_at_once_for_a_member_s_move_and_is_formed_again(drain):
    pytest.importorskip("torch")

    @shoal.remote(movable=True)
    class Member:
        def join(self, rank):
            collective.destroy_collective_group()
            collective.init_collective_group(2, rank, "gloo")
            self.array = getattr(self, "array", np.array([rank + 1.0]))

        def add_up(self):
            collective.allreduce(self.array)
            return self.array[0]

    def add_up():
        return shoal.get([each.add_up.remote() for each in members], timeout=PATIENCE_S)

    on_the_head = {"label_selector": {"ray.io/node-id": here()}, "movable": False, "num_cpus": 0}
    members = Member.options(**on_the_head).remote(), Member.options(**ON_A_WORKER).remote()
    shoal.get([each.join.remote(rank) for rank, each in enumerate(members)])
    assert add_up() == [3, 3]
    drain()
    for each, words in zip(members, ("peer", "must join again"), strict=True):
        with pytest.raises(RuntimeError, match=words):
            shoal.get(each.add_up.remote(), timeout=PATIENCE_S)
    shoal.get([each.join.remote(rank) for rank, each in enumerate(members)])
    assert add_up() == [6, 6]
