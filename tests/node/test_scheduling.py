"""Scheduling on real nodes."""

import os
import threading
import time
from collections import Counter

import numpy as np
import pytest

import shoal
from shoal import exceptions
from shoal.util.scheduling_strategies import (
    In,
    NodeAffinitySchedulingStrategy,
    NodeLabelSchedulingStrategy,
)
from steering import PATIENCE_S, eventually, is_alive


@shoal.remote
def where(*_):
    return shoal.get_runtime_context().get_node_id()


@shoal.remote
def call(function):
    return function()


@shoal.remote
class Resident:
    def call(self, function):
        return function()


def devices():
    return shoal.get_gpu_ids(), os.environ.get("CUDA_VISIBLE_DEVICES"), os.getpid()


@pytest.fixture
def three(cluster):
    nodes = [
        cluster.add_node(num_cpus=2, labels={"zone": "a"}),
        cluster.add_node(num_cpus=2, labels={"zone": "b"}, resources={"disk": 1}),
        cluster.add_node(num_cpus=2, num_gpus=2, labels={"ray.io/accelerator-type": "T4"}),
    ]
    shoal.init(cluster.address)
    return [node.node_id for node in nodes]


def test_work_goes_where_its_options_say(three):
    affinity = NodeAffinitySchedulingStrategy(three[2], soft=False)
    by_label = NodeLabelSchedulingStrategy({"zone": In("b", "c")})
    for options, node in [
        ({}, 0),
        ({"resources": {"disk": 1}}, 1),
        ({"label_selector": {"zone": "b"}}, 1),
        ({"label_selector": {"zone": "!in(a,b)"}}, 2),
        ({"scheduling_strategy": by_label}, 1),
        ({"num_gpus": 1}, 2),
        ({"accelerator_type": "T4"}, 2),
        ({"scheduling_strategy": affinity}, 2),
    ]:
        assert shoal.get(where.options(**options).remote()) == three[node], options


def test_spread_uses_every_node(three):
    spread = where.options(scheduling_strategy="SPREAD")
    assert {shoal.get(spread.remote()) for _ in range(9)} == set(three)


def test_a_full_node_spills_to_the_others(three, log):
    def meet():
        log.add()
        log.wait_for(6)
        return shoal.get_runtime_context().get_node_id()

    assert Counter(shoal.get([call.remote(meet) for _ in range(6)])) == dict.fromkeys(three, 2)


def test_a_task_goes_to_its_large_argument(three):
    far = call.options(resources={"disk": 1}).remote(lambda: np.ones(10**6))
    assert shoal.get(where.remote(far)) == three[1]


def test_hard_affinity_to_a_dead_node_fails_and_soft_goes_elsewhere(cluster):
    head, gone = cluster.add_node(), cluster.add_node()
    shoal.init(cluster.address)
    cluster.remove_node(gone)
    hard, soft = (NodeAffinitySchedulingStrategy(gone.node_id, soft) for soft in (False, True))
    with pytest.raises(exceptions.TaskUnschedulableError):
        shoal.get(where.options(scheduling_strategy=hard).remote(), timeout=PATIENCE_S)
    with pytest.raises(exceptions.ActorUnschedulableError):
        actor = Resident.options(scheduling_strategy=hard).remote()
        shoal.get(actor.call.remote(int), timeout=PATIENCE_S)
    assert shoal.get(where.options(scheduling_strategy=soft).remote()) == head.node_id


def test_each_task_sees_only_its_gpus_and_no_worker_changes_gpu(disconnected, log, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    shoal.init(num_cpus=4, num_gpus=2)
    half = call.options(num_gpus=0.5, max_calls=0)
    seen = shoal.get(
        [half.remote(lambda: (log.add(), log.wait_for(4), devices())[2]) for _ in range(20)]
    )
    assert {(tuple(ids), visible) for ids, visible, _ in seen} == {((0,), "0"), ((1,), "1")}
    assert len({(visible, pid) for _, visible, pid in seen}) == len({pid for *_, pid in seen})
    assert shoal.get(call.remote(devices))[:2] == ([], "")
    assert shoal.get(call.options(num_gpus=2).remote(devices))[:2] == ([0, 1], "0,1")


def test_omp_num_threads_follows_the_cpus(disconnected, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    shoal.init(num_cpus=4)
    for cpus, threads in [(0.5, "1"), (3, "3")]:
        ref = call.options(num_cpus=cpus).remote(lambda: os.environ["OMP_NUM_THREADS"])
        assert shoal.get(ref) == threads


@pytest.mark.parametrize("rival", ["task", "larger task", "actor", "group"])
def test_an_endless_queue_starves_no_one(disconnected, log, rival):
    shoal.init(num_cpus=2)
    nap, done = shoal.remote(lambda n: time.sleep(0.002 * (1 + n % 3))), threading.Event()

    def flood():
        refs = []
        while not done.is_set():
            refs += [nap.remote(n) for n in range(200 - len(refs))]
            _, refs = shoal.wait(refs, num_returns=20)
            log.add()

    flooder = threading.Thread(target=flood)
    flooder.start()
    try:
        log.wait_for(2)
        if rival == "group":
            ref = shoal.util.placement_group([{"CPU": 2}]).ready()
        elif rival == "actor":
            ref = Resident.options(num_cpus=2).remote().call.remote(int)
        else:
            ref = call.options(num_cpus=1 if rival == "task" else 2).remote(int)
        result = shoal.get(ref, timeout=PATIENCE_S)
        if rival == "group":
            shoal.util.remove_placement_group(result)
    finally:
        done.set()
        flooder.join()


def test_infeasible_work_warns_blocks_nothing_and_runs_when_a_node_comes(cluster, capfd):
    cluster.add_node()
    shoal.init(cluster.address)
    task = where.options(name="train", num_gpus=4).remote()
    actor = Resident.options(resources={"disk": 1}).remote()
    assert shoal.get(call.remote(int)) == 0
    warnings = []

    def warned():
        warnings.append(capfd.readouterr().err)
        return all(
            each in "".join(warnings) for each in ("Task train needs", "Actor Resident needs")
        )

    eventually(warned)
    added = cluster.add_node(num_cpus=2, num_gpus=4, resources={"disk": 1})
    assert shoal.get([task, actor.call.remote(int)], timeout=PATIENCE_S) == [added.node_id, 0]


def test_a_setting_turns_an_infeasible_wait_into_an_error(disconnected):
    shoal.init(num_cpus=1, _system_config={"infeasible_timeout_ms": 100})
    with pytest.raises(exceptions.TaskUnschedulableError, match="GPU"):
        shoal.get(where.options(num_gpus=1).remote(), timeout=PATIENCE_S)
    with pytest.raises(exceptions.ActorUnschedulableError, match="GPU"):
        shoal.get(Resident.options(num_gpus=1).remote().call.remote(int), timeout=PATIENCE_S)


def test_explain_names_the_argument_the_resource_and_its_holder(disconnected):
    shoal.init(num_cpus=1)
    hog = Resident.options(name="hog", num_cpus=1).remote()
    shoal.get(hog.call.remote(int))
    first = call.options(name="first").remote(int)
    second = where.options(name="second").remote(first)
    text = shoal.explain(second)
    for part in ("second waits for its argument 0", "first waits for a worker", "CPU", "actor hog"):
        assert part in text
    borrowed = shoal.remote(num_cpus=0)(lambda refs: shoal.explain(refs[0])).remote([second])
    assert "actor hog" in shoal.get(borrowed)
    assert "actor hog" in shoal.explain(Resident.options(num_cpus=1).remote())
    assert "GPU" in shoal.explain(shoal.util.placement_group([{"GPU": 1}]))
    shoal.kill(hog)
    shoal.get(second)
    assert shoal.explain(second) == "It is ready."


def test_idle_workers_beyond_the_cpus_are_reaped(disconnected, log):
    shoal.init(num_cpus=2, _system_config={"idle_worker_killing_time_threshold_ms": 50})
    meet = call.options(num_cpus=0.25)
    shoal.get([meet.remote(lambda: (log.add(os.getpid()), log.wait_for(6))) for _ in range(6)])
    eventually(lambda: sum(is_alive(int(pid)) for pid in log.lines()) == 2)
    eventually(lambda: shoal.available_resources() == shoal.cluster_resources())
