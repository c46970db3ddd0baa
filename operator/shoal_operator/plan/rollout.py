"""Replaces the pods of an old template: the workers a few at a time, then the head."""

from __future__ import annotations

from shoal_operator.plan.entrypoints import JOB_IS_RUNNING
from shoal_operator.plan.groups import GroupPlan
from shoal_operator.plan.pods import Replica
from shoal_operator.plan.runtime import Runtime
from shoal_operator.plan.scaling import cheapest_first


def next_to_replace(
    replicas: list[Replica],
    revision: str,
    size: int,
    allowance: int,
    draining: int,
    runtime: Runtime | None,
) -> list[Replica]:
    """A template whose pods never get ready costs `allowance` replicas, and then all stops."""
    outdated = [
        replica
        for replica in cheapest_first(replicas, runtime)
        if replica.revision != revision and not replica.runs_job
    ]
    useless = [replica for replica in outdated if not replica.ready]
    if runtime is None:  # without its head, a node cannot hand anything over
        return useless
    # A ready replacement does not end a drain, and two at once may hand objects to each other.
    unavailable = max(size - sum(replica.ready for replica in replicas), draining)
    working = [replica for replica in outdated if replica.ready]
    return useless + working[: max(0, allowance - unavailable)]


def workers_are_done(plans: list[GroupPlan], autoscaling: bool, now: float) -> bool:
    """Apart from those that run an entrypoint, once another has shown that the update works."""
    waiting = [replica for plan in plans for replica in plan.outdated]
    proven = any(r.ready and plan.is_current(r) for plan in plans for r in plan.kept)
    return all(replica.runs_job and proven for replica in waiting) and all(
        plan.has_enough(autoscaling) and plan.ready >= min(plan.size, 1) and not plan.draining(now)
        for plan in plans
    )


def head_use(runtime: Runtime, head_pod: str, has_journal: bool, spares_jobs: bool) -> str | None:
    """What would be lost with the head pod, if anything."""
    head = runtime.nodes.get(head_pod)
    elsewhere = {node.id for node in runtime.nodes.values() if node is not head and spares_jobs}
    if any(job.node_id not in elsewhere for job in runtime.active_jobs):
        return JOB_IS_RUNNING
    if runtime.active_jobs and head is not None and head.idle_s == 0:
        return "A job is running, and tasks or actors in the head pod may be its own."
    if head is not None and head.owns_references:
        return "A client is connected, or a driver runs in the head pod."
    if any(node.has_clients for node in runtime.nodes.values()):
        if not spares_jobs:
            return "A client is connected, and could not go on with the next head."
        if head is not None and head.idle_s == 0:
            return "A client is connected, and tasks or actors in the head pod may be its own."
    if not has_journal and any(node.idle_s == 0 for node in runtime.nodes.values()):
        return "Work is running, and there is no journal."
    return None
