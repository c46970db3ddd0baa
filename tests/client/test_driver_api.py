import asyncio
import gc
import os
import pickle
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shoal
from shoal import exceptions
from shoal.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from steering import eventually, is_alive

pytestmark = pytest.mark.usefixtures("client")
MIB = 2**20


@shoal.remote
def echo(value):
    return value


@shoal.remote
def wait_at(gate, value=None):
    gate.wait()
    return value


@shoal.remote
def fail():
    raise KeyError("no such fish")


@shoal.remote
def count_to(limit, log=None, then=None):
    for number in range(limit):
        if log:
            log.add(number)
        yield number
    if then:
        raise then


@shoal.remote
class Counter:
    def __init__(self, start=0):
        self.value = start

    def add(self, amount=1):
        self.value += amount
        return self.value

    def pid(self):
        return os.getpid()

    def wait_at(self, gate):
        gate.wait()


def test_tasks_take_values_references_and_keywords():
    join = shoal.remote(lambda a, b, *, c: (a, shoal.get(b[0]), c))
    big = shoal.put(b"x" * MIB)
    assert shoal.get(join.remote(echo.remote(1), [big], c=shoal.put(3))) == (1, b"x" * MIB, 3)
    assert shoal.get([echo.remote(n) for n in range(3000)]) == list(range(3000))
    assert shoal.get(shoal.remote(num_returns=2)(lambda: "ab").remote()) == ["a", "b"]
    assert echo.options(num_returns=0).remote(None) is None


@pytest.mark.parametrize("size", [0, 2000, 50_000, 150_000, 5 * MIB + 1, 70 * MIB])
def test_values_of_every_size_go_both_ways(size):
    array = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    value = {"array": array, "text": "é" * (size // 50), "fortran": np.ones((9, 7), order="F")}
    for ref in (shoal.put(value), echo.remote(value)):
        back = shoal.get(ref)
        assert np.array_equal(back["array"], array) and back["text"] == value["text"]
        assert not back["array"].flags.writeable


def test_a_value_is_copied_at_the_call():
    array = np.zeros(MIB)
    refs = [shoal.put(array), echo.remote(array)]
    array += 1
    assert [each.sum() for each in shoal.get(refs)] == [0, 0]


def test_a_function_may_capture_much_and_references():
    table, ref = np.arange(MIB), shoal.put(np.arange(MIB))
    total = shoal.remote(lambda: int(table.sum() + shoal.get(ref).sum()))
    assert shoal.get(total.remote()) == MIB * (MIB - 1)


def test_an_error_keeps_its_type_and_does_not_wait_for_other_results(gate):
    with pytest.raises(KeyError, match="no such fish"):
        shoal.get([wait_at.remote(gate), echo.remote(fail.remote())])
    with pytest.raises(TypeError, match="Could not serialize the arguments of echo"):
        echo.remote(threading.Lock())


def test_references_made_by_workers_outlive_the_value_that_brought_them():
    make = shoal.remote(lambda: [shoal.put(np.ones(MIB)), shoal.put(7), echo.remote(8)])
    large, small, later = shoal.get(make.remote())
    assert shoal.get(echo.remote(large)).sum() == MIB
    assert shoal.wait([large], timeout=0)[0] == [large]
    assert shoal.get([small, later]) == [7, 8]
    assert shoal.get(echo.remote([large]))[0] is large
    assert pickle.loads(pickle.dumps(large)) is large


def test_a_small_value_keeps_the_references_inside_it_alive():
    outer = shoal.put([shoal.put(np.ones(MIB))])
    reader = shoal.remote(lambda boxed: shoal.get(shoal.get(boxed[0])[0]).sum())
    result = reader.remote([outer])
    del outer
    assert shoal.get(result) == MIB


def test_get_and_wait_time_out(gate):
    slow, quick = wait_at.remote(gate, 1), echo.remote(np.ones(MIB))
    with pytest.raises(exceptions.GetTimeoutError):
        shoal.get([quick, slow], timeout=0.05)
    assert shoal.wait([slow, quick]) == ([quick], [slow])
    assert shoal.wait([slow], timeout=0.01) == ([], [slow])
    assert shoal.get(quick, timeout=0).sum() == MIB
    gate.open()
    assert shoal.get(slow) == 1


def test_dropped_objects_leave_the_store():
    from shoal.util.state import list_objects

    def stored_bytes():
        return sum(each.object_size for each in list_objects(limit=10_000))

    gc.collect()
    refs = [shoal.put(bytes(20 * MIB)), echo.remote(bytes(20 * MIB))]
    shoal.wait(refs, num_returns=2)
    assert stored_bytes() >= 40 * MIB
    del refs
    eventually(lambda: stored_bytes() < 20 * MIB)


def test_a_freed_object_says_so():
    for ref in (shoal.put(1), shoal.put(bytes(MIB))):
        shoal.internal.free(ref)
        with pytest.raises(exceptions.ObjectFreedError):
            shoal.get(ref)


def test_an_actor_keeps_order_and_ends_with_its_last_handle():
    counter = Counter.remote(shoal.put(10))
    assert shoal.get([counter.add.remote() for _ in range(500)]) == list(range(11, 511))
    assert shoal.get(shoal.remote(lambda it: shoal.get(it.add.remote())).remote(counter)) == 511
    pid = shoal.get(counter.pid.remote())
    del counter
    eventually(lambda: not is_alive(pid))
    assert shoal.get(Counter.remote(1).add.remote()) == 2


def test_named_actors_are_found_refused_twice_and_killed():
    first = Counter.options(name="tally").remote(5)
    with pytest.raises(ValueError, match="already taken"):
        Counter.options(name="tally").remote()
    assert Counter.options(name="tally", get_if_exists=True).remote() == first
    assert shoal.get(shoal.get_actor("tally").add.remote()) == 6
    shoal.kill(first)
    with pytest.raises(exceptions.ActorDiedError):
        shoal.get(first.add.remote())
    with pytest.raises(ValueError, match="tally"):
        shoal.get_actor("tally")


def test_max_pending_calls_is_raised_at_the_call(gate):
    counter = Counter.options(max_pending_calls=1).remote()
    first = counter.wait_at.remote(gate)
    with pytest.raises(exceptions.PendingCallsLimitExceeded):
        counter.add.remote()
    with pytest.raises(ValueError, match="force"):
        shoal.cancel(first, force=True)
    gate.open()
    shoal.get(first)
    assert shoal.get(counter.add.remote()) == 1


@pytest.mark.parametrize("force", [False, True])
def test_a_task_can_be_cancelled(gate, force):
    ref = wait_at.remote(gate)
    shoal.cancel(ref, force=force)
    with pytest.raises(exceptions.TaskCancelledError):
        shoal.get(ref)


def test_a_generator_yields_its_items_and_then_its_error():
    assert [shoal.get(ref) for ref in count_to.remote(300)] == list(range(300))
    generator = count_to.remote(2, then=KeyError("late"))
    assert shoal.wait([generator])[0] == [generator]
    *items, last = generator
    assert shoal.get(items) == [0, 1] and generator.is_finished()
    with pytest.raises(KeyError, match="late"):
        shoal.get(last)
    dynamic = shoal.get(count_to.options(num_returns="dynamic").remote(3))
    assert shoal.get(list(dynamic)) == [0, 1, 2]


def test_a_generator_is_held_back_by_the_client_until_it_is_dropped(log):
    generator = count_to.options(_generator_backpressure_num_objects=2).remote(50, log)
    log.wait_for(2)
    assert shoal.get(next(generator)) == 0
    log.wait_for(3)
    assert not shoal.wait([generator.completed()], timeout=0.2)[0]
    assert len(log.lines()) == 3
    completed = generator.completed()
    del generator
    shoal.get(completed)
    assert len(log.lines()) == 50


def test_references_and_generators_can_be_awaited(gate):
    async def main():
        items = [await ref async for ref in count_to.remote(3)]
        with pytest.raises(KeyError):
            await fail.remote()
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(wait_at.remote(gate), 0.01)
        return items, (await echo.remote(np.ones(MIB))).sum()

    assert asyncio.run(main()) == ([0, 1, 2], MIB)
    assert echo.remote(4).future().result() == 4


def test_placement_groups_and_explanations():
    group = shoal.util.placement_group([{"CPU": 1}], name="pool")
    assert shoal.get(group.ready()) == group == shoal.util.get_placement_group("pool")
    strategy = PlacementGroupSchedulingStrategy(group)
    where = shoal.remote(lambda: shoal.util.get_current_placement_group())
    assert shoal.get(where.options(scheduling_strategy=strategy).remote()) == group
    with pytest.raises(ValueError, match="pool"):
        shoal.util.placement_group([{"CPU": 1}], name="pool")
    shoal.util.remove_placement_group(group)
    assert shoal.util.placement_group_table(group)["state"] == "REMOVED"
    assert not shoal.util.placement_group([{"GPU": 1}]).wait(0.05)
    stuck = echo.options(resources={"moon": 1}).remote(1)
    eventually(lambda: "moon" in shoal.explain(stuck))
    shoal.cancel(stuck)


def test_the_cluster_can_be_looked_at(head):
    from shoal.util.state import list_tasks

    assert [node["NodeID"] for node in shoal.nodes()] == [head.node_id]
    assert shoal.cluster_resources()["CPU"] == 4
    job_id = shoal.remote(lambda: shoal.get_runtime_context().get_job_id()).options(name="who")
    assert shoal.get(job_id.remote()) == shoal.get_runtime_context().get_job_id()
    assert [task.state for task in list_tasks(filters=[("name", "=", "who")])] == ["FINISHED"]


def test_a_working_dir_is_uploaded(tmp_path):
    (tmp_path / "note.txt").write_text("from the client")
    read = shoal.remote(lambda: (open("note.txt").read(), os.getcwd()))  # noqa: SIM115
    text, cwd = shoal.get(read.options(runtime_env={"working_dir": str(tmp_path)}).remote())
    assert text == "from the client" and cwd != str(tmp_path)


def test_what_a_task_prints_reaches_the_client(capsys):
    shoal.get(shoal.remote(lambda: (print("to out"), print("to err", file=sys.stderr))).remote())
    seen = ["", ""]

    def arrived():
        seen[:] = map(str.__add__, seen, capsys.readouterr())
        return "to out\n" in seen[0] and "to err\n" in seen[1]

    eventually(arrived)


def test_threads_share_the_connection():
    def work(seed):
        array = np.full(MIB // 4, seed)
        return all(shoal.get(echo.remote(shoal.put(array)))[-1] == seed for _ in range(5))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


def test_an_interrupt_at_any_moment_leaves_the_connection_usable():
    def interrupt(*_):
        raise KeyboardInterrupt

    counter, array = Counter.remote(), np.ones(MIB)
    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        for round_ in range(20):
            timer = threading.Timer(round_ / 700, os.kill, (os.getpid(), signal.SIGUSR1))
            with pytest.raises(KeyboardInterrupt):
                timer.start()
                while True:
                    shoal.get([shoal.put(array), counter.add.remote()])
                    time.sleep(0)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert shoal.get(counter.add.remote(0)) + 1 == shoal.get(counter.add.remote())
    assert shoal.get(shoal.put(array)).sum() == MIB


def test_names_and_options_may_be_of_a_subclass_of_str():
    name, cpu = np.array(["from-an-array", "CPU"])
    box = shoal.remote(type("Box", (), {})).options(name=name, namespace=name).remote()
    assert shoal.get_actor(name, name) == box
    group = shoal.util.placement_group([{cpu: 1}], name=name)
    assert shoal.util.get_placement_group(name) == group
    shoal.util.remove_placement_group(group)
    options = {
        "label_selector": {name: np.str_("!a")},
        "runtime_env": {"env_vars": {cpu: name}},
    }
    read = shoal.remote(**options)(lambda **given: (os.environ["CPU"], given))
    assert shoal.get(read.remote(**{name: shoal.put(1)})) == (name, {name: 1})
