import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import shoal
from channel_probes import cpu_s, ring_files
from shoal.dag import DAGContext, InputNode, MultiOutputNode
from shoal.exceptions import (
    ActorDiedError,
    RayActorError,
    RayCgraphCapacityExceeded,
    RayChannelError,
    RayChannelTimeoutError,
    RaySystemError,
    RayTaskError,
)
from steering import eventually, is_alive


@shoal.remote(num_cpus=0)
class Stage:
    def __init__(self):
        self.seen = []

    def echo(self, value):
        self.seen.append(value)
        return value

    def add(self, first, second=1):
        return first + second

    def apply(self, function, value):
        return function(value)

    @shoal.method(num_returns=2)
    def unpack(self, values):
        return values

    def count(self, up_to):
        yield from range(up_to)

    def history(self):
        return self.seen

    def pid(self):
        return os.getpid()


def compiled(build, **options):
    with InputNode() as source:
        return build(source).experimental_compile(**options)


def held_by(gate):
    return lambda value: (gate.wait(), value)[1]


def test_a_diamond_that_comes_back_to_an_actor(local):
    a, b, c = (Stage.remote() for _ in range(3))

    def build(source):
        top = a.add.bind(source[0], second=source.step)
        left, right = b.add.bind(top, 10), c.add.bind(top, top)
        return MultiOutputNode([a.add.bind(a.add.bind(left, right), top), left])

    with compiled(build) as graph:
        for n in range(30):
            assert shoal.get(graph.execute(n, step=2)) == [4 * (n + 2) + 10, n + 12]


def test_an_actor_s_steps_run_in_the_order_of_binding_after_earlier_calls(local):
    a = Stage.remote()
    a.echo.remote("before")

    def build(source):
        first, second = a.echo.bind(source[0]), a.echo.bind(source[1])
        return MultiOutputNode([second, first])

    with compiled(build) as graph:
        assert shoal.get(graph.execute("x", "y")) == ["y", "x"]
        assert shoal.get(a.history.remote()) == ["before", "x", "y"]


def test_results_in_flight_can_be_taken_in_any_order_and_once(local, gate):
    a = Stage.remote()
    with compiled(lambda x: a.apply.bind(held_by(gate), x), _max_inflight_executions=3) as graph:
        refs = [graph.execute(n) for n in range(3)]
        with pytest.raises(RayCgraphCapacityExceeded, match="3 executions in flight"):
            graph.execute(3)
        with pytest.raises(RayChannelTimeoutError):
            shoal.get(refs[1], timeout=0.01)
        gate.open()
        assert shoal.get(refs[::-1]) == [2, 1, 0]
        with pytest.raises(ValueError, match="only once"):
            refs[0].get()
        assert graph.execute(4).get() == 4


def test_the_environment_can_set_a_default_timeout(local, gate, monkeypatch):
    monkeypatch.setenv("RAY_CGRAPH_get_timeout", "0.05")
    monkeypatch.setattr(DAGContext, "_current", None)
    with compiled(lambda x: Stage.remote().apply.bind(held_by(gate), x)) as graph:
        ref = graph.execute(1)
        with pytest.raises(RayChannelTimeoutError, match=r"0\.05 s"):
            shoal.get(ref)
        gate.open()
        assert shoal.get(ref, timeout=30) == 1


def test_results_that_no_one_holds_make_room(local):
    a = Stage.remote()
    with compiled(a.echo.bind, _max_inflight_executions=2) as graph:
        for n in range(50):
            graph.execute(n)
        assert shoal.get(graph.execute(50)) == 50
    assert shoal.get(a.history.remote()) == list(range(51))


def test_threads_each_get_their_own_results(local):
    with compiled(Stage.remote().add.bind) as graph, ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: shoal.get(graph.execute(n)), range(400))
        assert list(results) == list(range(1, 401))


def test_an_exception_skips_what_depends_on_it_and_the_graph_goes_on(local):
    a, b = Stage.remote(), Stage.remote()

    def build(source):
        inverse = a.apply.bind(lambda n: 1 / n, source)
        return MultiOutputNode([b.echo.bind(a.echo.bind(inverse)), b.add.bind(source)])

    with compiled(build) as graph:
        failed, unaffected = graph.execute(0)
        with pytest.raises(ZeroDivisionError, match=r"Stage\.apply") as caught:
            shoal.get(failed)
        assert isinstance(caught.value, RayTaskError)
        assert shoal.get(unaffected) == 1
        assert shoal.get(graph.execute(2)) == [0.5, 3]
    assert shoal.get(b.history.remote()) == [0.5]


def test_a_value_that_cannot_travel_fails_only_its_execution(local):
    class Unreadable:
        def __reduce__(self):
            return int, ("not a number",)

    a = Stage.remote()
    with compiled(lambda source: a.apply.bind(source[0], source[1])) as graph:
        with pytest.raises(TypeError, match="pickle"):
            graph.execute(str, threading.Lock())
        with pytest.raises(TypeError, match="pickle"):
            shoal.get(graph.execute(lambda _: threading.Lock(), 0))
        with pytest.raises(RaySystemError, match="cannot be unpickled"):
            shoal.get(graph.execute(str, Unreadable()))
        with pytest.raises(RaySystemError, match="cannot be unpickled"):
            shoal.get(graph.execute(lambda _: Unreadable(), 0))
        with pytest.raises(ValueError, match="takes 2 positional"):
            graph.execute(str)
        assert isinstance(shoal.get(graph.execute(KeyError, 1)), KeyError)


def test_each_of_several_results_goes_its_own_way(local):
    a, b = Stage.remote(), Stage.remote()

    def build(source):
        first, second = a.unpack.bind(source)
        return MultiOutputNode([first, b.add.bind(second)])

    with compiled(build) as graph:
        with pytest.raises(ValueError, match="returned 3 values"):
            shoal.get(graph.execute([1, 2, 3]))
        assert shoal.get(graph.execute([1, 2])) == [1, 3]


def test_references_pass_through_and_stay_alive(local):
    a, b = Stage.remote(), Stage.remote()
    with compiled(lambda x: b.apply.bind(list, a.apply.bind(lambda n: [shoal.put(n)], x))) as graph:
        refs = [shoal.get(graph.execute(np.full(50_000, n)))[0] for n in range(25)]
    assert [array[-1] for array in shoal.get(refs)] == list(range(25))


def test_awaited_executions_wait_for_room_and_fail_one_by_one(local, gate):
    @shoal.remote(num_cpus=0)
    class Inverter:
        async def invert(self, number):
            await asyncio.sleep(0)
            return 1 / number

    a, b = Inverter.remote(), Stage.remote()
    graph = compiled(
        lambda x: b.apply.bind(held_by(gate), a.invert.bind(x)),
        enable_asyncio=True,
        _max_inflight_executions=2,
    )

    async def run(number):
        return await (await graph.execute_async(number))

    async def main():
        future = await graph.execute_async(4)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(future, 0.01)
        gate.open()
        assert await future == 0.25
        results = await asyncio.gather(*map(run, range(40)), return_exceptions=True)
        assert isinstance(results[0], ZeroDivisionError)
        assert results[1:] == [1 / n for n in range(1, 40)]
        shoal.kill(a)
        with pytest.raises(ActorDiedError):
            while True:
                await run(1)

    with graph:
        asyncio.run(main())
        with pytest.raises(ValueError, match="use execute_async"):
            graph.execute(1)


@pytest.mark.parametrize("restarts", [0, 1])
def test_a_death_is_reported_while_a_later_stage_is_still_busy(local, gate, log, restarts):
    a, b, c = Stage.remote(), Stage.options(max_restarts=restarts).remote(), Stage.remote()
    pid = shoal.get(b.pid.remote())

    def hold(value):
        log.add()
        gate.wait()

    graph = compiled(lambda x: c.apply.bind(hold, b.echo.bind(a.echo.bind(x))))
    ref = graph.execute(1)
    log.wait_for(1)
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(RayActorError, match=b._actor_id.hex()):
        shoal.get(ref, timeout=30)
    with pytest.raises(RayActorError):
        graph.execute(2)
    gate.open()
    graph.teardown()
    assert shoal.get([a.add.remote(1), c.add.remote(2)]) == [2, 3]


def test_a_stage_that_exits_ends_its_actor(local):
    a = Stage.remote()
    graph = compiled(lambda x: a.apply.bind(lambda _: shoal.actor.exit_actor(), x))
    with graph, pytest.raises(ActorDiedError):
        shoal.get(graph.execute(1), timeout=30)


@pytest.mark.parametrize("how", ["teardown", "drop"])
def test_an_ended_graph_frees_its_memory_and_its_actors(local, how):
    a, b = Stage.remote(), Stage.remote()
    pids = shoal.get([a.pid.remote(), b.pid.remote()])
    before = ring_files()
    graph = b.add.bind(a.add.bind(InputNode())).experimental_compile()
    assert shoal.get(graph.execute(np.zeros(500_000)))[-1] == 2
    assert all(map(ring_files, pids))
    if how == "teardown":
        graph.teardown()
        graph.teardown()
        with pytest.raises(RayChannelError, match="torn down"):
            graph.execute(1)
    else:
        del graph
    eventually(lambda: ring_files() <= before and not any(map(ring_files, pids)))
    with compiled(a.add.bind) as again:
        assert shoal.get([again.execute(1), b.add.remote(5)]) == [2, 6]
    del a, b
    eventually(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("awaited", [False, True])
def test_teardown_lets_the_executions_in_flight_finish(local, awaited):
    async def start_all(graph):
        return [await graph.execute_async(n) for n in range(5)]

    a, b = Stage.remote(), Stage.remote()
    slow = lambda x: a.apply.bind(lambda n: time.sleep(0.02) or n, x)  # noqa: E731
    with compiled(lambda x: b.echo.bind(slow(x)), enable_asyncio=awaited) as graph:
        refs = asyncio.run(start_all(graph)) if awaited else list(map(graph.execute, range(5)))
    assert shoal.get(b.history.remote()) == list(range(5))
    assert awaited or shoal.get(refs) == list(range(5))


def test_a_step_s_error_is_printed_once_if_nothing_reads_it(local, capsys):
    a = Stage.remote()
    with compiled(a.add.bind) as graph, pytest.raises(TypeError):
        shoal.get(graph.execute("read"))
    assert "Unhandled" not in capsys.readouterr().err
    with compiled(a.add.bind) as graph:
        graph.execute("unread")
        graph.execute("unread")
    printed = capsys.readouterr().err
    assert printed.count("Unhandled error: Stage.add") == 1 and "TypeError" in printed


def test_the_whole_input_beside_a_part_of_it_is_refused(local):
    with pytest.raises(ValueError, match="not both"):
        compiled(lambda x: Stage.remote().add.bind(x, x[0]))


def test_teardown_wakes_a_waiting_get_and_can_kill_the_actors(local, gate, log):
    a = Stage.remote()
    graph = compiled(lambda x: a.apply.bind(lambda _: (log.add(), gate.wait()), x))
    with ThreadPoolExecutor() as pool:
        wait = pool.submit(shoal.get, graph.execute(1))
        log.wait_for(1)
        graph.teardown(kill_actors=True)
        assert "torn down" in str(wait.exception(30))
    with pytest.raises(ActorDiedError):
        shoal.get(a.pid.remote())


def test_the_actors_leave_a_graph_whose_caller_is_killed(local):
    a, caller = Stage.remote(), Stage.remote()

    def compile_here(instance):
        instance.graph = a.add.bind(InputNode()).experimental_compile()
        return shoal.get(instance.graph.execute(1))

    assert shoal.get(caller.__ray_call__.remote(compile_here)) == 2
    pid = shoal.get(a.pid.remote())
    assert ring_files(pid)
    shoal.kill(caller)
    eventually(lambda: not ring_files(pid))


def test_ctrl_c_never_leaves_a_graph_stuck_or_out_of_step(local):
    a = Stage.remote()
    for attempt in range(20):
        with compiled(a.add.bind) as graph:
            interrupt = threading.Timer(attempt / 3000, os.kill, [os.getpid(), signal.SIGINT])
            with pytest.raises(KeyboardInterrupt):
                interrupt.start()
                while True:
                    assert shoal.get(graph.execute(0)) == 1
            try:
                assert [graph.execute(n).get(30) for n in range(15)] == list(range(1, 16))
            except RayChannelError as error:
                assert "an interrupt struck" in str(error)


def test_an_idle_graph_sleeps(local):
    a = Stage.remote()
    pid = shoal.get(a.pid.remote())
    with compiled(a.add.bind) as graph:
        assert [shoal.get(graph.execute(n)) for n in range(100)][-1] == 100
        before = cpu_s(pid)
        time.sleep(0.5)  # the span that is observed
        assert cpu_s(pid) - before < 0.05


def test_a_graph_through_its_own_caller_is_refused_with_the_cycle(local):
    def compile_here(_):
        me = shoal.get_runtime_context().current_actor
        other.echo.bind(me.add.bind(InputNode())).experimental_compile()

    a, other = Stage.remote(), Stage.remote()
    with pytest.raises(ValueError, match=r"deadlock.*-> Stage\.add -> Stage\.echo -> the caller"):
        shoal.get(a.apply.remote(compile_here, None))


@pytest.mark.parametrize(
    ("build", "error", "text"),
    [
        (lambda a, x: shoal.remote(str.strip).bind(x), NotImplementedError, "is a task"),
        (lambda a, x: Stage.bind().echo.bind(x), ValueError, "needs running actors"),
        (lambda a, x: a.add.bind(x, a.pid.bind()), ValueError, "nothing would run it"),
        (lambda a, x: a.echo.bind([x]), ValueError, "a node inside it"),
        (lambda a, x: a.count.bind(x), ValueError, "fixed number of results"),
        (lambda a, x: a.unpack.bind(x), ValueError, "Unpack it"),
        (lambda a, x: MultiOutputNode([x]), ValueError, "outputs are calls"),
        (lambda a, x: MultiOutputNode([]), ValueError, "is empty"),
        (lambda a, x: MultiOutputNode([a.echo.bind(x)] * 2), ValueError, "twice"),
        (lambda a, x: a.echo.bind(x).with_tensor_transport("nccl"), ValueError, "nccl"),
    ],
)
def test_what_cannot_be_compiled_is_named(local, build, error, text):
    with pytest.raises(error, match=text):
        compiled(lambda source: build(Stage.remote(), source))


def test_pictures_show_the_edges_and_what_carries_them(local):
    a, b = Stage.remote(), Stage.remote()
    with compiled(lambda x: b.echo.bind(a.echo.bind(a.add.bind(x['"k'], 5)))) as graph:
        assert graph.visualize(format="ascii", channel_details=True).splitlines()[:4] == [
            "input['\"k'] #0 -> Stage.add #1  (shared memory)",
            "Stage.add #1 -> Stage.echo #2  (in process)",
            "Stage.echo #2 -> Stage.echo #3  (shared memory)",
            "Stage.echo #3 -> output  (shared memory)",
        ]
        dot = graph.visualize()
    assert (dot.count(" -> "), dot.count("subgraph")) == (4, 2)
    assert """[label="input['\\"k']"]""" in dot


@pytest.mark.parametrize("ending", ["killed", "frozen"])
def test_a_graph_spans_nodes_until_one_is_lost(cluster, ending):
    health = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
    cluster.add_node(resources={"near": 1}, _system_config=health)
    node = cluster.add_node(resources={"far": 2})
    cluster.connect()
    near = Stage.options(resources={"near": 1}).remote()
    far = [Stage.options(resources={"far": 1}).remote() for _ in range(2)]
    graph = compiled(lambda x: near.add.bind(*(each.add.bind(x) for each in far)))
    assert "TCP" in graph.visualize(channel_details=True)
    for size in (1, 1_000_000, 10):
        refs = [graph.execute(np.full(size, n)) for n in range(10)]
        assert [set(array[:: size // 2 + 1]) for array in shoal.get(refs)] == [
            {2 * n + 2} for n in range(10)
        ]
    frozen = []
    if ending == "killed":
        cluster.remove_node(node, allow_graceful=False)
    else:  # as a node that is cut off, it closes no connection
        pids = [node.pid, *shoal.get([each.pid.remote() for each in far])]
        frozen = [psutil.Process(pid) for pid in pids]
    try:
        for process in frozen:
            process.suspend()
        with pytest.raises(ActorDiedError):
            while True:
                shoal.get(graph.execute(1), timeout=60)
        graph.teardown()
    finally:
        for process in frozen:
            process.kill()
    assert shoal.get(near.add.remote(1)) == 2
