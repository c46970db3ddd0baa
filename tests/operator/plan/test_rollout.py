import pytest

from shoal_operator.plan.runtime import Submission


@pytest.mark.parametrize(("setting", "most"), [(1, 1), (2, 2), ("50%", 3), ("1%", 1)])
def test_an_update_takes_at_most_max_unavailable_and_the_head_last(world, setting, most):
    world.spec["upgradeStrategy"] = {"maxUnavailable": setting}
    world.add_group(replicas=6)
    world.settle()
    assert world.budget("work") == 6 - most
    world.set_image("shoal:2")
    world.settle(kubelets=False)
    assert len(world.removed) == most
    world.start_pods()
    world.settle(kubelets=False)
    assert len(world.removed) == most, "the old pods are still draining"
    assert world.condition("UpToDate").status == "False"
    world.settle()
    assert world.images() == ["shoal:2"] * 7 and world.removed[-1][0] == "demo-head"
    assert world.condition("UpToDate").status == "True"


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("autoscaling", [False, True])
def test_a_broken_image_costs_one_worker_and_never_the_head(world, replicas, autoscaling):
    world.spec["enableInTreeAutoscaling"] = autoscaling
    world.add_group(replicas=replicas)
    world.settle()
    world.set_image("broken")
    world.settle()
    assert world.images() == ["broken"] + ["shoal:1"] * replicas


def test_scaling_a_group_or_tuning_the_cluster_replaces_no_pod(world):
    group = world.add_group(replicas=1)
    world.settle()
    group |= {"replicas": 2, "maxReplicas": 9, "idleTimeoutSeconds": 500}
    world.spec |= {"enableInTreeAutoscaling": True, "journal": {"size": "2Gi"}}
    world.settle()
    assert world.removed == []


def run_job(world, replicas=2):
    world.add_group(replicas=replicas)
    world.settle()
    driver = world.names()[0]
    world.runtime = {"active_jobs": [Submission("job", "RUNNING", node_id=f"id-{driver}")]}
    return driver


def test_an_update_waits_only_with_the_pod_of_a_running_job_s_entrypoint(world):
    driver = run_job(world)
    world.set_image("shoal:2")
    world.settle()
    assert world.images() == ["shoal:1", "shoal:2", "shoal:2"] and driver in world.pods
    assert (world.budget(None), world.budget("work")) == (0, 2)
    assert driver in world.condition("UpToDate").message
    assert (world.condition("InUse").status, world.condition("InUse").reason) == (
        "True",
        "OnWorkers",
    )
    world.runtime = {}
    world.settle()
    assert world.images() == ["shoal:2"] * 3
    assert (world.budget(None), world.budget("work")) == (0, 1)


def test_the_head_gets_no_image_that_has_not_run_on_a_worker(world):
    run_job(world, replicas=1)
    world.set_image("shoal:2")
    world.settle()
    assert world.removed == []


@pytest.mark.parametrize(
    ("before", "edit"),
    [
        ({"journal": {"enabled": False}}, {}),
        ({"journal": {"enabled": False}}, {"journal": {"enabled": True}}),
        ({}, {"journal": {"enabled": False}}),
        ({}, {"journal": {"claimName": "mine"}}),
        ({}, {"encryption": {"enabled": False}}),
    ],
)
def test_the_head_waits_for_a_job_on_a_worker_that_the_next_head_would_lose(world, before, edit):
    world.spec |= before
    run_job(world)
    world.spec |= edit
    world.spec["headGroupSpec"]["labels"] = {"edition": "2"}
    world.settle()
    assert world.removed == [] and world.budget(None) == 1
    assert world.condition("UpToDate").reason == "HeadInUse"


@pytest.mark.parametrize("why", ["on the head", "unplaced", "busy head", "first release"])
def test_the_head_waits_for_a_job_that_may_need_its_pod(world, why):
    run_job(world)
    elsewhere = dict(world.runtime)
    if why == "busy head":
        world.nodes["demo-head"] = {"idle_s": 0}
    elif why == "first release":
        world.runtime["wire_version"] = 0
    else:
        node_id = "id-demo-head" if why == "on the head" else ""
        world.runtime["active_jobs"] = [Submission("job", "PENDING", node_id=node_id)]
    world.spec["headGroupSpec"]["labels"] = {"edition": "2"}
    world.settle()
    assert world.removed == [] and world.budget(None) == 1
    world.runtime, world.nodes = elsewhere, {}
    world.settle()
    assert world.removed == [("demo-head", "Outdated")]


@pytest.mark.parametrize(
    ("spec", "head", "waits"),
    [
        ({}, {"idle_s": 5}, False),
        ({}, {"idle_s": 0}, True),
        ({"journal": {"enabled": False}}, {"idle_s": 5}, True),
    ],
)
def test_the_head_waits_for_a_client_on_a_worker_only_if_that_would_lose_something(
    world, spec, head, waits
):
    world.spec |= spec
    world.add_group(replicas=1)
    world.settle()
    world.nodes = {"demo-head": head, world.names()[0]: {"has_clients": True, "idle_s": 5}}
    world.settle()
    assert world.budget(None) == waits


def test_a_silent_gateway_stops_an_update_and_keeps_the_head_s_protection(world):
    world.add_group(replicas=1)
    world.nodes["demo-head"] = {"owns_references": True}
    world.settle()
    world.runtime = None
    world.set_image("shoal:2")
    world.settle()
    assert world.removed == [] and world.budget(None) == 1


def test_recreate_starts_nothing_until_the_old_pods_are_gone(world):
    world.spec["upgradeStrategy"] = {"type": "Recreate"}
    world.add_group(replicas=2)
    world.settle()
    world.set_image("shoal:2")
    world.settle(kubelets=False)
    assert len(world.removed) == 3 and world.images() == ["shoal:1"] * 3
    world.settle()
    assert world.images() == ["shoal:2"] * 3


def test_the_strategy_none_changes_only_new_pods(world):
    world.spec["upgradeStrategy"] = {"type": "None"}
    group = world.add_group(replicas=1)
    world.settle()
    world.set_image("shoal:2")
    group["replicas"] = 2
    world.settle()
    assert world.images() == ["shoal:1", "shoal:1", "shoal:2"]
    assert world.condition("UpToDate").reason == "NotReplaced"


@pytest.mark.parametrize(
    "edit",
    [
        {"encryption": {"enabled": False}},
        {"tls": {"secretName": "mine"}},
        {"authOptions": {"secretName": "mine"}},
    ],
)
def test_an_edit_that_parts_old_pods_from_new_takes_the_head_first_and_strands_none(world, edit):
    group = world.add_group(replicas=2)
    world.settle()
    world.nodes["demo-head"] = {"owns_references": True}
    world.spec |= edit
    group["replicas"] = 3
    world.settle()
    assert len(world.pods) == 3 and world.removed == []
    assert "No worker can be added" in world.condition("UpToDate").message
    world.nodes = {}
    world.settle()
    assert len(world.removed) == 3 and world.removed[0][0] == "demo-head"
    assert len(world.pods) == 4 and world.condition("UpToDate").status == "True"


def test_saying_that_encryption_is_on_replaces_no_pod(world):
    world.settle()
    world.spec["encryption"] = {"enabled": True}
    world.settle()
    assert world.removed == []
