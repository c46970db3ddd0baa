"""The plan for one ShoalCluster.

It is level-triggered: every pass starts from what exists, and a pass may be cut short anywhere.
Three rules keep that safe. Names are derived and never random, so a repeated create fails. All that
must be remembered is in the status. A pod is removed only by deleting it, so it always drains.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from shoal_operator.plan.actions import Apply, ClusterAction, CreateReplica, Delete, RemoveReplica
from shoal_operator.plan.admission import Admission, Kueue
from shoal_operator.plan.autoscaling import Pool, autoscale
from shoal_operator.plan.backoff import Backoff
from shoal_operator.plan.dependents import converge, key_of
from shoal_operator.plan.drains import set_aside_draining
from shoal_operator.plan.entrypoints import locate_entrypoints
from shoal_operator.plan.gangs import enlist, gang_warnings, pod_group_changes
from shoal_operator.plan.groups import GroupPlan
from shoal_operator.plan.journal import CLAIM, journal_warnings, wanted_claims
from shoal_operator.plan.pods import Pod, Problem, Replica, replicas_by_group
from shoal_operator.plan.rollout import head_use, next_to_replace, workers_are_done
from shoal_operator.plan.runtime import Runtime, WorkerKind
from shoal_operator.plan.scaling import cheapest_first, starting_size
from shoal_operator.plan.status import IN_USE, Findings, cluster_status
from shoal_operator.plan.supply import expected_workers
from shoal_operator.plan.takeover import mark_bygone, take_over
from shoal_operator.render import names
from shoal_operator.render.budgets import render_budget
from shoal_operator.render.network import render_network_policy, render_services
from shoal_operator.render.pods import render_pod
from shoal_operator.render.site import Site
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import Cluster, Group, WorkerGroup
from shoal_operator.spec.status import ClusterStatus, find

CREATES_PER_PASS = 50  # replicas of one group, so that a large cluster holds up no other


@dataclass(frozen=True)
class Observation:
    pods: list[Pod] = field(default_factory=list)
    dependents: list[Json] = field(default_factory=list)
    runtime: Runtime | None = None  # None unless the head is ready and has answered
    gateway_problem: Problem | None = None
    secret_problem: Problem | None = None
    secret_warnings: list[str] = field(default_factory=list)
    token_rotation: str | None = None  # the last that is over, if that is known
    refusals: dict[str, Problem] = field(default_factory=dict)  # of templates, by group
    backoff: Backoff = field(default_factory=Backoff)  # by group, or by KIND/NAME
    kueue: Kueue = field(default_factory=Kueue)
    pod_groups: list[Json] = field(default_factory=list)
    gang_problem: Problem | None = None


@dataclass(frozen=True)
class Plan:
    actions: list[ClusterAction]
    status: ClusterStatus
    recovered: list[str]  # groups whose setbacks are over
    expected: list[WorkerKind]  # for the head to know


def plan_cluster(cluster: Cluster, seen: Observation, site: Site, now: float) -> Plan:
    cluster = take_over(cluster, seen.pods)
    spec = cluster.spec
    entrypoints = locate_entrypoints(seen.pods, seen.runtime, cluster.status)
    replicas = replicas_by_group(
        replace(pod, runs_job=True) if pod.name in entrypoints.pods else pod
        for pod in mark_bygone(cluster, seen.pods, seen.runtime)
    )
    plans = [
        _survey(cluster, group, replicas.pop(group.name, []), seen) for group in cluster.groups
    ]
    head, *workers = plans
    findings = Findings(head, workers, _head_use(cluster, head, seen), entrypoints)
    admission = Admission(cluster, seen.kueue, seen.pods, now)
    lacking = [p for p in (seen.secret_problem, admission.problem, seen.gang_problem) if p]
    # While a part of the spec cannot be carried out, no pod that works is given up for it.
    frozen = bool(seen.refusals or lacking or admission.blind)
    admission.evict(plans)
    idle = spec.suspend or admission.stopped

    strays = [replica for group in replicas.values() for replica in group if not replica.leaving]
    actions: list[ClusterAction] = [
        RemoveReplica(replica, "GroupRemoved") for replica in strays if idle or not frozen
    ]
    restarting = False
    if spec.suspend:
        _remove_all(plans, "Suspended")
    elif not (idle or frozen):
        findings.draining_nodes = set_aside_draining(
            workers, cluster.status.draining_nodes, seen.runtime
        )
        if spec.enable_in_tree_autoscaling and seen.runtime is not None:
            findings.warnings += _autoscale(
                cluster, workers, admission.over_quota(), seen.runtime, now
            )
        for plan in workers:
            _scale_down(plan, head, seen.runtime)
        if spec.upgrade_strategy.type == "RollingUpdate":
            if any(plan.estranged for plan in plans):
                _change_cohort(findings, seen.runtime)
            else:
                _roll(cluster, findings, seen.runtime, now)
            admission.spare_head(head)
        elif spec.upgrade_strategy.type == "Recreate":
            restarting = _recreate(plans, now)
    actions += [removal for plan in [*workers, head] for removal in plan.removals]

    changes = [
        each
        for each in converge(_dependents(cluster, findings, seen, site), seen.dependents)
        if _is_due(each, frozen, admission.stopped)
    ]
    if not seen.gang_problem:
        changes += pod_group_changes(cluster, plans, seen.pods, seen.pod_groups, idle)
    quota = admission.settle(plans, paused=frozen or restarting)
    findings.warnings += journal_warnings(cluster, seen.dependents, head_moved=not head.outdated)
    failed = [p for each in [*changes, *quota] if (p := seen.backoff.problem(key_of(each.body)))]
    findings.problems = [p for p in (*lacking, *failed, seen.gateway_problem) if p]
    findings.admitted = admission.verdict(
        next(iter([*seen.refusals.values(), *lacking, *failed]), None)
    )
    findings.workers_left_at = admission.workers_left_at
    actions = [*(each for each in changes if seen.backoff.allows(key_of(each.body), now)), *actions]

    unprepared = any(
        isinstance(each, Apply) and not each.exists and each.body["kind"] != "PodDisruptionBudget"
        for each in changes
    )
    if not (unprepared or restarting or lacking):
        # A worker that could not join this head would only crash, and be slow to start afterwards.
        joinable = all(replica.cohort == cluster.cohort for replica in head.observed)
        for plan in plans if joinable and not idle else []:
            if plan.refusal is None and seen.backoff.allows(plan.group.name, now):
                creations = admission.seat(_create(cluster, plan, site))
                enlist(cluster, plans, creations)
                actions += creations
    actions += [each for each in quota if seen.backoff.allows(key_of(each.body), now)]
    findings.pods_left, findings.token_rotation = len(seen.pods), seen.token_rotation
    findings.warnings += seen.secret_warnings + gang_warnings(cluster)
    recovered = [plan.group.name for plan in plans if plan.setback and plan.ready >= plan.size]
    expected = []
    if _spares_jobs(cluster, head) and not seen.secret_problem:
        coming = [plan for plan in workers if plan.group.name not in admission.over_quota()]
        expected = expected_workers(coming, spec.enable_in_tree_autoscaling and not frozen, now)
    return Plan(actions, cluster_status(cluster, findings, now), recovered, expected)


def _survey(
    cluster: Cluster, group: Group, replicas: list[Replica], seen: Observation
) -> GroupPlan:
    """Finds the size, and sets aside the replicas that go whatever the size."""
    before = next((g for g in cluster.status.worker_groups if g.group_name == group.name), None)
    last_serial = max([before.last_serial if before else 0, *(r.serial for r in replicas)])
    refusal, setback = seen.refusals.get(group.name), seen.backoff.problem(group.name)
    plan = GroupPlan(group, cluster.cohort, replicas, refusal, setback, last_serial, size=1)
    named = group.spec.scale_strategy.workers_to_delete if isinstance(group, WorkerGroup) else []
    for replica in replicas:
        if replica.leaving:
            continue
        if not replica.whole:
            finished = any(pod.finished for pod in replica.pods)
            plan.remove(RemoveReplica(replica, "Finished" if finished else "Incomplete"))
        elif any(name in named for name in replica.names):
            plan.remove(RemoveReplica(replica, "Requested"))
        else:
            plan.kept.append(replica)
    if cluster.spec.suspend:
        plan.size = 0
    elif isinstance(group, WorkerGroup):
        if cluster.spec.enable_in_tree_autoscaling:
            replaced = cluster.status.draining_nodes
            existing = sum(replica.names[0] not in replaced for replica in plan.kept)
            plan.size = starting_size(group.spec, before, existing)
        else:
            plan.size = group.spec.clamp(group.spec.replicas)
    return plan


def _head_use(cluster: Cluster, head: GroupPlan, seen: Observation) -> str | None:
    if seen.runtime is not None:
        # The first release's jobs do not sit out a head's absence, if they have yet to connect.
        spares_jobs = _spares_jobs(cluster, head) and seen.runtime.wire_version != 0
        has_journal = cluster.spec.journal.enabled
        if any(pod.has_proxy is not None for pod in head.pods) and not seen.runtime.active_jobs:
            return None  # the driver through which the operator watches Serve is always there
        return head_use(seen.runtime, names.head_pod(cluster.id), has_journal, spares_jobs)
    last = find(cluster.status.conditions, "InUse")
    return last.message if head.ready and last and last.reason == IN_USE else None


def _spares_jobs(cluster: Cluster, head: GroupPlan) -> bool:
    """Whether the next head would have this one's journal, and could talk to its workers."""
    claim = names.journal_claim(cluster) if cluster.spec.journal.enabled else None
    pods = [pod for replica in head.observed for pod in replica.pods]
    return all((pod.journal_claim, pod.cohort) == (claim, cluster.cohort) for pod in pods)


def _remove_all(plans: list[GroupPlan], reason: str) -> None:
    for plan in plans:
        for replica in plan.kept + plan.aside:
            plan.remove(RemoveReplica(replica, reason))


def _autoscale(
    cluster: Cluster, plans: list[GroupPlan], over_quota: set[str], runtime: Runtime, now: float
) -> list[str]:
    failing = over_quota | {plan.group.name for plan in plans if plan.setback is not None}
    pools = [
        Pool(plan.group, plan.size, plan.kept, plan.group.name in failing, _emptying(plan, runtime))
        for plan in plans
        if isinstance(plan.group, WorkerGroup)
    ]
    decision = autoscale(pools, runtime, cluster.spec.autoscaler_options, now)
    for plan in plans:
        plan.size = decision.sizes[plan.group.name]
        for removal in decision.removals:
            if removal.replica.group == plan.group.name:
                plan.remove(removal)
    return decision.infeasible


def _emptying(plan: GroupPlan, runtime: Runtime) -> int:
    draining = {name for name, node in runtime.nodes.items() if node.draining}
    return sum(not draining.isdisjoint(replica.names) for replica in plan.observed)


def _scale_down(plan: GroupPlan, head: GroupPlan, runtime: Runtime | None) -> None:
    for replica in cheapest_first(plan.kept, runtime)[: max(0, len(plan.kept) - plan.size)]:
        if replica.runs_job and runtime is None:
            continue  # there is no telling which of these costs least
        if head.ready or not replica.ready:  # a drain needs the head
            plan.remove(RemoveReplica(replica, "ScaledDown"))


def _roll(cluster: Cluster, findings: Findings, runtime: Runtime | None, now: float) -> None:
    for plan in findings.workers:
        allowance = cluster.spec.upgrade_strategy.allowance(plan.size)
        draining = len(plan.draining(now))
        for replica in next_to_replace(
            plan.kept, plan.group.revision, plan.size, allowance, draining, runtime
        ):
            plan.remove(RemoveReplica(replica, "Outdated"))
    # The head goes last, so that a bad image has shown itself on a worker.
    autoscaling = cluster.spec.enable_in_tree_autoscaling
    workers_done = workers_are_done(findings.workers, autoscaling, now)
    for replica in findings.head.outdated:
        if replica.runs_job:
            continue
        if not replica.ready or (workers_done and runtime is not None and not findings.head_use):
            findings.head.remove(RemoveReplica(replica, "Outdated"))


def _change_cohort(findings: Findings, runtime: Runtime | None) -> None:
    """Old and new pods cannot talk, so the head goes first and then all workers at once.

    They stay until the new head is ready: if it never is, undoing the edit costs them nothing.
    """
    head = findings.head
    for replica in head.outdated:
        unused = replica in head.estranged and runtime is not None and not findings.head_use
        if not replica.runs_job and (unused or not replica.ready):
            head.remove(RemoveReplica(replica, "Outdated"))
    if head.ready and not head.estranged:
        for plan in findings.workers:
            for replica in plan.estranged:
                plan.remove(RemoveReplica(replica, "Outdated"))


def _recreate(plans: list[GroupPlan], now: float) -> bool:
    """True until the last pod of the old template is gone."""
    old = any(
        not plan.is_current(replica) for plan in plans for replica in plan.kept + plan.draining(now)
    )
    if old:
        _remove_all(plans, "Outdated")
    return old


def _dependents(cluster: Cluster, findings: Findings, seen: Observation, site: Site) -> list[Json]:
    spec = cluster.spec
    wanted = render_services(cluster) + wanted_claims(cluster, seen.dependents)
    if spec.network_policy.enabled:
        wanted.append(render_network_policy(cluster, site))
    if spec.disruption_budget.enabled:
        wanted += [_budget(cluster, plan, findings) for plan in findings.plans]
    return wanted


def _is_due(change: Apply | Delete, frozen: bool, queued: bool) -> bool:
    if isinstance(change, Apply):
        return change.exists or not queued  # a thousand waiting jobs need no thousand volumes
    return not (frozen or change.body["kind"] == CLAIM)


def _budget(cluster: Cluster, plan: GroupPlan, findings: Findings) -> Json:
    runs_job = any(replica.runs_job for replica in plan.kept)
    if runs_job:
        least = max(plan.size, len(plan.kept)) * plan.hosts
    elif plan is findings.head:
        least = 1 if findings.head_use else 0
    else:
        # A budget counts only Ready pods, which those of a service are not without a proxy.
        counted = plan.size * plan.hosts - sum(p.ready and p.has_proxy is False for p in plan.pods)
        least = max(0, counted - cluster.spec.upgrade_strategy.allowance(plan.size))
    return render_budget(cluster.id, plan.group.name, min(least, 2**31 - 1), runs_job)


def _create(cluster: Cluster, plan: GroupPlan, site: Site) -> list[CreateReplica]:
    if not isinstance(plan.group, WorkerGroup) and plan.observed:
        return []  # the old head holds the name, and the journal, until it is gone
    if any(removal.reason == "Finished" for removal in plan.removals):
        return []  # pods that end at once are replaced with backoff, in a later pass
    missing = min(plan.size - len(plan.kept), CREATES_PER_PASS)
    return [
        CreateReplica(
            plan.group.name,
            [render_pod(cluster, plan.group, site, serial, host) for host in range(plan.hosts)],
        )
        for serial in range(plan.last_serial + 1, plan.last_serial + 1 + missing)
    ]
