import pytest

from shoal.model.resources import IMPLICIT_PREFIX
from shoal_operator.plan.backoff import Backoff
from shoal_operator.plan.pods import Problem
from shoal_operator.plan.runtime import Demand, PendingGroup, Shape

GPU_POD = {"cpu": "8", "nvidia.com/gpu": "2"}
BUSY = {"idle_s": 0, "free": {}, "gpu_free": ()}


@pytest.fixture
def world(world):
    world.spec["enableInTreeAutoscaling"] = True
    world.add_group("gpu", GPU_POD, maxReplicas=4)
    world.add_group("cpu", maxReplicas=10, labels={"zone": "a"})
    world.settle()
    return world


def group(world, name):
    return next(each for each in world.spec["workerGroupSpecs"] if each["groupName"] == name)


def need(count, selector=None, **resources):
    return Demand(Shape(resources, tuple((selector or {}).items())), count)


def in_zones(count, *zones):
    first, *others = (Shape({"CPU": 1}, (("zone", zone),)) for zone in zones)
    return Demand(first, count, tuple(others))


def sizes(world, kubelets=False):
    world.settle(kubelets)
    groups = world.status["workerGroups"]
    return {
        each["groupName"]: each["desiredReplicas"] for each in groups if each["desiredReplicas"]
    }


@pytest.mark.parametrize(
    ("demand", "expected"),
    [
        ([need(5, CPU=1)], {"cpu": 3}),
        ([need(10**9, CPU=1)], {"cpu": 10}),
        ([need(1, CPU=4)], {"gpu": 1}),
        ([need(3, GPU=1)], {"gpu": 2}),
        ([need(8, GPU=0.25)], {"gpu": 1}),
        ([need(3, GPU=0.6)], {"gpu": 2}),
        ([need(20, CPU=0.1)], {"cpu": 1}),
        ([need(5, CPU=0.1, **{f"{IMPLICIT_PREFIX}app": 0.5})], {"cpu": 3}),
        ([need(6, CPU=1), need(2, CPU=1, GPU=1)], {"gpu": 1}),
        ([need(3, CPU=0.1, memory=2**29)], {"cpu": 2}),
        ([need(1, {"zone": "in(a, b)"}, CPU=1)], {"cpu": 1}),
        ([need(1, {"zone": "!exists()"}, CPU=1)], {"gpu": 1}),
        ([need(1, {"zone": "!a"}, CPU=1)], {"gpu": 1}),
        ([need(1, {"zone": "b"}, CPU=1), need(1, GPU=3), need(1, unknown=1)], {}),
        ([in_zones(2, "a", "!a")], {"cpu": 1}),
        ([in_zones(2, "b", "!a", "a")], {"gpu": 1}),
        ([in_zones(21, "a", "!a")], {"cpu": 10, "gpu": 1}),
    ],
)
def test_waiting_work_is_packed_onto_the_groups_that_fit(world, demand, expected):
    world.runtime = {"demand": demand}
    assert sizes(world) == expected
    assert sizes(world, kubelets=True) == expected, "pods that have joined count as well"


def test_work_that_fits_nowhere_is_named(world):
    world.runtime = {"demand": [need(1, GPU=3)]}
    world.settle()
    assert "{GPU: 3}" in world.status["warnings"][0]


def test_work_whose_fallback_fits_is_not_named(world):
    world.runtime = {"demand": [in_zones(1, "b", "a")]}
    world.settle()
    assert not world.status.get("warnings")


def test_the_group_that_wastes_least_is_chosen(world):
    world.add_group("large", {"cpu": "32"})
    world.runtime = {"demand": [need(33, CPU=1)]}
    assert sizes(world) == {"large": 1, "cpu": 1}


@pytest.mark.parametrize(
    ("strategy", "bundles", "expected"),
    [
        ("PACK", [{"CPU": 1}] * 3, {"cpu": 2}),
        ("STRICT_SPREAD", [{"CPU": 1}] * 3, {"cpu": 3}),
        ("STRICT_PACK", [{"CPU": 1}] * 3, {"gpu": 1}),
        ("STRICT_SPREAD", [{"GPU": 1}] * 5, {}),
    ],
)
def test_a_placement_group_gets_all_its_nodes_or_none(world, strategy, bundles, expected):
    world.runtime = {"placement_groups": [PendingGroup(strategy, list(map(Shape, bundles)))]}
    assert sizes(world) == expected


def test_a_lost_spread_bundle_does_not_count_on_its_twin_s_node(world):
    group(world, "cpu")["replicas"] = 1
    world.settle()
    twin = (f"id-{world.names('cpu')[0]}",)
    world.runtime = {"placement_groups": [PendingGroup("STRICT_SPREAD", [Shape({"CPU": 1})], twin)]}
    assert sizes(world) == {"cpu": 2}


def test_requested_resources_are_a_floor_that_running_work_counts_toward(world):
    world.runtime = {"requested": [need(4, CPU=1)], "demand": [need(3, CPU=1)]}
    assert sizes(world, kubelets=True) == {"cpu": 2}
    world.runtime = {"requested": [need(4, CPU=1)]}
    world.nodes[world.names("cpu")[0]] = BUSY
    world.now += 1000
    assert sizes(world, kubelets=True) == {"cpu": 2} and world.removed == []


def test_only_pods_that_idle_and_have_no_driver_go_and_each_is_asked_first(world):
    group(world, "cpu")["replicas"] = 4
    world.settle()
    busy, owner, unlisted, idle = world.names("cpu")
    world.nodes = {busy: BUSY, owner: {"owns_references": True}, unlisted: None}
    world.now += 59
    assert world.step() == []
    world.now += 2
    assert world.step()[-1].if_idle == (f"id-{idle}",)
    assert sizes(world, kubelets=True) == {"cpu": 3} and world.removed == [(idle, "Idle")]


def test_idle_pods_go_down_to_the_minimum_and_the_spec_s_size_is_not_restored(world):
    group(world, "cpu").update(replicas=3, minReplicas=1, idleTimeoutSeconds=5)
    world.settle()
    world.now += 6
    assert sizes(world, kubelets=True) == {"cpu": 1}
    world.nodes[world.names("cpu")[0]] = BUSY
    group(world, "cpu")["replicas"] = 2
    assert sizes(world, kubelets=True) == {"cpu": 2}


def test_a_pod_that_never_started_goes_when_nothing_waits_for_it(world):
    world.runtime = {"demand": [need(1, GPU=1)]}
    world.settle(kubelets=False)
    world.now += 100
    assert sizes(world) == {"gpu": 1}
    world.runtime = {}
    assert sizes(world) == {} and world.condition("Ready").status == "True"


@pytest.mark.parametrize("demand", [need(2, CPU=1), in_zones(2, "a", "!a")])
def test_another_group_steps_in_for_one_that_cannot_be_scheduled(world, demand):
    world.add_group("spare", {"cpu": "3"})
    world.runtime = {"demand": [demand]}
    assert sizes(world) == {"cpu": 1}
    unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    world.pods[world.names("cpu")[0]]["status"] = {"conditions": [unschedulable]}
    world.now += 301
    assert sizes(world) == {"spare": 1}


def test_a_group_over_its_quota_neither_grows_without_end_nor_stays_wanted(world):
    backoff = world.seen["backoff"] = Backoff()
    backoff.fail("gpu", Problem("QuotaExceeded", "full"), world.now)
    world.runtime = {"demand": [need(1, GPU=1)]}
    assert sizes(world) == {"gpu": 1} and world.names("gpu") == []
    world.runtime = {}
    assert sizes(world) == {}


def test_a_conservative_group_starts_five_at_a_time(world):
    world.spec["autoscalerOptions"] = {"upscalingMode": "Conservative"}
    world.runtime = {"demand": [need(100, CPU=1)]}
    assert sizes(world) == {"cpu": 5}


def test_pods_created_just_before_a_crash_are_kept(world):
    world.runtime = {"demand": [need(4, CPU=1)]}
    world.step(crash_after=99)
    assert sizes(world) == {"cpu": 2} and world.removed == []


def test_without_an_answer_from_the_gateway_the_size_is_kept(world):
    world.runtime = {"demand": [need(4, CPU=1)]}
    world.settle()
    world.runtime = None
    world.now += 1000
    assert sizes(world) == {"cpu": 2}
