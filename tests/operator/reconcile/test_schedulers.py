import asyncio

import pytest

import kueue
from shoal_operator.reconcile.kube import ApiError
from shoal_operator.reconcile.schedulers import SchedulerView
from shoal_operator.render.workloads import V1BETA1, V1BETA2, Priority, render_workload, terms

QUEUE, PRIORITY = "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class"


def named(name, **fields):
    return {"metadata": {"name": name}, **fields}


CLASSES = [named("usual", value=1, globalDefault=True), named("high", value=9)]


class Api:
    """Takes what each kind lists, or the code that it fails with. Other kinds are not installed."""

    def __init__(self, kinds):
        self.kinds, self.calls, self.view = kinds, 0, SchedulerView()

    async def select(self, kind, *_):
        self.calls += 1
        if isinstance(found := self.kinds.get(kind, 404), int):
            raise ApiError(found, "no")
        return found

    async def get(self, kind, _, name):
        return next((e for e in self.kinds.get(kind, []) if e["metadata"]["name"] == name), None)

    def follow(self, *_):
        pass

    def read(self, world, stale=True):
        asyncio.run(self.view.refresh(self, self, world.cluster(), [], stale, world.now))
        return self.view.kueue


def test_a_cluster_costs_no_call_without_a_queue_nor_at_rest_in_one(world):
    api = Api({f"Workload.{V1BETA2}": [], "PriorityClass": []})
    api.read(world)
    assert api.calls == 0
    world.metadata["labels"] = {QUEUE: "team"}
    assert api.read(world, stale=False).priority == Priority()
    api.read(world, stale=False)
    assert api.calls == 2


@pytest.mark.parametrize(
    ("label", "template", "expected"),
    [
        ("high", "usual", Priority(9, "WorkloadPriorityClass", "high")),
        ("", "high", Priority(9, "PriorityClass", "high")),
        ("", "", Priority(1, "PriorityClass", "usual")),
        ("absent", "", None),
    ],
)
def test_the_priority_is_the_label_s_the_pods_or_the_default(world, label, template, expected):
    world.metadata["labels"] = {QUEUE: "team", PRIORITY: label}
    world.add_group()["template"]["spec"]["priorityClassName"] = template
    kinds = {f"WorkloadPriorityClass.{V1BETA1}": CLASSES, "PriorityClass": CLASSES}
    seen = Api({f"Workload.{V1BETA1}": [], **kinds}).read(world)
    assert (seen.api_version, seen.priority) == (V1BETA1, expected)
    assert (seen.problem and seen.problem.reason) == (None if expected else "PriorityMissing")


@pytest.mark.parametrize(("code", "reason"), [(404, "NotInstalled"), (403, "Unreadable")])
def test_what_cannot_be_read_is_named_and_tried_again_unprompted(world, code, reason):
    world.metadata["labels"] = {QUEUE: "team"}
    world.spec["gangScheduling"] = {"scheduler": "Volcano"}
    kinds = [f"Workload.{V1BETA2}", "PodGroup.scheduling.volcano.sh/v1beta1", "PriorityClass"]
    api = Api(dict.fromkeys(kinds, code))
    assert api.read(world).problem.reason == f"Kueue{reason}"
    assert api.view.gang_problem.reason == f"Volcano{reason}"
    api.kinds = {kind: [] for kind in kinds}
    assert api.read(world, stale=False).problem is None and api.view.gang_problem is None


def test_a_flavor_that_is_gone_is_named(world):
    world.metadata["labels"] = {QUEUE: "team"}
    cluster = world.cluster()
    spec = terms(cluster, Priority(), V1BETA2)
    body = kueue.admitted(render_workload(cluster.id, "w", V1BETA2, spec, [(cluster.head, 1)]))
    seen = Api({f"Workload.{V1BETA2}": [body]}).read(world)
    assert seen.problem.message == "There is no ResourceFlavor plain."
