"""Keeps a cluster's pods within the quota that Kueue has granted it.

A cluster asks for its head and its first workers in one Workload, the gang, and has no pod until
that is admitted. Each replica then takes a seat in a Workload, and its pods name it. A replacement
takes the seat of the pod that was deleted. A replica that finds no seat of its shape, as when the
cluster grows or a template asks for more, is asked for in an extra Workload. A seat that nobody
needs is given back once its pod is gone.

An evicted extra loses its own replicas. If the gang or the head's seat is evicted, the workers
drain and then the head, and only then is Kueue told, as it admits the next Workload at that word.

Pods that ran before the cluster had its label have no seats, and it is never stopped for that.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from shoal_operator.plan.actions import (
    Apply,
    CreateReplica,
    Delete,
    RemoveReplica,
    SetStatus,
)
from shoal_operator.plan.dependents import converge
from shoal_operator.plan.groups import GroupPlan
from shoal_operator.plan.pods import Pod, Problem
from shoal_operator.plan.workloads import Workload
from shoal_operator.render.workloads import (
    Priority,
    render_workload,
    seat_pod,
    shape,
    terms,
    workload_name,
)
from shoal_operator.spec.fields import Json, epoch_seconds, timestamp
from shoal_operator.spec.objects import HEAD, Cluster, WorkerGroup
from shoal_operator.spec.queueing import (
    ADMITTED,
    EVICTED,
    OUTSIDE,
    PREEMPTED,
    QUEUE_LABEL,
    QUEUED,
)
from shoal_operator.spec.status import find

MOST_WAITING = 16  # extra Workloads of one group
OVER_QUOTA_S = 30  # after so long a wait, the autoscaler tries other groups first
_LAST_NEWS_S = 6  # for ShoalJobs to ask the head how their entrypoints ended

Change = Apply | Delete | SetStatus
Verdict = tuple[bool, str, str]  # the condition `Admitted`, with its reason and message


@dataclass(frozen=True)
class Kueue:
    """What was read of it for one cluster."""

    api_version: str = ""  # empty if nothing was
    workloads: list[Workload] = field(default_factory=list)
    flavors: dict[str, Json] = field(default_factory=dict)
    priority: Priority | None = None  # looked up only while the cluster has no pod
    problem: Problem | None = None


def present(pods: list[Pod], now: float) -> list[Pod]:
    """Without those on a lost node, which would keep the quota from others for ever."""
    return [pod for pod in pods if pod.gone_by is None or pod.draining(now)]


class Admission:
    """Its methods are called in their order here, as a cluster's plan is made."""

    def __init__(self, cluster: Cluster, kueue: Kueue, pods: list[Pod], now: float) -> None:
        self._cluster, self._kueue, self._now = cluster, kueue, now
        self._pods = present(pods, now)
        self._last = find(cluster.status.conditions, ADMITTED)
        asked = bool(cluster.labels.get(QUEUE_LABEL)) or any(pod.seat for pod in self._pods)
        # The first release knew no queues, and its cluster may be between two pods just now.
        inherited = bool(cluster.status.endpoints) and not cluster.status.encryption
        was_outside = inherited or (self._last is not None and self._last.reason == OUTSIDE)
        self._outside = asked and (
            any(not pod.seat for pod in self._pods) or (was_outside and not cluster.spec.suspend)
        )
        self._governs = asked and not self._outside
        self.problem = kueue.problem if self._governs and not cluster.spec.suspend else None
        self.blind = self._governs and not kueue.api_version

        gang_name = workload_name(cluster.id)
        self._gang = next((each for each in kueue.workloads if each.name == gang_name), None)
        self._extras = sorted(
            (each for each in kueue.workloads if each is not self._gang),
            key=lambda each: (each.created, each.name),
        )
        self._granted = {w.name: w for w in [self._gang, *self._extras] if w and w.admitted}
        vital = [gang_name, *(pod.seat for pod in self._pods if pod.group == HEAD)]
        self._lost = next((name for name in vital if name not in self._granted), None)
        # Whether the whole cluster must be without pods.
        self.stopped = self._governs and self._lost is not None and not (self.blind and self._pods)
        self.workers_left_at = ""
        self._head_waits = False
        self._seats: dict[str, list[tuple[Workload, int]]] = {}  # free ones, by group
        self._waits: list[str] = []

    def evict(self, plans: list[GroupPlan]) -> None:
        if not self._governs or self.blind or self._cluster.spec.suspend:
            return
        # A cluster starts whole, also after all its pods were lost.
        self.stopped = self.stopped or not (self._pods or all(map(self._is_covered, plans)))
        head, *workers = plans
        for plan in workers:
            for replica in list(plan.kept):
                seat = replica.pods[0].seat
                if self.stopped or seat not in self._granted:
                    plan.remove(RemoveReplica(replica, self._eviction(self._lost or seat)[0]))
            if self.stopped:
                plan.size = _first_size(plan)
        if self.stopped and head.kept and all(pod.group == HEAD for pod in self._pods):
            self.workers_left_at = self._cluster.status.workers_left_at or timestamp(self._now)
            if not head.ready or self._now >= epoch_seconds(self.workers_left_at) + _LAST_NEWS_S:
                head.remove(RemoveReplica(head.kept[0], self._eviction(self._lost or "")[0]))

    def over_quota(self) -> set[str]:
        """The groups that have long waited for more."""
        waiting = [each for each in self._extras if not each.admitted]
        return {g for w in waiting if self._now > w.created + OVER_QUOTA_S for g in w.pod_sets}

    def spare_head(self, head: GroupPlan) -> None:
        """Keeps a head that works until its successor has a seat."""
        if self._governs and not any(self._fitting(head)):
            for removal in list(head.removals):
                if removal.reason == "Outdated" and removal.replica.ready:
                    head.removals.remove(removal)
                    head.kept.append(removal.replica)
                    self._head_waits = True

    def settle(self, plans: list[GroupPlan], paused: bool) -> list[Change]:
        """Asks for quota and gives it back. While `paused`, the spec says nothing of the need."""
        if not self._governs:
            return _deleted(self._kueue.workloads)
        if self.blind:
            return []
        if self.stopped or self._cluster.spec.suspend:
            seats = {pod.seat for pod in self._pods}
            emptied = _deleted([each for each in self._extras if each.name not in seats])
            return emptied if self._pods else emptied + self._queue_gang(plans, paused)

        needed: Counter[tuple[str, str]] = Counter()  # pods, by Workload and group
        wanted: set[str] = set()  # the extras that are not admitted yet
        asks = [ask for plan in plans for ask in self._allot(plan, needed, wanted)]
        actions: list[Change] = []
        for workload in self._kueue.workloads:
            pods = [pod for pod in self._pods if pod.seat == workload.name]
            groups = Counter(pod.group for pod in pods)
            coming = {group: needed[workload.name, group] for group in workload.pod_sets}
            unused = not (pods or any(coming.values()) or workload.name in wanted)
            if unused and workload is not self._gang and not (paused and workload.admitted):
                actions += _deleted([workload])
            elif workload.owes_quota and not pods:
                actions.append(SetStatus(workload.body, workload.released(self._now)))
            elif workload.admitted and not paused:
                in_use = {group: max(count, groups[group]) for group, count in coming.items()}
                ready = sum(pod.ready for pod in pods) >= sum(coming.values())
                status = workload.running(in_use, ready, self._now)
                if status != workload.status:
                    actions.append(SetStatus(workload.body, status))
        return actions if paused else actions + self._ask(asks)

    def seat(self, creations: list[CreateReplica]) -> list[CreateReplica]:
        """Those of one group's new replicas that may be created."""
        if not (self._governs and creations):
            return creations
        free = [] if self.problem else self._seats.get(creations[0].group, [])
        seats = (workload for workload, count in free for _ in range(count))
        seated = []
        for creation, workload in zip(creations, seats, strict=False):
            for pod in creation.pods:
                seat_pod(pod, creation.group, workload.body, self._kueue.flavors)
            seated.append(creation)
        return seated

    def verdict(self, refusal: Problem | None) -> Verdict | None:
        """`refusal` is what else keeps the cluster from asking for quota."""
        if self._outside:
            advice = "To queue it, suspend it until its pods are gone, and resume it."
            return False, OUTSIDE, f"It ran before it was queued, and uses no quota. {advice}"
        if not self._governs:
            return None
        if self._cluster.spec.suspend:
            return False, "Suspended", ""
        if self.blind and self._pods and self._last is not None:
            return self._last.status == "True", self._last.reason, self._last.message
        if (problem := self.problem or refusal) and not self._pods:
            return False, problem.reason, problem.message
        if self.stopped and self._pods:
            return False, *self._eviction(self._lost or "")
        if self.stopped or self._gang is None:
            waiting = self._gang is not None and not self._gang.admitted
            why = self._gang.why_not() if self._gang and waiting else "It is joining the queue."
            return False, QUEUED, why
        queue = self._gang.status["admission"].get("clusterQueue")
        return True, ADMITTED, " ".join([f"ClusterQueue {queue} admitted it.", *self._waits])

    def _fitting(self, plan: GroupPlan) -> Iterator[tuple[Workload, int]]:
        """The admitted Workloads with seats of the group's shape, and for how many pods."""
        wanted = shape(plan.group)
        for workload in self._granted.values():
            pod_set = workload.pod_sets.get(plan.group.name)
            if pod_set and pod_set.held and pod_set.shape == wanted:
                yield workload, pod_set.held

    def _is_covered(self, plan: GroupPlan) -> bool:
        seats = sum(held // plan.hosts for _, held in self._fitting(plan))
        return seats >= min(plan.size, _first_size(plan))

    def _eviction(self, name: str) -> tuple[str, str]:
        workload = next((each for each in self._kueue.workloads if each.name == name), None)
        if workload is None:
            return EVICTED, f"Workload {name} was deleted."
        preempted = workload.condition("Evicted").get("reason") == PREEMPTED
        return PREEMPTED if preempted else EVICTED, workload.why_not()

    def _queue_gang(self, plans: list[GroupPlan], paused: bool) -> list[Change]:
        """Once no pod is left."""
        cluster, gang, kueue = self._cluster, self._gang, self._kueue
        if gang is not None and (cluster.spec.suspend or gang.over or gang.admitted):
            return _deleted([gang])
        if gang is not None and gang.owes_quota:
            return [SetStatus(gang.body, gang.released(self._now))]
        if cluster.spec.suspend or paused or kueue.priority is None:
            return []
        spec = terms(cluster, kueue.priority, kueue.api_version)
        replicas = [(plan.group, plan.size) for plan in plans]
        name = workload_name(cluster.id)
        body = render_workload(cluster.id, name, kueue.api_version, spec, replicas)
        if gang is None:
            return list(converge([body], []))
        asked = Workload.of(body)
        same = asked.pod_sets == gang.pod_sets and asked.terms.items() <= gang.terms.items()
        # A new one would be active, whatever the administrator had decided.
        return [] if same or not gang.active else _deleted([gang])

    def _allot(
        self, plan: GroupPlan, needed: Counter[tuple[str, str]], wanted: set[str]
    ) -> list[tuple[GroupPlan, int]]:
        """Finds the group's seats. Returns the replicas of each Workload to ask for."""
        group = plan.group.name
        for replica in plan.kept:
            needed[replica.pods[0].seat, group] += plan.hosts
        missing = max(0, plan.size - len(plan.kept)) + (group == HEAD and self._head_waits)
        for workload, held in self._fitting(plan):
            taken = min(missing, max(0, held - needed[workload.name, group]) // plan.hosts)
            self._seats.setdefault(group, []).append((workload, taken))
            needed[workload.name, group] += taken * plan.hosts
            missing -= taken
        if not missing:
            return []
        wait, waiting = f"{plan.group.title} waits for quota for {missing} more.", []
        for workload in self._extras:
            pod_set = workload.pod_sets.get(group)
            if pod_set and not (workload.admitted or workload.over):
                if pod_set.shape == shape(plan.group) and pod_set.count <= missing * plan.hosts:
                    waiting.append(workload)
                    missing -= pod_set.count // plan.hosts
        wanted.update(each.name for each in waiting)
        self._waits += [wait, *(each.why_not() for each in waiting[:1])]
        if self._cluster.spec.enable_in_tree_autoscaling:  # which has a use for any part of it
            return [(plan, 1)] * min(missing, MOST_WAITING - len(waiting))
        return [(plan, missing)] if missing else []

    def _ask(self, asks: list[tuple[GroupPlan, int]]) -> list[Change]:
        assert self._gang is not None
        owner, version, spec = self._cluster.id, self._kueue.api_version, self._gang.terms
        taken = {each.name for each in self._extras} | {pod.seat for pod in self._pods}
        every = (workload_name(owner, number) for number in itertools.count(1))
        free = (name for name in every if name not in taken)
        bodies = [
            render_workload(owner, name, version, spec, [(plan.group, count)])
            for (plan, count), name in zip(asks, free, strict=False)
        ]
        return list(converge(bodies, []))


def _first_size(plan: GroupPlan) -> int:
    group = plan.group
    return group.spec.clamp(group.spec.replicas) if isinstance(group, WorkerGroup) else 1


def _deleted(workloads: list[Workload]) -> list[Change]:
    return [Delete(each.body) for each in workloads if not each.deleted]
