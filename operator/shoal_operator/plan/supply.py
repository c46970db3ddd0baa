"""Which worker pods a job's entrypoint should wait for. The head knows only those that it has."""

from __future__ import annotations

from shoal_operator.plan.groups import GroupPlan
from shoal_operator.plan.packing import Bin
from shoal_operator.plan.pods import SLOW_START_S
from shoal_operator.plan.runtime import WorkerKind
from shoal_operator.spec.objects import WorkerGroup


def expected_workers(plans: list[GroupPlan], autoscaling: bool, now: float) -> list[WorkerKind]:
    kinds = []
    for plan in plans:
        assert isinstance(plan.group, WorkerGroup)
        node, spec = plan.group.node, plan.group.spec
        resources = {"CPU": 1.0} | node.resources
        # No accelerator, and no set of hosts, is started only to hold an entrypoint.
        is_cheap = plan.hosts == 1 and not Bin.empty(resources, node.labels).accelerated
        can_grow = autoscaling and is_cheap and spec.clamp(plan.size + 1) > plan.size
        if (plan.size or can_grow) and not _is_stuck(plan, now):
            kinds.append(WorkerKind(resources, node.labels, can_grow or plan.ready < plan.size))
    return kinds


def _is_stuck(plan: GroupPlan, now: float) -> bool:
    pods = [pod for replica in plan.kept for pod in replica.pods]
    late = any(pod.trouble and now > pod.created + SLOW_START_S for pod in pods)
    return bool(plan.refusal or plan.setback or late)
