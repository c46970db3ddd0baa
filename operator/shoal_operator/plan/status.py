"""A ShoalCluster's status. Its only times are those of transitions, so at rest it stays put."""

from __future__ import annotations

from dataclasses import dataclass, field

from msgspec.structs import replace

from shoal_operator.plan.conditions import Conditions
from shoal_operator.plan.entrypoints import Entrypoints
from shoal_operator.plan.groups import GroupPlan
from shoal_operator.plan.journal import journal_place
from shoal_operator.plan.pods import IMAGE_REASONS, Problem
from shoal_operator.render import names
from shoal_operator.render.command import START_COMMAND
from shoal_operator.render.credentials import ENCRYPTION_VARIABLE
from shoal_operator.render.network import endpoints
from shoal_operator.spec.node import HAND_OVER_S, plain_number
from shoal_operator.spec.objects import Cluster, WorkerGroup, ignored_fields
from shoal_operator.spec.queueing import ADMITTED, OUTSIDE
from shoal_operator.spec.status import ClusterStatus, GroupStatus, find

INVALID_SPEC = "InvalidSpec"
IN_USE = "InUse"  # as the reason of that condition: the head pod is held
CLAIM_GRACE_S = 30  # the scheduler complains of every claim until it is bound


@dataclass
class Findings:
    head: GroupPlan
    workers: list[GroupPlan]
    head_use: str | None
    entrypoints: Entrypoints
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    pods_left: int = 0
    token_rotation: str | None = None
    draining_nodes: dict[str, str] = field(default_factory=dict)
    admitted: tuple[bool, str, str] | None = None  # that condition, if it is in a queue
    workers_left_at: str = ""

    @property
    def plans(self) -> list[GroupPlan]:
        return [self.head, *self.workers]


def cluster_status(cluster: Cluster, findings: Findings, now: float) -> ClusterStatus:
    make = Conditions(cluster.status.conditions, cluster.id.generation, now).make
    problem, head_ready = _first_problem(cluster, findings, now), findings.head.ready > 0
    if not cluster.spec.suspend:
        suspended = make("Suspended", False, "NotRequested")
    else:
        gone = findings.pods_left == 0
        suspended = make("Suspended", gone, "Suspended" if gone else "Suspending")
    rotation = findings.token_rotation
    conditions = [
        make("Ready", *_readiness(cluster, findings, problem)),
        make("HeadReady", head_ready, "Ready" if head_ready else "NotReady"),
        make("UpToDate", *_progress(cluster, findings, now)),
        make("Degraded", True, problem.reason, problem.message)
        if problem
        else make("Degraded", False, "NoProblem"),
        make("InUse", *_use(findings)),
        suspended,
        *([make(ADMITTED, *findings.admitted)] if findings.admitted else []),
    ]
    groups = [_group_status(cluster, plan) for plan in findings.workers]
    ignored = [f"spec.{path} has no effect in Shoal." for path in ignored_fields(cluster.spec)]
    return ClusterStatus(
        observed_generation=cluster.id.generation,
        conditions=conditions,
        desired_worker_replicas=sum(group.desired_replicas for group in groups),
        ready_worker_replicas=sum(group.ready_replicas for group in groups),
        worker_groups=groups,
        resources=_resources(findings.plans),
        endpoints=endpoints(cluster),
        head_pod_name=names.head_pod(cluster.id),
        service_name=names.service(cluster.id),
        token_secret_name=names.token_secret(cluster),
        token_rotation=cluster.status.token_rotation if rotation is None else rotation,
        encryption=cluster.encryption,
        inherited_image=cluster.status.inherited_image,
        journal=journal_place(cluster),
        entrypoint_pods=findings.entrypoints.pods,
        serving_pods=sorted(pod.name for p in findings.plans for pod in p.pods if pod.has_proxy),
        unplaced_jobs=findings.entrypoints.unplaced,
        draining_nodes=findings.draining_nodes,
        workers_left_at=findings.workers_left_at,
        last_event=cluster.status.last_event,
        warnings=ignored
        + _shortened_drains(cluster)
        + _ray_commands(cluster)
        + _encryption_warnings(cluster)
        + findings.warnings,
    )


def unreadable_status(
    before: ClusterStatus, generation: int, message: str, now: float
) -> ClusterStatus:
    """For a spec that cannot be read at all. What the last good one left is kept."""
    changes = {"Ready": False, "UpToDate": False, "Degraded": True}
    conditions = Conditions(before.conditions, generation, now).amend(
        changes, INVALID_SPEC, message
    )
    return replace(before, observed_generation=generation, conditions=conditions)


def _use(findings: Findings) -> tuple[bool, str, str]:
    if findings.head_use:
        return True, IN_USE, findings.head_use
    if findings.entrypoints.pods:
        return True, "OnWorkers", "A job is running in a worker pod."
    return False, "NotInUse", ""


def _ray_commands(cluster: Cluster) -> list[str]:
    """Common in KubeRay's manifests. The image's `ray` is Shoal, so they run, and do harm."""
    warnings = []
    for group in cluster.groups:
        container = group.spec.template["spec"]["containers"][0]
        if "ray stop" in str(container.get("lifecycle")):
            warnings.append(f"{group.title} runs `ray stop` in a hook, so its pods cannot drain.")
        if "ray start" in " ".join(container.get("command", []) + container.get("args", [])):
            warnings.append(f"{group.title} runs `ray start`. Use `exec ${START_COMMAND}`.")
    return warnings


def _shortened_drains(cluster: Cluster) -> list[str]:
    return [
        f"{group.title} has a drain-timeout of {asked} s, which is cut to {given} s: a drain needs "
        f"{HAND_OVER_S} s after its deadline. Raise terminationGracePeriodSeconds."
        for group in cluster.groups
        if (asked := group.spec.ray_start_params.get("drain-timeout")) is not None
        and float(asked) > float(given := group.node.options["drain-timeout"])
    ]


def _encryption_warnings(cluster: Cluster) -> list[str]:
    warnings = [
        f"{group.title} sets {ENCRYPTION_VARIABLE}, which has no effect. Use spec.encryption."
        for group in cluster.groups
        for variable in group.spec.template["spec"]["containers"][0].get("env", [])
        if variable.get("name") == ENCRYPTION_VARIABLE
    ]
    if cluster.encryption == "Inherited":
        warnings.append(
            "This cluster is from before encryption was the default, and has no certificates. It "
            "gets them when its image changes."
        )
    return warnings


def _first_problem(cluster: Cluster, findings: Findings, now: float) -> Problem | None:
    problems = [plan.refusal for plan in findings.plans if plan.refusal] + findings.problems
    for plan in findings.plans:
        for replica in plan.observed:
            for pod in replica.pods:
                problem = pod.problem(now)
                if problem and "PersistentVolumeClaim" in problem.message:
                    if now < pod.created + CLAIM_GRACE_S:
                        continue
                    if plan is findings.head and cluster.spec.journal.enabled:
                        hint = "Without a default StorageClass, see spec.journal."
                        problem = Problem(problem.reason, f"{problem.message} {hint}")
                problems += [problem] if problem else []
        if plan.setback and plan.ready < plan.size:
            problems.append(plan.setback)
    if not problems:
        return None
    # A kubelet swaps these two back and forth, with each pull, for one and the same problem.
    last, first = find(cluster.status.conditions, "Degraded"), problems[0]
    if last and {last.reason, first.reason} <= IMAGE_REASONS:
        if last.message.partition(":")[0] == first.message.partition(":")[0]:
            return Problem(last.reason, last.message)
    return first


def _readiness(
    cluster: Cluster, findings: Findings, problem: Problem | None
) -> tuple[bool, str, str]:
    if cluster.spec.suspend:
        return False, "Suspended", ""
    if findings.admitted and not findings.admitted[0] and findings.admitted[1] != OUTSIDE:
        return findings.admitted
    autoscaling = cluster.spec.enable_in_tree_autoscaling
    short = [plan for plan in findings.plans if not plan.has_enough(autoscaling)]
    if not short and not any(plan.refusal for plan in findings.plans):
        return True, "Ready", ""
    if problem:
        return False, problem.reason, problem.message
    plan = short[0]
    if plan is findings.head:
        return False, "WaitingForHead", "The head pod is not ready."
    return False, "WaitingForWorkers", f"{plan.group.title} has {plan.ready} of {plan.size} ready."


def _progress(cluster: Cluster, findings: Findings, now: float) -> tuple[bool, str, str]:
    if refusal := next((plan.refusal for plan in findings.plans if plan.refusal), None):
        return False, refusal.reason, refusal.message
    order = findings.plans if findings.head.estranged else [*findings.workers, findings.head]
    for plan in order:
        leaving = [r for r in plan.draining(now) if not plan.is_current(r)]
        if plan.outdated and cluster.spec.upgrade_strategy.type == "None":
            return False, "NotReplaced", f"{plan.group.title} has pods of an older template."
        if plan is findings.head and plan.outdated and findings.head_use:
            held = " No worker can be added meanwhile." if plan.estranged else ""
            advice = "Delete the head pod to go on anyway."
            return False, "HeadInUse", f"{findings.head_use}{held} {advice}"
        if plan.outdated and not leaving and all(r.runs_job for r in plan.outdated):
            waits = f"{plan.group.title} waits for the job in pod {plan.outdated[0].names[0]}."
            return False, "Updating", waits
        if plan.outdated or leaving:
            return False, "Updating", f"{plan.group.title} has pods of an older template."
    # An update is over when the last replacement is ready, not when the last old pod is gone.
    last = find(cluster.status.conditions, "UpToDate")
    autoscaling = cluster.spec.enable_in_tree_autoscaling
    if (
        last
        and last.status == "False"
        and not all(p.has_enough(autoscaling) for p in findings.plans)
    ):
        return False, "Updating", "The new pods are not ready."
    return True, "UpToDate", ""


def _group_status(cluster: Cluster, plan: GroupPlan) -> GroupStatus:
    assert isinstance(plan.group, WorkerGroup)
    suspended = cluster.spec.suspend or plan.group.spec.suspend
    return GroupStatus(
        group_name=plan.group.name,
        desired_replicas=plan.size,
        ready_replicas=plan.ready,
        updated_replicas=len(plan.kept) - len(plan.outdated),
        observed_replicas=None if suspended else plan.group.spec.replicas,
        last_serial=plan.last_serial,
    )


def _resources(plans: list[GroupPlan]) -> dict[str, str]:
    total: dict[str, float] = {}
    for plan in plans:
        for name, amount in plan.group.node.resources.items():
            total[name] = total.get(name, 0) + amount * plan.ready * plan.hosts
    return {name: plain_number(amount) for name, amount in total.items()}
