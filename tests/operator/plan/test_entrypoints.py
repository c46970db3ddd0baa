import pytest

from shoal_operator.plan.runtime import Submission

UNREADY = {"conditions": [{"type": "Ready", "status": "False"}]}


def run_job_on(world, pod):
    world.runtime = {"active_jobs": [Submission("job", "RUNNING", node_id=f"id-{pod}")]}
    world.settle()


def can_evict(world, name):
    """As the API server decides it."""
    labels = world.pods[name]["metadata"]["labels"]
    [budget] = [
        body["spec"]
        for body in world.dependents.values()
        if body["kind"] == "PodDisruptionBudget"
        and body["spec"]["selector"]["matchLabels"].items() <= labels.items()
    ]
    healthy = sum(
        pod["status"] != UNREADY
        for pod in world.pods.values()
        if budget["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    )
    if world.pods[name]["status"] != UNREADY:
        return healthy > budget["minAvailable"]
    always = budget["unhealthyPodEvictionPolicy"] == "AlwaysAllow"
    return always or healthy >= budget["minAvailable"]


@pytest.fixture
def group(world):
    group = world.add_group(replicas=2)
    world.add_group("other", replicas=1)
    world.settle()
    return group


@pytest.fixture(params=["gateway", "head"])
def fall_silent(request, world):
    def fall_silent():
        world.runtime = None
        if request.param == "head":  # without which no node is ready
            for pod in world.pods.values():
                pod["status"] = UNREADY
        world.settle()

    return fall_silent


@pytest.mark.parametrize("on_head", [False, True])
def test_an_entrypoint_s_pod_is_spared_through_a_silence(world, group, fall_silent, on_head):
    driver = "demo-head" if on_head else world.names()[-1]
    run_job_on(world, driver)
    fall_silent()
    assert not can_evict(world, driver) and can_evict(world, world.names("other")[0])
    group["replicas"] = 1
    world.set_image("shoal:2")
    world.settle()
    assert driver not in dict(world.removed) and not can_evict(world, driver)


def test_the_protection_ends_when_the_gateway_says_that_the_job_has(world, group):
    driver = world.names()[0]
    run_job_on(world, driver)
    world.runtime = None
    world.settle()
    world.runtime = {}
    world.settle()
    assert can_evict(world, driver) and "entrypointPods" not in world.status


def test_a_job_that_was_waiting_may_have_started_on_any_pod(world, group):
    world.runtime = {"active_jobs": [Submission("job", "PENDING")]}
    world.settle()
    assert can_evict(world, world.names()[0])
    world.runtime, group["replicas"] = None, 1
    world.settle()
    assert world.removed == [] and not any(can_evict(world, name) for name in world.pods)
    run_job_on(world, driver := world.names()[-1])
    assert world.names() == [driver]


def test_a_status_that_names_no_pod_for_its_running_job_protects_them_all(world, group):
    run_job_on(world, world.names()[0])
    del world.status["entrypointPods"], world.status["unplacedJobs"]
    [in_use] = [each for each in world.status["conditions"] if each["type"] == "InUse"]
    in_use |= {"reason": "InUse", "message": "A job is running."}  # as the first release wrote it
    world.runtime = None
    world.settle()
    assert not any(can_evict(world, name) for name in world.pods)


def test_a_pod_that_a_restarted_head_has_yet_to_hear_stays_protected(world, group):
    run_job_on(world, driver := world.names()[0])
    world.nodes[driver] = None
    world.settle()
    assert not can_evict(world, driver)


def test_a_head_that_has_crashed_under_its_job_can_be_repaired(world, group):
    run_job_on(world, "demo-head")
    crashed = {"name": "node", "state": {"terminated": {"exitCode": 1}}}
    world.pods["demo-head"]["status"] = UNREADY | {"containerStatuses": [crashed]}
    world.runtime = None
    world.set_image("shoal:2")
    world.settle()
    assert ("demo-head", "Outdated") in world.removed
