import grpc
import pytest

import shoal
from shoal.autoscaler.sdk import request_resources
from shoal.protocol import admin_pb2 as pb
from shoal.protocol.admin_pb2_grpc import AdminStub
from steering import eventually


@shoal.remote
class Holder:
    def ping(self):
        return True


@pytest.fixture
def admin(cluster, channel_to):
    head = cluster.add_node(client_port=0, node_name="top")
    cluster.connect()
    return AdminStub(channel_to(head.started))


def state(admin):
    return admin.GetClusterState(pb.GetClusterStateRequest())


def shapes(demands):
    return {(*sorted(each.shape.resources.items()),): each.count for each in demands}


def test_waiting_work_is_reported_by_shape(admin):
    task = shoal.remote(num_gpus=1)(lambda: None)
    _waiting = [task.remote() for _ in range(5)], Holder.options(resources={"disk": 2}).remote()
    group = shoal.util.placement_group([{"CPU": 8}] * 2, "STRICT_SPREAD")
    wanted = {(("CPU", 1), ("GPU", 1)): 5, (("CPU", 1), ("disk", 2)): 1}
    eventually(lambda: shapes(state(admin).demand) == wanted)
    (pending,) = eventually(lambda: state(admin).pending_placement_groups)
    assert (pending.id, pending.strategy) == (group.id.hex(), "STRICT_SPREAD")
    assert [dict(bundle.resources) for bundle in pending.bundles] == [{"CPU": 8}] * 2
    (node,) = state(admin).nodes
    assert (node.name, node.is_head, node.state, node.total["CPU"]) == ("top", True, 1, 1)


def test_a_client_s_session_is_reported_and_does_not_hold_its_worker(cluster, channel_to):
    head, worker = cluster.add_node(client_port=0), cluster.add_node()
    admin = AdminStub(channel_to(head.started))
    shoal.init(f"shoal://{head.started.client_address}")
    assert [node.client_sessions for node in state(admin).nodes] == [0, 1]
    assert admin.DrainNode(pb.DrainNodeRequest(node_id=worker.node_id, only_if_idle=True)).accepted
    eventually(lambda: [node.client_sessions for node in state(admin).nodes] == [1, 0])


def test_waiting_work_is_reported_with_its_fallbacks(admin):
    fallbacks = [{"label_selector": {"zone": zone}} for zone in "bc"]
    options = {"label_selector": {"zone": "a"}, "fallback_strategy": fallbacks}
    _waiting = shoal.remote(**options)(lambda: None).remote(), Holder.options(**options).remote()
    eventually(lambda: len(state(admin).demand) == 2)
    for each in state(admin).demand:
        assert [shape.label_selector["zone"] for shape in (each.shape, *each.fallbacks)] == [*"abc"]


def test_each_request_for_resources_replaces_the_last(admin):
    request_resources(num_cpus=3, bundles=[{"GPU": 1}, {"GPU": 1}])
    assert shapes(state(admin).requested) == {(("CPU", 1),): 3, (("GPU", 1),): 2}
    request_resources(bundles=[{"CPU": 2}], bundle_label_selectors=[{"zone": "a"}])
    (only,) = state(admin).requested
    assert dict(only.shape.label_selector) == {"zone": "a"}
    for bad in ({"num_cpus": 1.5}, {"bundles": {"CPU": 1}}, {"bundles": [{"CPU": -1}]}):
        with pytest.raises((TypeError, ValueError)):
            request_resources(**bad)
    request_resources()
    assert not state(admin).requested


def test_a_busy_node_is_not_drained_as_idle(admin, cluster):
    node = cluster.add_node(resources={"here": 1})
    actor = Holder.options(resources={"here": 1}).remote()
    shoal.get(actor.ping.remote())
    request = pb.DrainNodeRequest(node_id=node.node_id, only_if_idle=True, reason="too quiet")
    eventually(lambda: state(admin).nodes[1].idle_seconds == 0)
    assert not admin.DrainNode(request).accepted
    shoal.kill(actor)
    eventually(lambda: admin.DrainNode(request).accepted)
    eventually(lambda: state(admin).nodes[1].state == pb.Node.DEAD)
    assert "too quiet" in state(admin).nodes[1].death_reason
    assert admin.DrainNode(request).accepted
    with pytest.raises(grpc.RpcError) as caught:
        admin.DrainNode(pb.DrainNodeRequest(node_id="not hex"))
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND


def test_errors_are_announced_in_the_state_and_listed(admin, cluster):
    assert state(admin).last_error_event == 0
    cluster.remove_node(cluster.add_node(node_name="frail"), allow_graceful=False)
    number = eventually(lambda: state(admin).last_error_event)
    (event,) = admin.ListEvents(pb.ListEventsRequest(severity="ERROR")).events
    assert (event.number, event.kind) == (number, "NODE_DIED") and "frail" in event.message
    assert not admin.ListEvents(pb.ListEventsRequest(after=number)).events
    with pytest.raises(grpc.RpcError) as caught:
        admin.ListEvents(pb.ListEventsRequest(severity="bad"))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_an_actor_that_a_drain_will_move_is_demand_before_it_has_stopped(admin, cluster, gate, log):
    @shoal.remote(num_cpus=0)
    class Busy:
        def work(self):
            log.add()
            gate.wait()

    node = cluster.add_node(resources={"moves": 1, "stays": 1})
    moves = Busy.options(resources={"moves": 1}, max_restarts=1).remote()
    stays = Busy.options(resources={"stays": 1}).remote()
    _calls = moves.work.remote(), stays.work.remote()
    log.wait_for(2)
    assert not state(admin).demand
    admin.DrainNode(pb.DrainNodeRequest(node_id=node.node_id))
    eventually(lambda: shapes(state(admin).demand) == {(("moves", 1),): 1})
    gate.open()
