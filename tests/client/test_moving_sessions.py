"""A session leaves a node that drains, and its client sees only a pause."""

import itertools
import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shoal
from replaceable_head import ReplaceableHead, family_of, processes_named, signal_all
from shoal.client import messages
from shoal.lifecycle import connected
from shoal.util import placement_group, state
from shoal.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from shoal.wire.messages.head import ClusterState, DrainNode, GetCluster
from shoal.wire.messages.inspection import STORES
from shoal.wire.messages.sessions import ListSessions, SessionRow
from steering import PATIENCE_S, eventually, is_alive
from tcp_proxy import Proxy

MIB = 2**20
STEADY = {"num_cpus": 0, "resources": {"steady": 0.01}}


@shoal.remote(**STEADY)
class Recorder:
    def __init__(self):
        self.seen = []

    def note(self, value):
        self.seen.append(value)
        return len(self.seen)

    def everything(self):
        return self.seen


class Scene:
    """Work runs on `steady`, which takes no session. `host` has the session."""

    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.head = ReplaceableHead(cluster, folder)
        self.steady = cluster.add_node(
            num_cpus=2, resources={"steady": 1}, labels={"shoal.dev/client-sessions": "false"}
        )
        self.host = cluster.add_node(num_cpus=0)

    def begin_drain(self):
        """Returns the node that drains."""
        old, self.host = self.host, self.cluster.add_node(num_cpus=0)
        signal_all(family_of(old)[:1], signal.SIGTERM)
        return old

    def move(self):
        old = self.begin_drain()
        eventually(lambda: not old.any_processes_alive())


@pytest.fixture
def scene(cluster, tmp_path):
    return Scene(cluster, tmp_path)


@pytest.fixture
def proxy(scene, monkeypatch):
    monkeypatch.setenv("SHOAL_TOKEN", scene.head.node.started.token)
    proxy = Proxy(scene.head.node.started.client_address)
    shoal.init(f"shoal://{proxy.address}")
    yield proxy
    proxy.release()
    shoal.shutdown()
    proxy.close()


def node_rows():
    return connected().ask(GetCluster(), ClusterState).nodes


def pid_of(actor):
    return shoal.get(actor.__ray_call__.remote(lambda _: os.getpid()))


def place():
    (row,) = connected().ask(ListSessions(), list[SessionRow])
    return row.node_id.hex()


@pytest.mark.parametrize("protocol", [1, 2])
def test_all_that_a_client_has_moves_with_its_session(scene, gate, log, monkeypatch, protocol):
    monkeypatch.setattr(messages, "NEWEST_PROTOCOL", protocol)
    monkeypatch.setenv("SHOAL_CLIENT_RECONNECT_GRACE_PERIOD", "0")
    shoal.init(scene.head.address)
    array = np.arange(MIB)
    small, stored, recorder = shoal.put("small"), shoal.put(array), Recorder.remote()
    nested, job = shoal.put([stored]), shoal.get_runtime_context().get_job_id()
    capturing = shoal.remote(lambda: int(shoal.get(stored)[7]))
    (borrowed,) = shoal.get(shoal.remote(lambda: [shoal.put(array + 1)]).remote())
    if protocol == 1:  # a released client gives up at the first break, if it has no grace
        connected()._link._grace_s = PATIENCE_S

    @shoal.remote(**STEADY)
    def slow(text):
        log.add("ran")
        gate.wait()
        return text

    @shoal.remote(_generator_backpressure_num_objects=3, **STEADY)
    def numbers():
        yield from range(10)

    late, stream = slow.remote(small), numbers.remote()
    waiting = shoal.remote(lambda text: text * 2).remote(late)
    assert shoal.get([next(stream), capturing.remote(), recorder.note.remote(0)]) == [0, 7, 1]
    log.wait_for(1)
    for turn in (1, 2):
        scene.move()
        assert place() == scene.host.node_id
        assert shoal.get([next(stream), recorder.note.remote(turn)]) == [turn, turn + 1]
    gate.open()
    assert shoal.get([late, waiting]) == ["small", "smallsmall"] and log.lines() == ["ran"]
    assert [shoal.get(ref) for ref in stream] == list(range(3, 10))
    assert np.array_equal(shoal.get(shoal.get(nested)[0]), array)
    assert np.array_equal(shoal.get(borrowed), array + 1)
    assert shoal.get(capturing.remote()) == 7
    assert shoal.get(shoal.remote(np.sum).remote(shoal.put(array))) == array.sum()
    assert bool(connected()._link.lane) == (protocol > 1)
    (row,) = state.list_jobs(detail=True)
    assert (row.job_id, row.status) == (job, "RUNNING")
    assert row.driver_node_id == scene.host.node_id


def test_no_call_is_lost_or_run_twice_while_a_session_moves(scene):
    shoal.init(scene.head.address)
    recorder, done, numbers = Recorder.remote(), threading.Event(), itertools.count()
    double = shoal.remote(lambda n: 2 * n)

    def call():
        while not done.is_set():
            batch = list(itertools.islice(numbers, 50))
            notes = [recorder.note.remote(double.remote(n)) for n in batch]
            assert shoal.get(notes) == [n + 1 for n in batch]

    def ask():
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            assert shoal.get(shoal.put(bytes([number % 256]) * 2 * MIB))[-1] == number % 256
            shoal.kill(Recorder.options(name=f"recorder {number}").remote())

    with ThreadPoolExecutor() as threads:
        busy = [threads.submit(call), threads.submit(ask)]
        try:
            for _ in range(3):
                scene.move()
        finally:
            done.set()
        for each in busy:
            each.result(PATIENCE_S)
    assert shoal.get(recorder.everything.remote()) == [2 * n for n in range(next(numbers))]


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_transfer_goes_on_where_it_was(scene, proxy, direction):
    array = np.random.default_rng(0).integers(0, 256, 100 * MIB, np.uint8)
    make = shoal.remote(lambda: np.random.default_rng(0).integers(0, 256, 100 * MIB, np.uint8))
    if direction == "down":
        shoal.wait([ref := make.remote()])
    proxy.hold_after_bytes = 20 * MIB
    with ThreadPoolExecutor() as threads:
        transfer = threads.submit(*((shoal.put, array) if direction == "up" else (shoal.get, ref)))
        try:
            assert proxy.holding.wait(PATIENCE_S)
            scene.move()
        finally:
            proxy.release()
        result = transfer.result(PATIENCE_S)
    assert np.array_equal(shoal.get(result) if direction == "up" else result, array)


def test_questions_that_wait_do_not_hold_a_session_and_are_answered(scene):
    shoal.init(scene.head.address)
    group = placement_group([{"later": 1}])
    ready, keeper = group.ready(), Recorder.options(resources={"later": 1}).remote()
    with ThreadPoolExecutor() as threads:
        placed = threads.submit(group.wait, PATIENCE_S)
        kept = threads.submit(shoal.put, "value", _owner=keeper)
        eventually(lambda: len(connected()._conversation._on_replies) == 2)
        try:
            shoal.nodes()
            scene.move()
        finally:
            scene.cluster.add_node(resources={"later": 2})
        assert placed.result(PATIENCE_S) and shoal.get(kept.result(PATIENCE_S)) == "value"
    assert shoal.get(ready).id == group.id


def test_what_has_moved_is_freed_with_its_last_reference(scene):
    shoal.init(scene.head.address)
    refs = [shoal.put(bytes(MIB)), shoal.remote(lambda: bytes(MIB)).remote()]
    captured = shoal.put(bytes(MIB))
    function = shoal.remote(lambda captured=captured: len(shoal.get(captured)))
    recorder = Recorder.remote()
    pid = pid_of(recorder)
    assert shoal.get(function.remote()) == MIB and shoal.wait(refs, num_returns=2)
    scene.move()
    assert len([row for row in state.list_objects() if row.object_size > MIB]) >= 3
    del refs, captured, function, recorder
    source = state.StateClient.find().source()
    eventually(lambda: not any(each["used_bytes"] for _, each in source.survey(STORES, dict)))
    eventually(lambda: not is_alive(pid))


def test_a_job_that_has_moved_is_heard_and_seen_and_ends_with_its_client(scene, gate, capfd):
    shoal.init(scene.head.address)
    recorder = Recorder.remote()
    pid = pid_of(recorder)
    running = shoal.remote(name="running")(lambda: gate.wait()).remote()
    scene.move()
    task_id = running.task_id().hex()
    eventually(
        lambda: (
            [row.state for row in state.list_tasks(filters=[("name", "=", "running")])]
            == ["RUNNING"]
        )
    )
    assert state.get_task(task_id).name == "running"
    assert "has been sent to a worker" in shoal.explain(running)
    for node in (scene.steady, scene.host):
        here = NodeAffinitySchedulingStrategy(node.node_id, False)
        shoal.remote(num_cpus=0, scheduling_strategy=here)(lambda: print("a line")).remote()
        eventually(lambda: "a line" in capfd.readouterr().out)
    _never = Recorder.options(resources={"nowhere": 1}).remote()
    eventually(lambda: "nowhere" in capfd.readouterr().err)
    shoal.shutdown()
    eventually(lambda: not is_alive(pid))
    shoal.init(scene.head.address)
    eventually(lambda: sorted(job.status for job in state.list_jobs()) == ["RUNNING", "SUCCEEDED"])


def test_no_line_of_a_task_on_the_draining_node_is_lost(cluster, tmp_path, capfd):
    head, host = ReplaceableHead(cluster, tmp_path), cluster.add_node()
    shoal.init(head.address)
    started, stop = tmp_path / "started", tmp_path / "stop"

    @shoal.remote
    def talk():
        started.touch()
        for number in itertools.count():
            if stop.exists():
                return number
            print("line", number, flush=True)
            time.sleep(0.002)

    talking, text = talk.remote(), []
    eventually(started.exists)
    (session,) = processes_named(host, "shoal-session")
    signal_all(family_of(host)[:1], signal.SIGTERM)
    eventually(lambda: not is_alive(session.pid))
    stop.touch()
    count = shoal.get(talking)
    eventually(
        lambda: text.append(capfd.readouterr().out) or f"line {count - 1}\n" in "".join(text)
    )
    assert re.findall(r"line (\d+)", "".join(text)) == [*map(str, range(count))]


def test_a_session_that_has_moved_outlives_the_head_but_not_its_new_node(scene):
    shoal.init(scene.head.address)
    recorder = Recorder.remote()
    pid = pid_of(recorder)
    scene.move()
    scene.head.kill()
    scene.head.start()
    assert shoal.get(recorder.note.remote(0)) == 1
    scene.cluster.remove_node(scene.host, allow_graceful=False)
    with pytest.raises(ConnectionError, match=r"lost with its node|of its session has stopped"):
        eventually(lambda: not shoal.nodes())
    eventually(lambda: not is_alive(pid))


def test_a_session_lets_the_last_worker_go_and_returns_to_the_next(cluster, tmp_path):
    head, worker = ReplaceableHead(cluster, tmp_path), cluster.add_node()
    shoal.init(head.address)
    ref = shoal.put(bytes(MIB))
    on_head = NodeAffinitySchedulingStrategy(head.node.node_id, soft=False)
    recorder = Recorder.options(resources={}, scheduling_strategy=on_head).remote()
    assert shoal.get(recorder.note.remote(0)) == 1

    def held_nodes():
        return [row.info.id.hex() for row in node_rows() if row.activity.owns_references]

    assert place() == worker.node_id and not held_nodes()
    connected().ask(DrainNode(bytes.fromhex(worker.node_id), 10 * PATIENCE_S))
    eventually(lambda: not worker.any_processes_alive())
    assert place() == head.node.node_id and shoal.get(ref) == bytes(MIB)
    eventually(lambda: held_nodes() == [head.node.node_id])
    worker = cluster.add_node()
    eventually(lambda: place() == worker.node_id and not held_nodes())
    assert shoal.get(ref) == bytes(MIB)
    # By now agents have ended the jobs whose drivers were lost with the first worker.
    assert shoal.get(recorder.note.remote(1)) == 2 and connected()._link.lane


def test_a_session_leaves_a_head_that_drains(cluster, tmp_path):
    head = ReplaceableHead(cluster, tmp_path)
    shoal.init(head.address)
    ref = shoal.put(bytes(MIB))
    assert shoal.nodes()
    cluster.add_node()
    head.drain()
    head.start()
    assert shoal.get(ref) == bytes(MIB)


def test_a_session_moves_when_its_node_and_the_head_go_together(scene):
    shoal.init(scene.head.address)
    ref, recorder = shoal.put(bytes(MIB)), Recorder.remote()
    assert shoal.get(recorder.note.remote(0)) == 1
    old, scene.host = scene.host, scene.cluster.add_node(num_cpus=0)
    signal_all([family_of(node)[0] for node in (scene.head.node, old)], signal.SIGTERM)
    try:
        eventually(lambda: not old.any_processes_alive())  # with no new head to help it
    finally:
        scene.head.drain()
        scene.head.start()
    assert shoal.get([ref, recorder.note.remote(1)]) == [bytes(MIB), 2]


def test_a_session_moves_elsewhere_if_its_first_choice_is_lost(scene):
    shoal.init(scene.head.address)
    ref = shoal.put("value")
    session = processes_named(scene.host, "shoal-session")
    assert shoal.nodes()
    doomed = scene.cluster.add_node(num_cpus=0)
    signal_all(processes_named(doomed, "shoal-template"), signal.SIGSTOP)
    signal_all(family_of(scene.host)[:1], signal.SIGTERM)
    eventually(lambda: any(row.load.draining for row in node_rows()))
    signal_all(family_of(doomed), signal.SIGKILL)
    eventually(lambda: not is_alive(session[0].pid))
    assert place() == scene.head.node.node_id and shoal.get(shoal.remote(len).remote(ref)) == 5
