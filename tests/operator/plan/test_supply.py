import pytest

from shoal_operator.plan.pods import SLOW_START_S
from shoal_operator.plan.runtime import Demand, Shape


def expected(world):
    """Whether there is more to come, of each kind."""
    return [kind.more for kind in world.plan().expected]


def test_a_group_is_expected_to_bring_more_only_while_it_is_short_of_a_pod(world):
    world.add_group(replicas=1, labels={"zone": "a"})
    world.settle()
    [kind] = world.plan().expected
    assert (kind.resources["CPU"], kind.labels, kind.more) == (2, {"zone": "a"}, False)
    world.evict(world.names()[0])
    assert expected(world) == [True]


@pytest.mark.parametrize(
    ("autoscaling", "fields", "more"),
    [
        (True, {}, [True]),
        (False, {}, []),
        (True, {"maxReplicas": 0}, []),
        (True, {"suspend": True}, []),
        (True, {"numOfHosts": 4}, []),
        (True, {"limits": {"nvidia.com/gpu": 1}}, []),
        (True, {"limits": {"nvidia.com/gpu": 1}, "minReplicas": 1}, [False]),
        (True, {"minReplicas": 1, "maxReplicas": 1}, [False]),
    ],
)
def test_only_a_plain_group_that_can_grow_is_started_for_an_entrypoint(
    world, autoscaling, fields, more
):
    world.spec["enableInTreeAutoscaling"] = autoscaling
    world.add_group(**fields)
    world.settle()
    assert expected(world) == more


def test_an_entrypoint_that_needs_nothing_but_a_worker_gets_one(world):
    world.spec["enableInTreeAutoscaling"] = True
    world.add_group()
    world.settle()
    world.nodes["demo-head"] = {"labels": {"ray.io/node-id": "id-demo-head"}}
    world.runtime = {"demand": [Demand(Shape({}, (("ray.io/node-id", "!in(id-demo-head)"),)), 1)]}
    world.settle()
    assert len(world.names()) == 1 and not world.status.get("warnings")


def test_no_worker_is_waited_for_where_a_job_would_end_with_the_head_anyway(world):
    world.spec["journal"] = {"enabled": False}
    world.add_group(replicas=1)
    world.settle()
    assert expected(world) == []


def test_a_pod_that_cannot_start_is_given_up_after_a_while(world):
    group = world.add_group()
    world.settle()
    group["replicas"] = 1
    world.step()
    homeless = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    world.pods[world.names()[0]]["status"] = {"conditions": [homeless]}
    assert expected(world) == [True]
    world.now += SLOW_START_S + 1
    assert expected(world) == []
