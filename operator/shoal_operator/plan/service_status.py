"""A ShoalService's status. At rest it stays put."""

from __future__ import annotations

from dataclasses import dataclass, field

from msgspec.structs import replace

from shoal_operator.plan.conditions import Conditions
from shoal_operator.plan.pods import Problem
from shoal_operator.plan.serving import Member, failure, unfinished
from shoal_operator.plan.status import INVALID_SPEC
from shoal_operator.render.service_clusters import PROXY_HOOK_VARIABLE
from shoal_operator.render.service_network import serve_service_name, service_endpoints
from shoal_operator.spec.queueing import ADMITTED, OUTSIDE
from shoal_operator.spec.service import CLUSTER_FIELD, Service, Wanted
from shoal_operator.spec.service_status import RetiringCluster, ServiceStatus, ServingStatus
from shoal_operator.spec.status import find

# A connection that is kept alive leaves a pod within 10 s, and its last request needs some time.
_SHORTEST_DRAIN_S = 15


@dataclass
class Roles:
    active: Member | None
    last_serial: int
    target: Member | None = None  # the one that follows the spec, which may be the active one
    is_creating: bool = False  # the target is yet to be made
    is_written: bool = False  # the target has the spec as it is now
    hindrance: Problem | None = None  # why the pending one does not get the traffic
    retiring: list[RetiringCluster] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @property
    def pending(self) -> Member | None:
        return None if self.target is self.active else self.target


def describe_service(service: Service, roles: Roles, now: float) -> ServiceStatus:
    before = service.status
    known = [before.active_service_status, before.pending_service_status]
    active = roles.active.serving_status(known) if roles.active else None
    pending = roles.pending.serving_status(known) if roles.pending else None
    tended = [(m, s) for m, s in ((roles.pending, pending), (roles.active, active)) if m and s]
    problem = next(filter(None, [*roles.problems, *(failure(*each) for each in tended)]), None)
    progress = _progress(service, roles, active)
    delay = problem or progress
    without_head = service.spec.exclude_head_pod_from_serve_svc
    endpoints = len(roles.active.endpoints(without_head)) if roles.active else 0

    make = Conditions(before.conditions, service.id.generation, now).make

    def unless(cause: Problem | None, otherwise: str) -> tuple[str, str]:
        return (cause.reason, cause.message) if cause else (otherwise, "")

    if endpoints:
        ready = make("Ready", True, "Serving")
    elif service.spec.ray_cluster_config.suspend:
        ready = make("Ready", False, "Suspended")
    else:
        ready = make("Ready", False, *unless(delay, "NoEndpoints"))
    upgrading = active is not None and (pending is not None or roles.is_creating)
    behind = delay if progress else None
    conditions = [
        ready,
        make("UpToDate", not behind, *unless(behind, "UpToDate")),
        make("UpgradeInProgress", upgrading, *unless(delay if upgrading else None, "NoUpgrade")),
        make("Degraded", problem is not None, *unless(problem, "NoProblem")),
    ]
    status = replace(
        before,
        observed_generation=service.id.generation,
        conditions=conditions,
        service_status="Running" if endpoints else "",
        num_serve_endpoints=endpoints,
        active_service_status=active,
        pending_service_status=pending,
        retiring_clusters=roles.retiring,
        last_serial=roles.last_serial,
    )
    if not isinstance(wanted := service.wanted, Wanted):
        return status
    config = (roles.active and roles.active.config) or wanted.config
    of_clusters = [f"Cluster {m.name}: {each}" for m, _ in tended for each in _warnings_of(m)]
    return replace(
        status,
        serve_service_name=serve_service_name(service),
        endpoints=service_endpoints(service, wanted, config),
        warnings=_spec_warnings(service, wanted) + _replicas_on_head(wanted, active) + of_clusters,
    )


def unreadable_service_status(
    before: ServiceStatus, generation: int, message: str, now: float
) -> ServiceStatus:
    """For a spec that does not even have the CRD's shape."""
    never = {} if find(before.conditions, "Ready") else {"Ready": False}
    changes = never | {"UpToDate": False, "Degraded": True}
    conditions = Conditions(before.conditions, generation, now).amend(
        changes, INVALID_SPEC, message
    )
    return replace(before, observed_generation=generation, conditions=conditions)


def _progress(service: Service, roles: Roles, active: ServingStatus | None) -> Problem | None:
    """Why the spec is not yet what serves."""
    if roles.is_creating:
        return Problem("WaitingForCluster", "A cluster is being created.")
    if roles.pending:
        return roles.hindrance or Problem("Switching", f"{roles.pending.name} gets the traffic.")
    if not (roles.is_written and roles.active and active and isinstance(service.wanted, Wanted)):
        return Problem("Updating", "The cluster is being given the spec.")
    cluster = roles.active
    if cluster.status.observed_generation != cluster.id.generation:
        return Problem("Updating", "The cluster is being given the spec.")
    rollout = find(cluster.status.conditions, "UpToDate")
    if rollout and rollout.status == "False" and not service.replaces_clusters:
        return Problem(rollout.reason, f"Cluster {cluster.name}: {rollout.message}")
    if service.spec.ray_cluster_config.suspend:
        return None
    return unfinished(cluster, active, service.wanted.config)


def _spec_warnings(service: Service, wanted: Wanted) -> list[str]:
    warnings = [
        f"spec.serveService.spec.{key} has no effect: the operator chooses the pods."
        for key in ("selector", "publishNotReadyAddresses")
        if service.spec.serve_service.spec.get(key)
    ]
    if service.replaces_clusters and "type" in wanted.cluster_spec.get("upgradeStrategy", {}):
        warnings.append(
            f"{CLUSTER_FIELD}.upgradeStrategy.type has no effect unless spec.upgradeStrategy.type "
            "is None."
        )
    if not service.spec.ray_cluster_config.journal.enabled:
        warnings.append("There is no journal, so serving stops when the head pod is replaced.")
    for group in [wanted.head, *wanted.workers]:
        container = group.spec.template["spec"]["containers"][0]
        if (drain_s := float(group.node.options["drain-timeout"])) < _SHORTEST_DRAIN_S:
            warnings.append(
                f"{group.title} drains for only {drain_s:g} s, so requests can fail when a pod is "
                "deleted. Give it a terminationGracePeriodSeconds of 30 or more."
            )
        if container.get("readinessProbe"):
            warnings.append(f"{group.title} has a readinessProbe. One of its proxy replaces it.")
        if any(each.get("name") == PROXY_HOOK_VARIABLE for each in container.get("env") or []):
            warnings.append(
                f"{group.title} sets {PROXY_HOOK_VARIABLE}. Unless that function also returns "
                "Shoal's middlewares, a connection that is kept alive breaks when its pod ends."
            )
    return warnings


def _warnings_of(member: Member) -> list[str]:
    admitted = find(member.status.conditions, ADMITTED)
    outside = [admitted.message] if admitted and admitted.reason == OUTSIDE else []
    return member.status.warnings + outside


def _replicas_on_head(wanted: Wanted, active: ServingStatus | None) -> list[str]:
    applications = active.application_statuses.values() if active and wanted.workers else []
    deployments = [d for each in applications for d in each.serve_deployment_statuses.values()]
    if not any(each.replicas_on_head for each in deployments):
        return []
    return [
        "Replicas run in the head pod, and their requests can fail when it is replaced. Give the "
        "head `resources: {CPU: 0}`, and each replica some `num_cpus`."
    ]
