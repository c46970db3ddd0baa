import copy
import random

import pytest

import kueue
from shoal_operator.plan.actions import Apply, Delete, SetStatus
from shoal_operator.plan.admission import Kueue
from shoal_operator.plan.pods import Problem, read_pod
from shoal_operator.plan.runtime import Demand, Shape
from shoal_operator.plan.surrender import surrender
from shoal_operator.plan.workloads import Workload
from shoal_operator.render.workloads import V1BETA1, V1BETA2, Priority
from shoal_operator.spec.fields import timestamp
from shoal_operator.spec.status import find

LABEL = "kueue.x-k8s.io/queue-name"
SPOT = {"key": "spot", "operator": "Exists"}


@pytest.fixture
def world(new_world):
    class Queued(new_world):
        """With a Kueue whose quota is in pods."""

        def __init__(self):
            super().__init__()
            self.metadata["labels"] = {LABEL: "team"}
            self.workloads, self.quota, self.assignment = {}, 100, {}
            flavors = {"plain": {"nodeLabels": {"pool": "spot"}, "tolerations": [SPOT]}}
            self.kueue = {"api_version": V1BETA2, "flavors": flavors, "priority": Priority()}

        @property
        def gang(self):
            return min(self.workloads, key=len)

        @property
        def usage(self):
            return kueue.usage(self.workloads.values())

        def preempt(self, name, reason="Preempted"):
            self.workloads[name] = kueue.evicted(self.workloads[name], reason)

        def plan(self):
            workloads = [Workload.of(copy.deepcopy(each)) for each in self.workloads.values()]
            self.seen["kueue"] = Kueue(workloads=workloads, **self.kueue)
            return super().plan()

        def step(self, crash_after=None):
            for name, each in self.workloads.items():
                fits = self.usage + kueue.pods_asked(each) <= self.quota
                if fits and not kueue.holds(each, "QuotaReserved"):
                    self.workloads[name] = kueue.admitted(each, **self.assignment)
            self.now += 1
            return super().step(crash_after)

        def rest(self):
            for _ in range(3):  # the head outlasts the workers by some seconds
                self.settle()
                self.now += 10

        def _perform(self, action):
            if getattr(action, "body", {}).get("kind") != "Workload":
                return super()._perform(action)
            name = action.body["metadata"]["name"]
            match action:
                case Apply():
                    assert name not in self.workloads
                    action.body["metadata"]["creationTimestamp"] = timestamp(self.now)
                    self.workloads[name] = action.body
                case Delete():
                    del self.workloads[name]
                case SetStatus():
                    self.workloads[name] = action.body | {"status": action.status}
                    kueue.check_update(action.body, self.workloads[name])

    world = Queued()
    world.work = world.add_group(replicas=2)
    return world


def limits(group):
    return group["template"]["spec"]["containers"][0]["resources"]["limits"]


def test_a_cluster_waits_whole_says_why_and_starts_where_its_flavor_is(world):
    world.quota, world.work["numOfHosts"] = 4, 2
    limits(world.work)["cpu"] = 0.5
    world.work["template"]["metadata"] = {"labels": {LABEL: "team"}}
    world.rest()
    [workload] = world.workloads.values()
    head, work = workload["spec"]["podSets"]
    assert (workload["spec"]["queueName"], head["count"], work["count"]) == ("team", 1, 4)
    assert work["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"] == "0.5"
    assert world.pods == {} and world.dependents == {}
    full = kueue.with_condition(workload, "QuotaReserved", False, "Pending", "cpu is short")
    world.workloads[world.gang] = full
    world.rest()
    for kind in ("Ready", "Admitted"):
        assert world.condition(kind).reason == "Queued"
        assert "cpu is short" in world.condition(kind).message
    assert world.condition("Degraded").status == "False"

    world.quota = 5
    world.rest()
    assert world.condition("Ready").status == world.condition("Admitted").status == "True"
    assert len(world.pods) == 5 and kueue.holds(world.workloads[world.gang], "PodsReady")
    for pod in world.pods.values():
        assert (pod["spec"]["nodeSelector"], pod["spec"]["tolerations"]) == (
            {"pool": "spot"},
            [SPOT],
        )
        assert LABEL not in pod["metadata"]["labels"]


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        (V1BETA1, {"priorityClassSource": "kueue.x-k8s.io/workloadpriorityclass"}),
        (
            V1BETA2,
            {
                "priorityClassRef": {
                    "group": "kueue.x-k8s.io",
                    "kind": "WorkloadPriorityClass",
                    "name": "high",
                }
            },
        ),
    ],
)
def test_every_workload_has_the_priority_and_the_time_limit(world, version, expected):
    world.kueue |= {
        "api_version": version,
        "priority": Priority(9, "WorkloadPriorityClass", "high"),
    }
    world.metadata["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] = "60"
    world.rest()
    world.work["replicas"], world.kueue["priority"] = 3, None
    world.rest()
    expected = expected | {"priority": 9, "maximumExecutionTimeSeconds": 60}
    assert [each["spec"].items() >= expected.items() for each in world.workloads.values()] == [
        True
    ] * 2


def test_admission_checks_and_a_topology_reach_the_pods(world):
    world.work["template"]["metadata"] = {
        "annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}
    }
    world.assignment = {"topologyAssignment": {"levels": ["rack"]}}
    world.step(), world.step()
    workload = world.workloads[world.gang]
    assert workload["spec"]["podSets"][1]["topologyRequest"] == {"required": "rack"}
    updates = [{"name": "work-workers", "annotations": {"consume": "request-1"}}]
    workload["status"]["admissionChecks"] = [{"state": "Ready", "podSetUpdates": updates}]
    world.rest()
    pod = world.pods[world.names()[0]]
    assert pod["spec"]["schedulingGates"] == [{"name": "kueue.x-k8s.io/topology"}]
    assert pod["metadata"]["labels"]["kueue.x-k8s.io/podset"] == "work-workers"
    wanted = {"consume": "request-1", "kueue.x-k8s.io/workload": world.gang}
    assert pod["metadata"]["annotations"].items() >= wanted.items()
    assert "consume" not in world.pods["demo-head"]["metadata"]["annotations"]


@pytest.mark.parametrize(("reason", "requeued"), [("Preempted", True), ("Deactivated", False)])
def test_an_eviction_drains_workers_then_the_head_and_only_then_frees_quota(
    world, reason, requeued
):
    world.rest()
    workers, created = world.names(), world.workloads[world.gang]["metadata"]["creationTimestamp"]
    world.quota = 0
    world.preempt(world.gang, reason)
    world.settle(kubelets=False)
    word = "Preempted" if requeued else "Evicted"
    assert world.removed == [(name, word) for name in workers]
    assert world.condition("Ready").reason == word
    world.end_drains()
    world.step()
    assert len(world.removed) == 2
    world.now += 6
    world.settle(kubelets=False)
    assert world.removed[2:] == [("demo-head", word)] and world.usage == 3
    world.rest()
    workload = world.workloads[world.gang]
    assert world.usage == 0 and "admission" not in workload["status"]
    assert kueue.holds(workload, "Requeued") == requeued and not kueue.holds(workload, "PodsReady")
    assert workload["status"]["accumulatedPastExecutionTimeSeconds"] > 0
    assert workload["metadata"]["creationTimestamp"] == created
    assert world.condition("Admitted").reason == "Queued"
    assert "PersistentVolumeClaim/demo-journal" in world.dependents
    world.quota = 3
    world.rest()
    assert len(world.pods) == 3


def test_a_cluster_whose_spec_cannot_be_read_still_gives_way(world):
    def step():
        pods = [read_pod(each) for each in world.pods.values()]
        workloads = [Workload.of(each) for each in world.workloads.values()]
        actions, status = surrender(cluster.id, cluster.status, pods, workloads, world.now)
        for action in actions:
            world._perform(action)
        world.end_drains()
        return len(world.pods), world.usage, find(status.conditions, "Admitted").reason

    world.rest()
    cluster = world.cluster()
    assert step() == (3, 3, "Admitted")
    world.preempt(world.gang)
    assert [step(), step(), step()[:2]] == [(1, 3, "Evicted"), (0, 3, "Evicted"), (0, 0)]


def test_a_pod_on_a_lost_node_keeps_no_quota_from_others(world):
    world.rest()
    stuck, world.quota = world.pods[world.names()[0]], 0
    world.preempt(world.gang)
    world.step()
    world.now += 200
    for _ in range(12):
        world.end_drains()
        world.pods[stuck["metadata"]["name"]] = stuck
        world.step()
    assert world.usage == 0


def test_a_new_image_and_a_deleted_pod_need_no_more_quota(world):
    world.quota = 3
    world.rest()
    world.set_image("shoal:2")
    world.rest()
    world.evict(world.names()[0])
    world.step()
    assert len(world.names()) == 2
    world.rest()
    assert world.images() == ["shoal:2"] * 3 and len(world.workloads) == 1 and world.usage == 3


def test_more_replicas_wait_together_and_fewer_free_quota_once_drained(world):
    world.quota = 4
    world.rest()
    world.work["replicas"] = 4
    world.rest()
    assert len(world.names()) == 2
    assert "Group work waits for quota for 2 more" in world.condition("Admitted").message
    world.quota = 5
    world.rest()
    assert len(world.names()) == 4
    world.work["replicas"] = 1
    world.settle(kubelets=False)
    assert world.usage == 5
    world.rest()
    assert world.usage == 2 and len(world.workloads) == 1


def test_the_autoscaler_gets_what_fits_and_a_preempted_extra_costs_only_its_pod(world):
    world.spec["enableInTreeAutoscaling"], world.quota = True, 4
    world.work |= {"replicas": 1, "minReplicas": 1, "maxReplicas": 6}
    world.rest()
    world.runtime = {"demand": [Demand(Shape({"CPU": 2.0}), 50)]}
    world.rest()
    assert len(world.names()) == 3 and len(world.workloads) == 6
    victim, world.quota = world.names()[-1], 3
    world.preempt(world.pods[victim]["metadata"]["annotations"]["shoal.dev/workload"])
    world.rest()
    assert world.removed == [(victim, "Preempted")] and world.usage == 3
    assert world.condition("Ready").status == "True"
    world.runtime = {}
    world.now += 100
    world.rest()
    assert len(world.names()) == 1 and world.usage == 2 and len(world.workloads) == 1


def test_no_entrypoint_waits_for_a_worker_that_has_long_had_no_quota(world):
    world.work["replicas"], world.quota = 0, 1
    world.rest()
    world.work["replicas"] = 1
    world.settle()
    assert len(world.plan().expected) == 1
    world.now += 31
    assert world.plan().expected == []


def test_larger_pods_get_new_quota_and_the_head_stays_until_it_has_it(world):
    world.quota = 3
    world.rest()
    limits(world.work)["cpu"] = limits(world.spec["headGroupSpec"])["cpu"] = "4"
    world.rest()
    assert len(world.removed) == 2 and "The head waits" in world.condition("Admitted").message
    world.quota = 4
    world.rest()
    assert world.condition("UpToDate").status == "True" and world.usage == 3
    assert kueue.pods_asked(world.workloads[world.gang]) == 0


def test_a_waiting_cluster_asks_again_when_edited_unless_it_is_deactivated(world):
    world.quota = 0
    world.rest()
    world.work["replicas"], world.metadata["labels"][LABEL] = 5, "other"
    world.rest()
    [workload] = world.workloads.values()
    assert (kueue.pods_asked(workload), workload["spec"]["queueName"]) == (6, "other")
    workload["spec"]["active"], world.work["replicas"] = False, 1
    world.rest()
    assert [*world.workloads.values()] == [workload]
    assert "deactivated" in world.condition("Admitted").message


def test_suspending_frees_the_quota_once_the_pods_are_gone(world):
    world.rest()
    world.spec["suspend"] = True
    world.settle(kubelets=False)
    assert world.usage == 3
    world.rest()
    assert world.workloads == {}


def test_a_running_cluster_that_gains_the_label_is_queued_only_after_a_suspension(world):
    labels, world.quota = world.metadata.pop("labels"), 0
    world.rest()
    assert world.condition("Admitted") is None
    world.metadata["labels"] = labels
    world.rest()
    world.pods = {}
    world.rest()
    assert world.removed == [] and len(world.pods) == 3 and world.workloads == {}
    assert world.condition("Admitted").reason == "OutsideQueue"
    for world.spec["suspend"] in (True, False):
        world.rest()
    assert world.pods == {} and world.condition("Admitted").reason == "Queued"


def test_removing_the_label_frees_a_waiting_cluster_but_not_one_that_has_quota(world):
    world.rest()
    world.metadata["labels"], world.quota = {}, 0
    world.rest()
    assert world.usage == 3 and world.removed == []
    world.preempt(world.gang)
    world.rest()
    assert len(world.removed) == 3 == len(world.pods) and world.workloads == {}
    assert world.condition("Admitted") is None


@pytest.mark.parametrize("running", [False, True])
def test_without_kueue_nothing_starts_and_nothing_is_stopped(world, running):
    if running:
        world.rest()
    world.workloads, world.kueue = {}, {"problem": Problem("KueueNotInstalled", "Install it.")}
    world.set_image("shoal:2")
    world.rest()
    assert world.images() == ["shoal:1"] * 3 * running and bool(world.dependents) == running
    assert world.condition("Degraded").reason == "KueueNotInstalled"


def test_a_refused_template_takes_no_place_in_the_queue(world):
    world.seen["refusals"] = {"work": Problem("InvalidSpec", "No such field.")}
    world.rest()
    assert world.workloads == {} and world.condition("Ready").reason == "InvalidSpec"


@pytest.mark.parametrize("seed", range(25))
def test_no_pod_lives_without_quota_and_no_quota_is_left_without_a_pod(world, seed):
    rng = random.Random(seed)
    world.spec["upgradeStrategy"] = {"type": rng.choice(["RollingUpdate", "Recreate"])}
    for _ in range(120):
        match rng.randrange(24):
            case 0:
                world.work["replicas"] = rng.randrange(4)
            case 1:
                limits(rng.choice([world.work, world.spec["headGroupSpec"]]))["cpu"] = rng.choice(
                    "12"
                )
            case 2:
                world.work["numOfHosts"] = rng.choice([1, 2])
            case 3:
                world.quota = rng.randrange(12)
            case 4 if admitted := [
                n for n, w in world.workloads.items() if kueue.holds(w, "Admitted")
            ]:
                world.preempt(rng.choice(admitted))
            case 5 if world.pods:
                world.evict(rng.choice(sorted(world.pods)))
            case 6:
                world.spec["suspend"] = rng.random() < 0.2
            case 7 | 8 | 9 | 10 | 11 | 12:
                world.end_drains()
                world.start_pods()
        world.step(crash_after=rng.choice([None, None, None, 1, 2]))
        seated = {}
        for pod in world.pods.values():
            seat = pod["metadata"]["annotations"]["shoal.dev/workload"]
            assert kueue.holds(world.workloads[seat], "QuotaReserved")
            seated[seat] = seated.get(seat, 0) + ("deletionTimestamp" not in pod["metadata"])
        assert all(n <= kueue.pods_asked(world.workloads[seat]) for seat, n in seated.items())
    world.spec["suspend"], world.quota = False, 100
    world.rest()
    size = 1 + world.work["replicas"] * world.work.get("numOfHosts", 1)
    assert world.usage == len(world.pods) == size and world.condition("UpToDate").status == "True"
