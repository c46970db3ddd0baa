import json

import pytest

from shoal_operator.plan.pods import Problem
from shoal_operator.render.footprint import total_requests


@pytest.fixture
def world(new_world):
    class Ganged(new_world):
        def plan(self):
            everything = self.dependents
            self.dependents = {k: v for k, v in everything.items() if v["kind"] != "PodGroup"}
            self.seen["pod_groups"] = [v for v in everything.values() if v["kind"] == "PodGroup"]
            plan, self.dependents = super().plan(), everything
            return plan

        @property
        def pod_groups(self):
            return [body for body in self.dependents.values() if body["kind"] == "PodGroup"]

        def place(self):
            self.settle(kubelets=False)
            for pod in self.pods.values():
                pod["spec"]["nodeName"] = "node"
            self.settle()

    world = Ganged()
    world.work = world.add_group(replicas=2, numOfHosts=2, limits={"cpu": "250m", "a.io/gpu": 1})
    world.work["template"]["spec"] |= {"priorityClassName": "high", "nodeSelector": {"a": "b"}}
    world.add_group("empty")
    return world


TOTAL = {"minMember": 5, "minResources": {"a.io/gpu": "4", "cpu": "3", "memory": str(2**30)}}
QUEUED = {"queue": "team", "priorityClassName": "high"}


@pytest.mark.parametrize(
    ("scheduler", "api", "spec", "name", "where", "key"),
    [
        (
            "Volcano",
            "scheduling.volcano.sh/v1beta1",
            TOTAL | QUEUED,
            "volcano",
            "annotations",
            "scheduling.k8s.io/group-name",
        ),
        (
            "SchedulerPlugins",
            "scheduling.x-k8s.io/v1alpha1",
            TOTAL,
            "scheduler-plugins-scheduler",
            "labels",
            "scheduling.x-k8s.io/pod-group",
        ),
        (
            "KAI",
            "scheduling.run.ai/v2alpha2",
            {"minMember": 5} | QUEUED,
            "kai-scheduler",
            "annotations",
            "pod-group-name",
        ),
    ],
)
def test_a_pod_group_comes_before_the_pods_that_name_it(
    world, scheduler, api, spec, name, where, key
):
    world.spec["gangScheduling"] = {"scheduler": scheduler, "queue": spec.get("queue", "")}
    world.step()
    [group] = world.pod_groups
    assert (group["apiVersion"], group["spec"], world.pods) == (api, spec, {})
    world.step()
    found = [(p["spec"]["schedulerName"], p["metadata"][where][key]) for p in world.pods.values()]
    assert found == [(name, group["metadata"]["name"])] * 5


def test_yunikorn_reads_the_gang_from_each_pod_of_it(world):
    world.spec["gangScheduling"] = {"scheduler": "YuniKorn", "queue": "root.team"}
    world.place()
    metadata = [pod["metadata"] for pod in world.pods.values()]
    [tasks] = {each["annotations"]["yunikorn.apache.org/task-groups"] for each in metadata}
    assert json.loads(tasks) == [
        {"name": "head", "minMember": 1, "minResource": {"cpu": "2", "memory": str(2**30)}},
        {
            "name": "work-workers",
            "minMember": 4,
            "minResource": {"a.io/gpu": "1", "cpu": "250m"},
            "nodeSelector": {"a": "b"},
        },
    ]
    own = [each["annotations"]["yunikorn.apache.org/task-group-name"] for each in metadata]
    assert own == ["head"] + ["work-workers"] * 4 and world.pod_groups == []
    world.work["replicas"] = 3
    world.settle()
    labels = [pod["metadata"]["labels"] for pod in world.pods.values()]
    [(_, queue)] = {
        (e["yunikorn.apache.org/app-id"], e["yunikorn.apache.org/queue"]) for e in labels
    }
    assert queue == "root.team"


def test_a_gang_that_has_started_never_asks_for_more_than_it_has(world):
    world.spec["gangScheduling"] = {"scheduler": "Volcano"}
    world.place()
    world.work["replicas"] = 9
    world.settle()
    assert world.pod_groups[0]["spec"]["minMember"] == 5
    world.work["replicas"] = 1
    world.settle()
    assert world.pod_groups[0]["spec"]["minMember"] == 3
    world.spec["suspend"] = True
    world.settle(kubelets=False)
    assert len(world.pod_groups) == 1
    world.settle()
    assert world.pod_groups == []


def test_an_autoscaled_gang_is_its_minimum(world):
    world.spec |= {"gangScheduling": {"scheduler": "Volcano"}, "enableInTreeAutoscaling": True}
    world.work["minReplicas"] = 1
    world.step()
    assert world.pod_groups[0]["spec"]["minMember"] == 3


def test_a_running_cluster_joins_a_gang_with_no_restart_and_no_replacement_held_back(world):
    world.place()
    world.spec["gangScheduling"] = {"scheduler": "Volcano"}
    world.settle()
    assert world.removed == [] and world.pod_groups[0]["spec"]["minMember"] == 1


def test_without_the_scheduler_no_pod_is_made(world):
    world.spec["gangScheduling"] = {"scheduler": "Volcano"}
    world.seen["gang_problem"] = Problem("VolcanoNotInstalled", "Install it.")
    world.settle()
    assert world.pods == {} and world.condition("Ready").reason == "VolcanoNotInstalled"


def test_kuberay_s_labels_are_named_as_having_no_effect(world):
    world.metadata["labels"] = {"volcano.sh/queue-name": "team"}
    world.settle()
    assert "Use gangScheduling" in world.status["warnings"][0]


def test_requests_count_sidecars_and_the_largest_init_container(world):
    def asking(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu}, "limits": {"cpu": 99}}, **more}

    pod = world.work["template"]["spec"]
    pod["containers"] = [asking(1), asking("100m")]
    pod["initContainers"] = [asking(0.5, restartPolicy="Always"), asking(1)]
    assert total_requests([(world.cluster().workers[0], 2)]) == {"cpu": "3200m"}
    pod["initContainers"].append(asking(3))
    assert total_requests([(world.cluster().workers[0], 2)]) == {"cpu": "7"}
