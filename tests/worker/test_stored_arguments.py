"""Tasks that read and make stored objects: what they ask of an agent, and where they run."""

import os
import signal
import sys

import cloudpickle
import numpy as np
import psutil
import pytest

import shoal
from shoal.model.settings import KIB
from shoal.worker.ownership import task_queue
from shoal.worker.session import session
from steering import PATIENCE_S, eventually

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import this file

SIZE = 200 * KIB


@shoal.remote
def first(array):
    return int(array[0])


@shoal.remote
def where(_array):
    return shoal.get_runtime_context().get_node_id()


@shoal.remote
class Adder:
    def __init__(self):
        from shoal.store import direct_writes

        direct_writes._IDLE_S = 1000  # it keeps its room however slow the machine is

    def add_one(self, array):
        return array + 1

    def has_room(self):
        from shoal.worker.session import session

        return session.backend.store._writes.left_bytes() >= 4 * SIZE


def stored(number):
    return shoal.put(np.full(SIZE, number, np.uint8))


def test_an_actor_reads_and_makes_stored_objects_while_its_agent_is_stopped(cluster):
    node = cluster.add_node(num_cpus=1)
    shoal.init(cluster.address)
    adder, ref = Adder.remote(), stored(0)
    eventually(lambda: shoal.get([adder.add_one.remote(ref), adder.has_room.remote()])[1])
    ref = stored(0)
    shoal.get(ref)
    agent = psutil.Process(node.pid)
    agent.send_signal(signal.SIGSTOP)
    try:
        result = shoal.get(adder.add_one.remote(ref), timeout=PATIENCE_S)
    finally:
        agent.resume()
    assert (result == 1).all()


def test_a_result_outlives_a_worker_that_is_killed_right_after_it(cluster):
    cluster.add_node(num_cpus=1)
    shoal.init(cluster.address)
    adder, ref = Adder.remote(), stored(0)
    eventually(lambda: shoal.get([adder.add_one.remote(ref), adder.has_room.remote()])[1])
    results = [adder.add_one.remote(ref) for _ in range(3)]
    adder.__ray_call__.remote(lambda _: os._exit(1))
    assert shoal.get([first.remote(each) for each in results]) == [1, 1, 1]


def test_an_endless_stream_of_stored_items_leaves_nothing_in_its_owner(cluster):
    @shoal.remote(_generator_backpressure_num_objects=1)
    def endless():
        while True:
            yield np.zeros(SIZE, np.uint8)

    cluster.add_node(num_cpus=1)
    shoal.init(cluster.address)
    items = endless.remote()
    for _ in range(500):
        shoal.get(next(items))
    assert sum(map(len, session.backend.owner.copies._early.values())) <= 2


@pytest.fixture
def all_tasks_are_short(monkeypatch):
    monkeypatch.setattr(task_queue, "_NEAR_TASK_S", 0.9)  # one that has never run counts as 1 s


@pytest.mark.usefixtures("all_tasks_are_short")
def test_short_tasks_with_arguments_nearby_share_their_leases(cluster):
    cluster.add_node(num_cpus=2)
    shoal.init(cluster.address)
    refs = [stored(number) for number in range(100)]
    assert shoal.get([first.remote(ref) for ref in refs * 10]) == [*range(100)] * 10
    assert session.backend.owner.leasing._last_request_id < 500


@pytest.mark.usefixtures("all_tasks_are_short")
def test_they_still_spread_when_their_own_node_is_full(cluster, tmp_path):
    @shoal.remote
    def meet(_array, name, others):
        (tmp_path / name).touch()
        eventually(lambda: all((tmp_path / each).exists() for each in others))

    cluster.add_node(num_cpus=1)
    shoal.init(cluster.address)
    shoal.get(meet.remote(stored(0), "alone", []))
    cluster.add_node(num_cpus=1)
    cluster.add_node(num_cpus=1)
    shoal.get([meet.remote(stored(0), name, "abc") for name in "abc"], timeout=PATIENCE_S)
    assert len(list(tmp_path.glob("[abc]"))) == 3


@pytest.mark.usefixtures("all_tasks_are_short")
def test_they_run_where_their_arguments_are_while_that_has_room(cluster):
    cluster.add_node(num_cpus=4)
    far = cluster.add_node(num_cpus=4, resources={"far": 1})
    shoal.init(cluster.address)
    make = shoal.remote(resources={"far": 1}, num_cpus=0)(lambda: np.ones(SIZE))
    shoal.wait([ref := make.remote()], fetch_local=False)
    for _ in range(5):
        assert shoal.get([where.remote(ref), where.remote(ref)]) == [far.node_id] * 2
