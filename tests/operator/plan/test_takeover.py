from pathlib import Path

import pytest
import yaml

from shoal_operator.plan.admission import Kueue
from shoal_operator.plan.pods import Problem
from shoal_operator.render.workloads import V1BETA2, Priority

STORED = Path(__file__).parents[1] / "released/0.1.0.yaml"


@pytest.fixture
def world(world):
    stored = yaml.safe_load(STORED.read_text())
    world.spec, world.status = stored["spec"], stored["status"]
    world.pods, world.dependents = stored["pods"], stored["dependents"]
    return world


def with_certificates(world):
    """For each pod, whether it has any."""
    return [
        any(each["name"] == "SHOAL_TLS_DIR" for each in pod["spec"]["containers"][0]["env"])
        for pod in world.pods.values()
    ]


def test_a_new_operator_restarts_no_pod_and_keeps_the_claim(world):
    claim = world.dependents["PersistentVolumeClaim/demo-journal"]
    world.settle()
    assert world.removed == [] and world.dependents["PersistentVolumeClaim/demo-journal"] is claim
    assert world.condition("UpToDate").status == "True"
    assert world.status["encryption"] == "Inherited"
    assert ["no certificates" in each for each in world.status["warnings"]] == [True]


@pytest.mark.parametrize("loss", ["worker", "head", "all", "status", "suspension", "template"])
def test_pods_that_replace_inherited_ones_match_them(world, loss):
    if loss == "status":
        world.status = {}
    elif loss == "all":
        world.pods = {}
    elif loss == "suspension":
        world.spec["suspend"] = True
    elif loss == "template":
        world.spec["headGroupSpec"]["labels"] = {"a": "b"}
    world.settle()
    world.spec["suspend"] = False
    world.pods.pop("demo-head" if loss == "head" else next(iter(world.names()), None), None)
    world.settle()
    assert with_certificates(world) == [False] * 3


@pytest.mark.parametrize("edited_first", [False, True])
def test_a_new_image_replaces_the_head_once_unused_and_then_all_workers(world, edited_first):
    if not edited_first:
        world.settle()
    workers, world.nodes["demo-head"] = world.names(), {"owns_references": True}
    world.set_image("shoal:2")
    world.settle()
    assert world.removed == [] and world.condition("UpToDate").reason == "HeadInUse"
    world.nodes = {}
    world.settle(kubelets=False)
    world.end_drains()
    world.settle(kubelets=False)
    assert world.images() == ["shoal:1", "shoal:1", "shoal:2"]
    world.start_pods()
    world.step()
    assert [name for name, _ in world.removed] == ["demo-head", *workers]
    world.settle()
    assert world.images() == ["shoal:2"] * 3 and with_certificates(world) == [True] * 3
    assert world.condition("UpToDate").status == "True" and "warnings" not in world.status


def test_a_new_image_that_never_starts_costs_no_worker_and_can_be_undone(world):
    workers = world.names()
    world.set_image("broken")
    world.settle()
    assert world.images() == ["broken", "shoal:1", "shoal:1"]
    world.set_image("shoal:1")
    world.settle()
    assert world.names() == workers and with_certificates(world) == [False] * 3
    assert world.condition("Ready").status == "True"


@pytest.mark.parametrize("strategy", ["RollingUpdate", "Recreate"])
def test_an_inherited_image_gets_certificates_when_asked_to(world, strategy):
    world.spec |= {"encryption": {"enabled": True}, "upgradeStrategy": {"type": strategy}}
    world.settle()
    assert with_certificates(world) == [True] * 3


def test_a_new_cluster_on_an_image_of_that_time_also_leaves_it_head_first(new_world):
    world = new_world()
    world.add_group(replicas=2)
    world.runtime = {"wire_version": 0}
    world.settle()
    assert with_certificates(world) == [True] * 3
    world.set_image("shoal:2")
    world.step()
    assert world.removed == [("demo-head", "Outdated")]


@pytest.mark.parametrize("problem", [None, Problem("KueueNotInstalled", "")])
def test_a_released_cluster_with_a_queue_label_goes_on_outside_the_queue(world, problem):
    world.metadata["labels"] = {"kueue.x-k8s.io/queue-name": "team"}
    world.seen["kueue"] = Kueue(problem=problem) if problem else Kueue(V1BETA2, priority=Priority())
    world.settle()
    world.pods.pop(world.names()[0])
    world.settle()
    assert world.removed == [] and len(world.pods) == 3
    assert "Workload" not in {each["kind"] for each in world.dependents.values()}
    assert world.condition("Admitted").reason == "OutsideQueue"
    assert (world.condition("Ready").status, world.condition("Degraded").status) == (
        "True",
        "False",
    )


def test_one_that_has_no_pod_at_that_moment_stays_outside_too(world):
    world.metadata["labels"], world.pods = {"kueue.x-k8s.io/queue-name": "team"}, {}
    world.seen["kueue"] = Kueue(problem=Problem("KueueNotInstalled", ""))
    world.settle()
    assert len(world.pods) == 3
