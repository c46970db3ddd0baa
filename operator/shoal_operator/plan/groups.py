"""The working state of one group while a cluster's plan is made."""

from __future__ import annotations

from dataclasses import dataclass, field

from shoal_operator.plan.actions import RemoveReplica
from shoal_operator.plan.pods import Pod, Problem, Replica
from shoal_operator.spec.objects import Group, WorkerGroup


@dataclass
class GroupPlan:
    group: Group
    cohort: str
    observed: list[Replica]
    refusal: Problem | None  # the API server's verdict on the template
    setback: Problem | None  # why the last pod could not be created, or did not last
    last_serial: int
    size: int = 0
    kept: list[Replica] = field(default_factory=list)
    aside: list[Replica] = field(default_factory=list)  # they drain, and are not deleted yet
    removals: list[RemoveReplica] = field(default_factory=list)

    def remove(self, removal: RemoveReplica) -> None:
        self.kept = [replica for replica in self.kept if replica is not removal.replica]
        self.aside = [replica for replica in self.aside if replica is not removal.replica]
        self.removals.append(removal)

    def set_aside(self, draining: Replica) -> None:
        self.kept = [replica for replica in self.kept if replica is not draining]
        self.aside.append(draining)

    def draining(self, now: float) -> list[Replica]:
        earlier = [r for r in self.observed if r.leaving and any(p.draining(now) for p in r.pods)]
        return earlier + self.aside + [removal.replica for removal in self.removals]

    @property
    def hosts(self) -> int:
        return self.group.spec.num_of_hosts if isinstance(self.group, WorkerGroup) else 1

    @property
    def pods(self) -> list[Pod]:
        return [pod for replica in self.kept for pod in replica.pods]

    @property
    def ready(self) -> int:
        return sum(replica.ready for replica in self.kept)

    @property
    def outdated(self) -> list[Replica]:
        return [replica for replica in self.kept if not self.is_current(replica)]

    @property
    def estranged(self) -> list[Replica]:
        """Those that a new pod could not talk to."""
        return [replica for replica in self.kept if replica.cohort != self.cohort]

    def is_current(self, replica: Replica) -> bool:
        return (replica.revision, replica.cohort) == (self.group.revision, self.cohort)

    def has_enough(self, autoscaling: bool) -> bool:
        """An autoscaled cluster does not stop being ready because it grows."""
        if autoscaling and isinstance(self.group, WorkerGroup):
            return self.ready >= min(self.size, self.group.spec.min_replicas)
        return self.ready >= self.size
