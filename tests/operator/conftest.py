import copy
import itertools

import pytest

from shoal_operator.plan.actions import Apply, CreateReplica, Delete, RemoveReplica
from shoal_operator.plan.cluster import Observation, plan_cluster
from shoal_operator.plan.dependents import key_of
from shoal_operator.plan.pods import read_pod
from shoal_operator.plan.runtime import Node, Runtime
from shoal_operator.render.pods import render_pod
from shoal_operator.render.site import Site
from shoal_operator.spec.fields import timestamp, to_json
from shoal_operator.spec.objects import read_cluster
from shoal_operator.spec.status import find


def template(limits=None, image="shoal:1"):
    limits = {"cpu": "2", "memory": "1Gi"} if limits is None else limits
    container = {"name": "node", "image": image, "resources": {"limits": limits}}
    return {"spec": {"containers": [container]}}


class World:
    """An API server, kubelets and a runtime, just enough for plans to act on."""

    def __init__(self):
        head = {"template": template(), "resources": {"CPU": 0}}
        self.spec = {"headGroupSpec": head, "workerGroupSpecs": []}
        self.metadata = {"name": "demo", "namespace": "ns", "uid": "uid-1", "generation": 1}
        self.status, self.pods, self.dependents = {}, {}, {}
        self.now = 1_800_000_000
        self.nodes = {}  # by pod name: fields that differ from those of an idle node
        self.runtime = {}  # fields of Runtime, or None for a gateway that does not answer
        self.seen = {}  # other fields of Observation
        self.removed = []
        self._uids = itertools.count()

    def add_group(self, name="work", limits=None, **fields):
        group = {"groupName": name, "template": template(limits), **fields}
        self.spec["workerGroupSpecs"].append(group)
        return group

    def set_image(self, image):
        for group in [self.spec["headGroupSpec"], *self.spec["workerGroupSpecs"]]:
            group["template"]["spec"]["containers"][0]["image"] = image

    def cluster(self):
        body = {"kind": "ShoalCluster", "metadata": self.metadata, "status": self.status}
        return read_cluster(copy.deepcopy(body | {"spec": self.spec}))

    def render(self, index=-1, site=None):
        cluster = self.cluster()
        return render_pod(cluster, cluster.groups[index], site or Site())

    def plan(self):
        cluster, pods = self.cluster(), [read_pod(body) for body in self.pods.values()]
        groups, nodes = {group.name: group for group in cluster.groups}, {}
        for pod in pods:
            given = self.nodes.get(pod.name, {})
            if given is not None and (pod.ready or given.get("draining")) and pod.group in groups:
                node = groups[pod.group].node
                gpus = (1.0,) * int(node.resources["GPU"])
                idle = {"free": node.resources, "gpu_free": gpus, "labels": node.labels}
                idle["idle_s"] = self.now - pod.created + 0.1
                fields = {"id": f"id-{pod.name}"} | idle | given
                nodes[pod.name] = Node(name=pod.name, total=node.resources, **fields)
        answers = self.runtime is not None and "demo-head" in nodes
        runtime = Runtime(nodes, **self.runtime) if answers else None
        seen = Observation(pods, list(self.dependents.values()), runtime, **self.seen)
        return plan_cluster(cluster, seen, Site(), self.now)

    def step(self, crash_after=None):
        plan = self.plan()
        for action in plan.actions[:crash_after]:
            self._perform(action)
        if crash_after is None:
            self.status = to_json(plan.status)
        return plan.actions

    def _perform(self, action):
        match action:
            case Apply():
                self.dependents[key_of(action.body)] = action.body
            case Delete():
                del self.dependents[key_of(action.body)]
            case RemoveReplica():
                for name in action.replica.names:
                    self.evict(name)
                    self.removed.append((name, action.reason))
            case CreateReplica():
                for pod in copy.deepcopy(action.pods):
                    assert pod["metadata"]["name"] not in self.pods
                    pod["metadata"]["uid"] = f"pod-{next(self._uids)}"
                    pod["metadata"]["creationTimestamp"] = timestamp(self.now)
                    self.pods[pod["metadata"]["name"]] = pod

    def evict(self, name):
        self.pods[name]["metadata"].setdefault("deletionTimestamp", timestamp(self.now + 120))

    def start_pods(self):
        for pod in self.pods.values():
            if pod["spec"]["containers"][0]["image"] != "broken":
                pod.setdefault("status", {"conditions": [{"type": "Ready", "status": "True"}]})

    def end_drains(self):
        pods = self.pods.items()
        self.pods = {name: pod for name, pod in pods if "deletionTimestamp" not in pod["metadata"]}

    def settle(self, kubelets=True):
        for _ in range(200):
            before = copy.deepcopy((self.pods, self.status))
            actions = self.step()
            if kubelets:
                self.start_pods()
                self.end_drains()
            if not actions and before == (self.pods, self.status):
                return
        raise AssertionError("the plan never comes to rest")

    def names(self, group="work"):
        """Oldest first, without those that are being deleted."""
        return [
            name
            for name, pod in self.pods.items()
            if pod["metadata"]["labels"].get("shoal.dev/group") == group
            and "deletionTimestamp" not in pod["metadata"]
        ]

    def images(self):
        return sorted(pod["spec"]["containers"][0]["image"] for pod in self.pods.values())

    def condition(self, kind):
        return find(self.cluster().status.conditions, kind)

    def budget(self, group):
        [budget] = [
            body["spec"]["minAvailable"]
            for body in self.dependents.values()
            if body["kind"] == "PodDisruptionBudget"
            and body["spec"]["selector"]["matchLabels"].get("shoal.dev/group") == group
        ]
        return budget


@pytest.fixture
def world():
    return World()


@pytest.fixture(scope="session")
def new_world():
    return World
