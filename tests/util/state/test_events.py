import json
import os
import signal

import pytest
from click.testing import CliRunner

import shoal
from shoal.cli import main
from shoal.protocol import admin_pb2, admin_pb2_grpc
from shoal.protocol.channel import open_channel
from shoal.util import state
from shoal.util.state.exception import InvalidQuery
from steering import eventually, head_process


def kinds(node):
    return [row.kind for row in state.list_cluster_events(filters=[("node_id", "=", node.node_id)])]


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False).stdout


def test_the_lives_of_nodes_are_listed_in_order_and_outlast_the_head_s_process(cluster):
    head = cluster.add_node()
    cluster.connect()
    drained, killed = cluster.add_node(node_name="calm"), cluster.add_node(node_name="sudden")
    os.kill(drained.pid, signal.SIGTERM)
    eventually(lambda: kinds(drained) == ["NODE_JOINED", "NODE_DRAINING", "NODE_LEFT"])
    cluster.remove_node(killed, allow_graceful=False)
    eventually(lambda: kinds(killed) == ["NODE_JOINED", "NODE_DIED"])

    before = state.list_cluster_events(detail=True)
    (first := head_process(head)).kill()
    eventually(lambda: head_process(head) not in (None, first))
    assert state.list_cluster_events(detail=True) == before
    (death,) = state.list_cluster_events(filters=[("severity", "=", "error")])
    assert "sudden" in death["message"] and death["source_type"] == "GCS"
    with pytest.warns(UserWarning, match="More than 2"):
        latest = state.list_cluster_events(limit=2)
    assert [row.kind for row in latest] == ["NODE_LEFT", "NODE_DIED"]

    assert "calm" in run("list", "cluster-events", "-f", "kind=NODE_DRAINING")
    assert json.loads(run("get", "cluster-event", death.event_id, "--json"))["kind"] == "NODE_DIED"
    with pytest.raises(InvalidQuery, match="Choose from: INFO"):
        state.list_cluster_events(filters=[("severity", "=", "BAD")])


def test_an_actor_s_restart_is_an_event_with_its_cause(cluster):
    @shoal.remote(max_restarts=1)
    class Brittle:
        def snap(self):
            os._exit(7)

    cluster.add_node()
    cluster.connect()
    actor = Brittle.remote()
    shoal.wait([actor.snap.remote()])
    about_it = [("actor_id", "=", actor._actor_id.hex())]
    (event,) = eventually(lambda: state.list_cluster_events(filters=about_it))
    assert (event.kind, event.severity) == ("ACTOR_RESTARTED", "WARNING")
    assert "Brittle" in event.message and "7." in event.message
    assert event.job_id == shoal.get_runtime_context().get_job_id()


def test_spills_and_scaling_are_events(cluster):
    head = cluster.add_node(object_store_memory=80 * 2**20, client_port=0)
    cluster.connect()
    refs = [shoal.put(bytes(20 * 2**20)) for _ in range(6)]
    spills = [("kind", "=", "OBJECTS_SPILLED")]
    (event,) = eventually(lambda: state.list_cluster_events(filters=spills, detail=True))
    assert 1 <= event.custom_fields["objects"] <= len(refs) and event.node_id == head.node_id

    def tell(**sizes):
        with open_channel(head.started.client_address, head.started.token) as channel:
            request = admin_pb2.ExpectWorkersRequest(sizes=admin_pb2.GroupSizes(replicas=sizes))
            admin_pb2_grpc.AdminStub(channel).ExpectWorkers(request)

    tell(cpu=2, gpu=0)
    (first := head_process(head)).kill()
    eventually(lambda: head_process(head) not in (None, first))
    state.list_nodes()
    tell(cpu=2, gpu=0)
    tell(gpu=1)
    scaled = state.list_cluster_events(filters=[("kind", "=", "GROUP_SCALED")], detail=True)
    changes = [tuple(each.custom_fields.values()) for each in scaled]
    assert changes == [("cpu", 0, 2), ("cpu", 2, 0), ("gpu", 0, 1)]
