"""A client goes on by itself when the head's node is replaced."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shoal
from replaceable_head import ReplaceableHead, family_of, processes_named, signal_all
from shoal.client import backend, link, messages
from shoal.lifecycle import connected
from shoal.util import placement_group
from shoal.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from steering import PATIENCE_S, eventually
from tcp_proxy import Proxy

MIB = 2**20
QUICK_VERDICTS = {"health_check_period_ms": 100, "health_check_initial_delay_ms": 0}


@shoal.remote(num_cpus=0.1)  # which the head does not have
class Recorder:
    def __init__(self):
        self.seen = []

    def note(self, value):
        self.seen.append(value)
        return len(self.seen)

    def everything(self):
        return self.seen


@pytest.fixture
def head(cluster, tmp_path):
    return ReplaceableHead(cluster, tmp_path)


def sessions_on(node):
    return processes_named(node, "shoal-session")


def test_a_session_is_on_the_head_only_if_no_worker_takes_it(cluster, head):
    shy = cluster.add_node(labels={"shoal.dev/client-sessions": "false"})
    shoal.init(head.address)
    assert len(sessions_on(head.node)) == 1 and not sessions_on(shy)
    shoal.shutdown()
    worker = cluster.add_node()
    shoal.init(head.address)
    assert len(sessions_on(worker)) == 1
    assert shoal.get_runtime_context().get_node_id() == head.node.node_id


def test_a_client_s_actors_and_groups_are_on_the_head_only_if_workers_are_full(cluster, tmp_path):
    head = ReplaceableHead(cluster, tmp_path, num_cpus=4)
    worker = cluster.add_node(num_cpus=4)
    shoal.init(head.address)

    @shoal.remote
    class Where:
        def node(self):
            return shoal.get_runtime_context().get_node_id()

    def nodes_of(actors):
        return set(shoal.get([each.node.remote() for each in actors], timeout=PATIENCE_S))

    groups = [placement_group([{"CPU": 1}] * count) for count in (1, 2)]
    actors = [Where.remote(), Where.remote()] + [
        Where.options(scheduling_strategy=PlacementGroupSchedulingStrategy(each)).remote()
        for each in groups
    ]
    assert nodes_of(actors) == {worker.node_id}
    assert nodes_of([Where.options(num_cpus=2).remote()]) == {head.node.node_id}
    assert placement_group([{"CPU": 2}]).wait(PATIENCE_S)


@pytest.mark.parametrize(("ending", "protocol"), [("kill", 2), ("drain", 2), ("kill", 1)])
def test_all_that_a_client_has_outlives_the_head(
    cluster, head, gate, log, monkeypatch, ending, protocol
):
    monkeypatch.setattr(messages, "NEWEST_PROTOCOL", protocol)
    cluster.add_node(num_cpus=3)
    shoal.init(head.address)

    @shoal.remote
    def slow():
        log.add("ran")
        gate.wait()
        return "done"

    @shoal.remote
    def numbers():
        yield 0
        gate.wait()
        yield from range(1, 5)

    array = np.arange(MIB)
    stored, recorder, stream, late = (
        shoal.put(array),
        Recorder.remote(),
        numbers.remote(),
        slow.remote(),
    )
    assert shoal.get([next(stream), recorder.note.remote(0)]) == [0, 1]
    log.wait_for(1)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(shoal.get, late, timeout=PATIENCE_S)
        notes = [recorder.note.remote(n) for n in range(1, 500)]
        getattr(head, ending)()
        notes += [recorder.note.remote(n) for n in range(500, 1000)]
        uploading = threads.submit(shoal.put, array + 1)
        gate.open()
        head.start()
        assert waiting.result() == "done" and log.lines() == ["ran"]
        assert np.array_equal(shoal.get(uploading.result(PATIENCE_S)), array + 1)
    assert shoal.get(notes) == list(range(2, 1001))
    assert shoal.get(recorder.everything.remote()) == list(range(1000))
    assert [shoal.get(ref) for ref in stream] == [1, 2, 3, 4]
    assert np.array_equal(shoal.get(stored), array)
    assert shoal.get(Recorder.remote().note.remote(0)) == 1
    if protocol > 1:
        assert connected()._link.lane
        assert shoal.get_runtime_context().get_node_id() == head.node.node_id


def test_time_without_a_head_uses_up_no_grace_and_is_not_spent_in_silence(
    cluster, head, monkeypatch, capfd
):
    monkeypatch.setenv("SHOAL_CLIENT_RECONNECT_GRACE_PERIOD", "2")
    monkeypatch.setattr(link, "_FIRST_WARNING_S", 3.0)
    cluster.add_node()
    shoal.init(head.address)
    recorder = Recorder.remote()
    assert shoal.get(recorder.note.remote("before")) == 1
    head.kill()
    eventually(lambda: "has been out of reach for" in capfd.readouterr().err)
    head.start()
    assert shoal.get(recorder.note.remote("after")) == 2
    assert "again" in capfd.readouterr().err


def test_timeouts_hold_while_the_head_is_away(cluster, head, monkeypatch):
    cluster.add_node()
    monkeypatch.setenv("SHOAL_TOKEN", head.node.started.token)
    proxy = Proxy(head.node.started.client_address)
    shoal.init(f"shoal://{proxy.address}")
    (unheard_of,) = shoal.get(shoal.remote(lambda: [shoal.put(bytes(MIB))]).remote())
    shoal.wait([large := shoal.remote(lambda: bytes(64 * MIB)).remote()])
    group, proxy.hold_after_bytes = placement_group([{"CPU": 1}]), 4 * MIB

    def during_the_outage():
        with pytest.raises(shoal.exceptions.GetTimeoutError):
            shoal.get(large, timeout=0.1)  # which has begun to arrive
        assert shoal.wait([unheard_of], timeout=0.1)[0] == []
        assert not group.wait(0.1)

    with ThreadPoolExecutor() as threads:
        try:
            timing_out = threads.submit(during_the_outage)
            assert proxy.holding.wait(PATIENCE_S)
            head.kill()
            proxy.release()
            proxy.cut()
            timing_out.result(PATIENCE_S)
        finally:
            head.start()
    assert [len(each) for each in shoal.get([unheard_of, large])] == [MIB, 64 * MIB]
    assert group.wait(PATIENCE_S)
    shoal.shutdown()
    proxy.close()


def test_a_client_that_closes_while_the_head_is_away_counts_its_lost_calls(
    cluster, head, monkeypatch, capfd
):
    monkeypatch.setattr(backend, "_RECONNECT_S", 0.0)
    shoal.init(head.address)
    head.kill()
    shoal.remote(lambda: None).remote()
    shoal.shutdown()
    assert "1 of its calls may not have reached it" in capfd.readouterr().err


def test_a_new_gateway_finds_a_session_whose_node_has_not_rejoined(cluster, head):
    worker = cluster.add_node()
    shoal.init(head.address)
    recorder = Recorder.remote()
    assert shoal.get(recorder.note.remote("before")) == 1
    agent = family_of(worker)[:1]
    signal_all(agent, signal.SIGSTOP)
    try:
        head.kill()
        head.start()
        assert shoal.get(recorder.note.remote("after"), timeout=PATIENCE_S) == 2
    finally:
        signal_all(agent, signal.SIGCONT)


def test_an_upload_of_files_goes_on_with_a_new_head(cluster, head, tmp_path, monkeypatch):
    (folder := tmp_path / "files").mkdir()
    (folder / "data").write_bytes(np.random.default_rng(0).bytes(24 * MIB))
    cluster.add_node()
    monkeypatch.setenv("SHOAL_TOKEN", head.node.started.token)
    proxy = Proxy(head.node.started.client_address)
    shoal.init(f"shoal://{proxy.address}")
    size = shoal.remote(lambda: len(open("data", "rb").read()))  # noqa: SIM115
    proxy.hold_after_bytes = 12 * MIB
    with ThreadPoolExecutor() as threads:
        asking = threads.submit(
            lambda: size.options(runtime_env={"working_dir": str(folder)}).remote()
        )
        assert proxy.holding.wait(PATIENCE_S)
        head.kill()
        head.start()
        proxy.release()
        assert shoal.get(asking.result(PATIENCE_S), timeout=PATIENCE_S) == 24 * MIB
    shoal.shutdown()
    proxy.close()


def test_a_session_that_went_with_the_head_is_reported_by_the_next(head):
    shoal.init(head.address)
    ref = shoal.put(bytes(MIB))
    head.kill()
    head.start()
    with pytest.raises(ConnectionError, match=r"the session has ended.*lost with its node"):
        shoal.get(ref)


def test_a_session_on_a_frozen_node_is_reported(cluster, tmp_path, gate):
    head = ReplaceableHead(cluster, tmp_path, system_config=QUICK_VERDICTS)
    worker = cluster.add_node()
    shoal.init(head.address)
    ref = shoal.remote(lambda: gate.wait()).remote()
    assert shoal.nodes()
    signal_all(family := family_of(worker), signal.SIGSTOP)
    try:
        with pytest.raises(ConnectionError, match="frozen or cut off"):
            shoal.get(ref, timeout=PATIENCE_S)
    finally:
        signal_all(family, signal.SIGCONT)


def test_a_session_starts_elsewhere_if_its_node_does_not_answer(cluster, tmp_path):
    head = ReplaceableHead(cluster, tmp_path, system_config={"health_check_period_ms": 60_000})
    agent = family_of(cluster.add_node())[:1]
    signal_all(agent, signal.SIGSTOP)
    try:
        shoal.init(head.address)
        assert shoal.get(shoal.put(1)) == 1 and sessions_on(head.node)
    finally:
        signal_all(agent, signal.SIGCONT)
