"""What is deleted once a ShoalJob has ended. Every way to say it becomes a list of delays."""

from __future__ import annotations

from shoal_operator.spec.deletion import POLICIES, Policy
from shoal_operator.spec.fields import Json, epoch_seconds
from shoal_operator.spec.job import JobSpec
from shoal_operator.spec.status import JobStatus


def due_deletion(spec: JobSpec, status: JobStatus, now: float) -> tuple[Policy, float | None]:
    """The most that is due, and the seconds until more is."""
    age_s, delays = now - epoch_seconds(status.end_time), _delays(spec, status)
    due = max((p for p, s in delays if s <= age_s), key=POLICIES.index, default=POLICIES[0])
    later = [s - age_s for p, s in delays if POLICIES.index(p) > POLICIES.index(due)]
    return due, min(later, default=None)


def without_workers(cluster_spec: Json) -> Json:
    """A suspended group stays empty, whatever its minimum and the autoscaler say."""
    groups = cluster_spec.get("workerGroupSpecs", [])
    return cluster_spec | {"workerGroupSpecs": [group | {"suspend": True} for group in groups]}


def _delays(spec: JobSpec, status: JobStatus) -> list[tuple[Policy, int]]:
    strategy, phase = spec.deletion_strategy, status.job_deployment_status
    if strategy is None:
        shuts_down = spec.shutdown_after_job_finishes
        return [("DeleteCluster", spec.ttl_seconds_after_finished)] if shuts_down else []
    if chosen := strategy.on_success if phase == "Complete" else strategy.on_failure:
        return [(chosen.policy, spec.ttl_seconds_after_finished)]
    return [
        (rule.policy, rule.condition.ttl_seconds)
        for rule in strategy.deletion_rules
        if rule.condition.job_status == status.job_status
        or rule.condition.job_deployment_status == phase
    ]
