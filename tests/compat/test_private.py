import time

import pytest

import shoal
from shoal.compat.private import state
from shoal.compat.private.addresses import build_address, parse_address
from shoal.compat.private.gcs_client import GcsClient
from shoal.compat.private.tracebacks import format_error_message
from shoal.compat.private.worker import get_dashboard_url, global_worker
from shoal.job_config import JobConfig
from shoal.lifecycle import connected
from shoal.wire.messages.head import DrainNode
from steering import PATIENCE_S, eventually, head_process


def test_addresses_of_both_families_go_there_and_back():
    assert [build_address("::1", 3), build_address("head", "3")] == ["[::1]:3", "head:3"]
    assert [parse_address("[::1]:3"), parse_address("head")] == [("::1", "3"), None]


def test_a_task_s_traceback_loses_its_first_frame():
    text = "Traceback\n a\n b\n c\n d\nE"
    assert format_error_message(text) == text
    assert format_error_message(text, task_exception=True) == "Traceback\n c\n d\nE"


def test_resources_are_given_for_each_node(local):
    here = shoal.get_runtime_context().get_node_id()
    group = shoal.util.placement_group([{"CPU": 3}])
    eventually(lambda: state.available_resources_per_node()[here]["CPU"] == 1)
    assert state.total_resources_per_node() == {here: shoal.cluster_resources()}
    shoal.util.remove_placement_group(group)


def test_an_actor_is_found_by_its_id(local):
    actors = [shoal.remote(type("Idle", (), {})).remote() for _ in range(2)]
    shoal.get([each.__ray_ready__.remote() for each in actors])
    actor_id = actors[1]._actor_id.hex()
    assert state.actors(actor_id) == state.actors()[actor_id]
    assert state.actors(actor_id)["Address"]["NodeID"] == shoal.get_runtime_context().get_node_id()
    assert state.actors("00" * (len(actor_id) // 2)) == {}


def test_a_group_goes_to_its_soft_target_while_that_has_room(cluster):
    cluster.add_node()
    target = cluster.add_node().node_id
    cluster.connect()
    homes = []
    for _ in range(2):
        group = shoal.util.placement_group([{"CPU": 1}], "STRICT_PACK", _soft_target_node_id=target)
        shoal.get(group.ready())
        homes.append(shoal.util.placement_group_table(group)["bundles_to_node_id"][0])
    assert homes == [target, cluster.head_node.node_id]


def test_a_draining_node_has_the_earliest_deadline_that_it_was_given(cluster):
    cluster.add_node(num_cpus=0)
    node = cluster.add_node()
    cluster.connect()
    actor = shoal.remote(num_cpus=1)(type("Holder", (), {})).remote()
    shoal.get(actor.__ray_ready__.remote())
    for deadline_s in 9000, 3000:
        connected().ask(DrainNode(bytes.fromhex(node.node_id), deadline_s))
        wanted = {node.node_id: pytest.approx((time.time() + deadline_s) * 1000, abs=100_000)}
        eventually(lambda: GcsClient().get_draining_nodes(timeout=60) == wanted)  # noqa: B023
        assert state.state.get_draining_nodes() == wanted


def test_a_question_about_nodes_times_out_while_the_head_is_silent(cluster):
    head = head_process(cluster.add_node())
    cluster.connect()
    head.suspend()
    try:
        with pytest.raises(shoal.exceptions.RpcError, match="not answered"):
            GcsClient().get_draining_nodes(timeout=0.05)
    finally:
        head.resume()
    assert GcsClient().get_draining_nodes(timeout=60) == {}


def test_a_stored_value_is_waited_for_only_as_long_as_asked(cluster):
    head = head_process(cluster.add_node())
    cluster.connect()
    client = GcsClient()
    assert client.internal_kv_put(b"key", b"value", timeout=PATIENCE_S) == 1
    head.suspend()
    try:
        eventually(lambda: head.status() == "stopped")
        for call in (
            lambda: client.internal_kv_get(b"key", timeout=0.01),
            lambda: client.internal_kv_put(b"other", b"", timeout=0.01),
            lambda: client.internal_kv_del(b"other", False, timeout=0.01),
        ):
            with pytest.raises(shoal.exceptions.RpcError, match="not answered"):
                call()
    finally:
        head.resume()
    assert client.internal_kv_get(b"key") == b"value"


def test_the_private_worker_has_its_old_name_too(aliased):
    source = "import ray; print(ray.worker.get_dashboard_url.__module__)"
    assert aliased(source) == [get_dashboard_url.__module__]


def test_the_dashboard_s_url_is_known_on_the_head_s_machine(cluster):
    head = cluster.add_node(dashboard_port=0)
    cluster.connect()
    assert shoal.get(shoal.remote(get_dashboard_url).remote()) == head.started.dashboard_url != ""


@pytest.mark.parametrize("is_off", [False, True])
def test_data_is_told_whether_its_job_keeps_lineage(cluster, is_off):
    cluster.add_node()
    config = JobConfig(_disable_job_level_lineage_reconstruction=is_off)
    shoal.init(cluster.address, job_config=config)
    assert global_worker.core_worker.get_disable_job_level_lineage_reconstruction() is is_off
