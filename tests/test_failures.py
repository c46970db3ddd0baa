"""Losing nodes and the head, with real processes."""

import ctypes
import os
import signal
import socket
import time

import numpy as np
import psutil
import pytest

import shoal
from shoal import exceptions
from shoal.cli import main as cli
from shoal.wire.messages.head import KvGet, KvPut
from shoal.worker.session import session
from steering import PATIENCE_S, eventually, head_process, is_alive

QUICK_HEARTBEATS = {
    "health_check_period_ms": 100,
    "health_check_failure_threshold": 20,
    "health_check_initial_delay_ms": 0,
}


@shoal.remote
def call(function, *args):
    return function(*args)


@shoal.remote(num_cpus=0, resources={"worker": 0.01})
class Tally:
    def __init__(self):
        self.count = 0

    def add(self):
        self.count += 1
        return self.count

    def call(self, function):
        return function()


def large(n):
    return np.full(50_000, n)


def here():
    return shoal.get_runtime_context().get_node_id()


def add_worker(cluster):
    return cluster.add_node(num_cpus=2, resources={"worker": 1})


def start(cluster, **settings):
    cluster.add_node(num_cpus=0, _system_config=settings)
    shoal.init(cluster.address, namespace="failures")
    return add_worker(cluster)


def replace(cluster, node):
    cluster.remove_node(node, allow_graceful=False)
    return add_worker(cluster)


def finished(*refs):
    shoal.wait(list(refs), num_returns=len(refs), fetch_local=False)


def is_dead(node):
    return not next(row["Alive"] for row in shoal.nodes() if row["NodeID"] == node.node_id)


def test_a_lost_chain_is_rebuilt_from_a_put_that_the_program_has_dropped(cluster, log):
    node = start(cluster)
    ref = shoal.put(large(0))
    for _ in range(4):
        ref = call.remote(lambda array: (log.add(), array + 1)[1], ref)
    finished(ref)
    replace(cluster, node)
    assert shoal.get(ref, timeout=PATIENCE_S)[0] == 4
    assert len(log.lines()) == 8


def test_nested_references_streams_and_actor_results_are_rebuilt(cluster):
    node = start(cluster)
    nested = call.remote(lambda refs: shoal.get(refs[0]) + 1, [call.remote(large, 1)])
    items = list(shoal.remote(lambda: (yield from map(large, (3, 4)))).remote())
    actor = Tally.options(max_restarts=1, max_task_retries=2).remote()
    refs = [nested, *items, actor.call.remote(lambda: large(5))]
    finished(*refs)
    replace(cluster, node)
    assert [array[0] for array in shoal.get(refs, timeout=PATIENCE_S)] == [2, 3, 4, 5]


def test_a_borrower_waits_for_the_rebuild(cluster):
    node = start(cluster)
    ref = call.remote(large, 6)
    finished(ref)
    borrower = Tally.options(resources={"node:__internal_head__": 0.01}).remote()
    shoal.get(borrower.__ray_call__.remote(lambda self, refs: setattr(self, "refs", refs), [ref]))
    replace(cluster, node)
    read = borrower.__ray_call__.remote(lambda self: int(shoal.get(self.refs[0])[0]))
    assert shoal.get(read, timeout=PATIENCE_S) == 6


def test_what_cannot_be_rebuilt_names_the_node_and_the_reason(cluster):
    node = start(cluster)
    ref = call.options(max_retries=0).remote(large, 1)
    finished(ref)
    replace(cluster, node)
    with pytest.raises(exceptions.ObjectReconstructionFailedError, match="MAX_ATTEMPTS") as raised:
        shoal.get(ref, timeout=PATIENCE_S)
    assert node.node_id in str(raised.value)


def test_an_owner_that_dies_in_mid_fetch_gives_its_borrower_an_error(cluster):
    start(cluster)
    source = cluster.add_node(resources={"source": 1})
    owner = Tally.remote()

    def make():
        ref = call.options(resources={"source": 1}).remote(large, 1)
        finished(ref)
        return [ref]

    (ref,) = shoal.get(owner.call.remote(make))
    os.kill(source.pid, signal.SIGSTOP)
    fetching = ref.future()
    with pytest.raises(TimeoutError):
        shoal.get(ref, timeout=0.2)
    shoal.kill(owner)
    assert isinstance(fetching.exception(PATIENCE_S), exceptions.OwnerDiedError)


def test_a_frozen_node_is_declared_dead_and_fenced_when_it_returns(cluster, gate, log):
    node = start(cluster, **QUICK_HEARTBEATS)
    ref = call.remote(lambda: (log.add(), gate.wait(), here())[2])
    log.wait_for(1)
    frozen = [psutil.Process(node.pid), *psutil.Process(node.pid).children(recursive=True)]
    for process in frozen:
        process.suspend()
    other = add_worker(cluster)
    log.wait_for(2)
    assert is_dead(node)
    for process in reversed(frozen):
        process.resume()
    gate.open()
    assert shoal.get(ref, timeout=PATIENCE_S) == other.node_id
    eventually(lambda: not any(is_alive(process.pid) for process in frozen))


def test_a_node_whose_worker_holds_the_gil_is_not_taken_for_dead(cluster):
    node = start(cluster, **QUICK_HEARTBEATS)
    assert shoal.get(call.options(max_retries=0).remote(lambda: ctypes.PyDLL(None).sleep(3))) == 0
    assert not is_dead(node)


def test_work_goes_on_while_the_head_is_dead_and_its_state_returns(cluster, gate, log):
    start(cluster)
    actor = Tally.options(name="tally", lifetime="detached").remote()
    group = shoal.util.placement_group([{"CPU": 0.5}], name="group")
    session.backend.ask(KvPut("space", b"key", b"value"))
    assert shoal.get(actor.add.remote()) == 1 and group.wait(PATIENCE_S)
    running = call.remote(lambda: (log.add(), gate.wait(), "done")[2])
    log.wait_for(1)

    head_process(cluster.head_node).suspend()
    assert shoal.get(actor.add.remote(), timeout=PATIENCE_S) == 2
    head_process(cluster.head_node).kill()
    gate.open()

    assert shoal.get(running, timeout=PATIENCE_S) == "done"
    assert shoal.get(shoal.get_actor("tally").add.remote()) == 3
    assert shoal.util.get_placement_group("group").wait(PATIENCE_S)
    assert session.backend.ask(KvGet("space", b"key")) == b"value"
    assert shoal.get(Tally.remote().add.remote(), timeout=PATIENCE_S) == 1
    assert [row["Alive"] for row in shoal.nodes()] == [True, True]
    assert len(log.lines()) == 1


def test_a_new_head_node_on_the_old_journal_takes_over_the_cluster(cluster, tmp_path):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        options = {"port": spare.getsockname()[1], "journal_dir": tmp_path, "num_cpus": 0}
    old = cluster.add_node(**options)
    worker = add_worker(cluster)
    shoal.init(cluster.address, namespace="failures")
    shoal.get(Tally.options(name="tally", lifetime="detached").remote().add.remote())
    shoal.shutdown()
    head = head_process(old)
    cluster.remove_node(old, allow_graceful=False)
    eventually(lambda: not is_alive(head.pid))

    cluster.add_node(**options)
    shoal.init(cluster.address, namespace="failures")
    assert shoal.get(shoal.get_actor("tally").add.remote(), timeout=PATIENCE_S) == 2
    assert is_dead(old) and not is_dead(worker)


@pytest.mark.parametrize("how", ["SIGTERM", "command"])
def test_a_drain_loses_nothing_and_runs_nothing_twice(cluster, gate, log, how):
    node = start(cluster)
    actor = Tally.options(max_restarts=1).remote()
    assert shoal.get(actor.call.remote(here)) == node.node_id
    once = call.options(max_retries=0)
    made = [once.remote(lambda n=n: (log.add(n), large(n))[1]) for n in range(3)]
    finished(*made)
    running = once.remote(lambda: (log.add("running"), gate.wait(), large(3))[2])
    log.wait_for(4)
    other = add_worker(cluster)

    if how == "SIGTERM":
        os.kill(node.pid, signal.SIGTERM)
    else:
        cli(
            ["drain", node.node_id, "--address", cluster.address, "--no-wait"],
            standalone_mode=False,
        )
    counts = []

    def moved():
        counts.append(actor.add.remote())
        return shoal.get(actor.call.remote(here)) == other.node_id

    eventually(moved)
    shoal.get(counts)
    assert shoal.get(once.remote(here)) == other.node_id
    gate.open()
    eventually(lambda: not node.any_processes_alive())

    assert [array[0] for array in shoal.get([*made, running])] == [0, 1, 2, 3]
    assert sorted(log.lines()) == ["0", "1", "2", "running"]
    with pytest.raises(exceptions.ActorUnavailableError):  # its one restart is still unspent
        shoal.get(actor.call.remote(lambda: os._exit(1)))


@pytest.mark.parametrize("busy", [False, True])
def test_an_actor_that_a_drain_cannot_move_runs_its_hooks_at_the_deadline(cluster, log, busy):
    @shoal.remote(num_cpus=1)
    class Diary:
        def nap(self, seconds):
            log.add("nap")
            time.sleep(seconds)

        def __ray_shutdown__(self):
            log.add("hook")

    cluster.add_node(num_cpus=0)
    shoal.init(cluster.address)
    node = cluster.add_node(drain_timeout_s=0.1)
    diary = Diary.remote()
    calls = [diary.nap.remote(600 * busy)]
    log.wait_for(1)
    os.kill(node.pid, signal.SIGTERM)
    eventually(lambda: not node.any_processes_alive())
    assert log.lines() == ["nap", "hook"]
    with pytest.raises(exceptions.ActorDiedError, match="drained"):
        shoal.get([*calls, diary.nap.remote(0)], timeout=PATIENCE_S)


@pytest.mark.parametrize("draining", [False, True])
def test_an_actor_that_is_lost_with_its_node_was_preempted_if_that_was_draining(cluster, draining):
    cluster.add_node(num_cpus=0)
    shoal.init(cluster.address)
    node = cluster.add_node(drain_timeout_s=600)
    actor = shoal.remote(num_cpus=1)(type("Tenant", (), {})).remote()
    shoal.get(actor.__ray_ready__.remote())
    if draining:
        os.kill(node.pid, signal.SIGTERM)
        eventually(lambda: shoal.nodes()[1]["Draining"])
    cluster.remove_node(node, allow_graceful=False)
    eventually(lambda: not shoal.nodes()[1]["Alive"])
    with pytest.raises(exceptions.ActorDiedError, match="its process has ended") as caught:
        shoal.get(actor.__ray_ready__.remote(), timeout=PATIENCE_S)
    assert caught.value.preempted == draining


def test_a_task_cut_off_by_a_drain_s_deadline_is_not_charged(cluster, log):
    cluster.add_node(num_cpus=0)
    shoal.init(cluster.address)
    node = cluster.add_node(drain_timeout_s=0.1)

    def sleep_then_crash_then_succeed():
        log.add()
        if len(log.lines()) == 1:
            time.sleep(600)
        return os._exit(1) if len(log.lines()) == 2 else "done"

    ref = call.options(max_retries=1).remote(sleep_then_crash_then_succeed)
    log.wait_for(1)
    add_worker(cluster)
    os.kill(node.pid, signal.SIGTERM)
    assert shoal.get(ref, timeout=PATIENCE_S) == "done"


@pytest.mark.parametrize("threads", [1, 2])
def test_an_actor_serves_the_rebuilding_of_its_next_call_s_argument(cluster, gate, log, threads):
    cluster.add_node(num_cpus=0, resources={"stays": 1})
    first = cluster.add_node(num_cpus=1)
    shoal.init(cluster.address)

    @shoal.remote(num_cpus=0, resources={"stays": 1}, max_concurrency=threads)
    class Learner:
        def size(self):
            return 100_000

        def hold(self):
            log.add()
            gate.wait()

        def use(self, array, number):
            log.add(number)
            return array.sum()

    @shoal.remote
    def sample(learner):
        return np.ones(shoal.get(learner.size.remote()))

    learner = Learner.remote()
    array = sample.remote(learner)
    shoal.wait([array], fetch_local=False)
    held = [learner.hold.remote() for _ in range(threads)]
    sums = [learner.use.remote(array, number) for number in range(4)]
    log.wait_for(threads)
    cluster.remove_node(first)
    cluster.add_node(num_cpus=1)
    gate.open()
    assert shoal.get(sums + held, timeout=PATIENCE_S)[:4] == [100_000] * 4
    assert threads > 1 or log.lines()[1:] == ["0", "1", "2", "3"]


def test_a_task_that_outlives_its_agent_is_retried_and_does_not_fail(cluster, log):
    doomed = start(cluster)
    never = call.options(resources={"missing": 1}).remote(int)

    def wait_on_the_first_node(refs, first):
        if here() == first:
            ctypes.CDLL(None).prctl(1, 0)  # no SIGKILL at its parent's death
            log.add()
            shoal.get(refs)
        return here()

    ref = call.remote(wait_on_the_first_node, [never], doomed.node_id)
    log.wait_for(1)
    other = add_worker(cluster)
    os.kill(doomed.pid, signal.SIGKILL)
    assert shoal.get(ref, timeout=PATIENCE_S) == other.node_id
