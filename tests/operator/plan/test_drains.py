"""What the operator does about a node that drains."""

import pytest

from shoal_operator.plan.runtime import Demand, Shape

DRAINING = {"draining": True, "idle_s": 0}
BUSY = {"idle_s": 0}


@pytest.fixture(params=[False, True], ids=["fixed", "autoscaled"])
def full(request, world):
    """A group at its maximum."""
    world.spec["enableInTreeAutoscaling"] = request.param
    world.add_group(replicas=2, maxReplicas=2)
    world.settle()
    return world


def test_a_deleted_pod_is_replaced_in_the_next_pass(full):
    full.evict(victim := full.names()[0])
    full.nodes[victim] = DRAINING
    full.step()
    assert len(full.names()) == 2 and victim in full.pods


@pytest.mark.parametrize("afterwards", [None, {"id": "a new node in the same pod"}])
def test_a_drained_node_is_replaced_at_once_and_its_pod_goes_when_it_has_left(full, afterwards):
    victim = full.names()[0]
    full.nodes[victim] = DRAINING
    full.step()
    assert len(full.names()) == 3
    full.settle()
    assert len(full.names()) == 3 and full.removed == []

    full.runtime = None
    full.settle()
    full.runtime, full.nodes[victim] = {}, BUSY  # a new head has yet to hear that it drains
    full.settle()
    assert len(full.names()) == 3 and full.removed == []

    full.nodes[victim] = afterwards
    full.settle()
    assert full.removed == [(victim, "Drained")] and len(full.names()) == 2
    assert not full.status.get("drainingNodes")


def test_a_drain_in_an_autoscaled_group_leaves_its_size_alone(world):
    world.spec["enableInTreeAutoscaling"] = True
    world.add_group(replicas=1, maxReplicas=5)
    world.settle()
    world.nodes[world.names()[0]] = DRAINING
    world.settle()
    assert world.status["desiredWorkerReplicas"] == 1 and len(world.names()) == 2


def test_suspending_removes_a_draining_pod_too(full):
    full.nodes[full.names()[0]] = DRAINING
    full.settle()
    full.spec["suspend"] = True
    full.settle()
    assert full.pods == {}


def test_an_update_counts_a_draining_node_as_unavailable(full):
    full.nodes[victim := full.names()[0]] = DRAINING
    full.settle()
    full.set_image("shoal:2")
    full.settle()
    assert full.removed == []
    full.nodes[victim] = None
    full.settle()
    assert full.images() == ["shoal:2"] * 3


@pytest.mark.parametrize("joins", [False, True])
def test_the_replacement_is_not_scaled_away_as_idle_while_the_drain_lasts(world, joins):
    world.spec["enableInTreeAutoscaling"] = True
    world.add_group(replicas=1, maxReplicas=1, idleTimeoutSeconds=5)
    world.settle()
    world.evict(victim := world.names()[0])
    world.nodes[victim] = DRAINING
    world.step()
    if joins:
        world.start_pods()
    world.now += 60
    world.settle(kubelets=False)
    assert len(world.names()) == 1 and world.removed == []
    world.settle()
    assert world.names() == []


def test_idle_pods_go_together_and_none_comes_back_for_them(world):
    world.spec["enableInTreeAutoscaling"] = True
    world.add_group(replicas=3, maxReplicas=3, idleTimeoutSeconds=5)
    world.settle()
    world.nodes, pods = {}, set(world.pods)
    world.now += 60
    world.step()
    assert world.names() == []
    world.nodes = {name: DRAINING for name, _ in world.removed}
    world.settle(kubelets=False)
    assert set(world.pods) == pods


def test_the_room_on_a_draining_node_holds_no_waiting_work(world):
    world.spec["enableInTreeAutoscaling"] = True
    world.add_group(replicas=1, maxReplicas=5)
    world.settle()
    world.nodes[world.names()[0]] = DRAINING
    world.runtime = {"demand": [Demand(Shape({"CPU": 2}), 2)]}
    world.settle()
    assert world.status["desiredWorkerReplicas"] == 2


@pytest.mark.parametrize(
    ("grace_s", "asked", "deadline"),
    [(120, None, "108"), (10, None, "5"), (4, None, "1"), (1, None, "0"), (30, 30, "27"),
     (30, 20, "20")],
)  # fmt: skip
def test_the_deadline_leaves_three_seconds_of_the_grace_period(world, grace_s, asked, deadline):
    group = world.add_group(rayStartParams={"drain-timeout": asked} if asked else {})
    group["template"]["spec"]["terminationGracePeriodSeconds"] = grace_s
    assert f"--drain-timeout={deadline}" in world.render()["spec"]["containers"][0]["command"]
    world.settle()
    assert ("cut to 27 s" in str(world.status.get("warnings"))) == (asked == 30)
