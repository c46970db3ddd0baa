"""What a plan needs to know of a Workload, and what its owner must write in its status."""

from __future__ import annotations

import json
from dataclasses import dataclass

from shoal_operator.render.workloads import SHAPES_ANNOTATION, V1BETA1, pod_set_name
from shoal_operator.spec.fields import Json, epoch_seconds, timestamp

_TERMS = (
    "queueName",
    "priority",
    "priorityClassRef",
    "priorityClassName",
    "priorityClassSource",
    "maximumExecutionTimeSeconds",
)
# After any other eviction, Kueue itself decides when the Workload may queue again.
_REQUEUED_AT_ONCE = ("Preempted", "NodeFailures")
_MESSAGE_LIMIT = 1000


@dataclass(frozen=True)
class PodSet:
    shape: str
    count: int
    held: int  # those of `count` whose quota has not been given back


@dataclass(frozen=True)
class Workload:
    body: Json
    pod_sets: dict[str, PodSet]  # by group

    @classmethod
    def of(cls, body: Json) -> Workload:
        counts = {each["name"]: each["count"] for each in body["spec"]["podSets"]}
        returned = {
            e["name"]: e["count"] for e in body.get("status", {}).get("reclaimablePods", [])
        }
        try:
            shapes = dict(json.loads(body["metadata"]["annotations"][SHAPES_ANNOTATION])["shapes"])
        except (KeyError, TypeError, ValueError):
            shapes = {}  # it seats no new pod, and is replaced when it has none
        pod_sets = {
            group: PodSet(shape, counts[name], counts[name] - returned.get(name, 0))
            for group, shape in shapes.items()
            if (name := pod_set_name(group)) in counts
        }
        return cls(body, pod_sets)

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def status(self) -> Json:
        return dict(self.body.get("status", {}))

    @property
    def created(self) -> float:
        return epoch_seconds(self.body["metadata"]["creationTimestamp"])

    @property
    def terms(self) -> Json:
        return {key: value for key, value in self.body["spec"].items() if key in _TERMS}

    @property
    def active(self) -> bool:
        return bool(self.body["spec"].get("active", True))

    @property
    def deleted(self) -> bool:
        return "deletionTimestamp" in self.body["metadata"]

    @property
    def over(self) -> bool:
        """It will never be admitted again."""
        return self.deleted or self.holds("Finished")

    @property
    def admitted(self) -> bool:
        granted = self.holds("Admitted") and "admission" in self.status
        return granted and not (self.over or self.holds("Evicted"))

    @property
    def owes_quota(self) -> bool:
        """Kueue has taken its quota back, and waits to hear that its pods are gone."""
        return self.holds("Evicted") and self.holds("QuotaReserved")

    @property
    def flavors(self) -> set[str]:
        assignments = self.status["admission"]["podSetAssignments"] if self.admitted else []
        return {flavor for each in assignments for flavor in each.get("flavors", {}).values()}

    def condition(self, kind: str) -> Json:
        return next(
            (each for each in self.status.get("conditions", []) if each["type"] == kind), {}
        )

    def holds(self, kind: str) -> bool:
        return self.condition(kind).get("status") == "True"

    def why_not(self) -> str:
        """Why it is not admitted, in Kueue's words where it has any."""
        checks = [e for e in self.status.get("admissionChecks", []) if e["state"] != "Ready"]
        if self.over:
            text = self.condition("Finished").get("message") or "It was ended."
        elif self.owes_quota:
            text = self.condition("Evicted").get("message", "")
        elif not self.active:
            text = "It is deactivated. Set its spec.active to true."
        elif self.holds("QuotaReserved") and checks:
            text = " ".join(f"Check {e['name']} is {e['state']}. {e['message']}" for e in checks)
        else:
            text = self.condition("QuotaReserved").get("message") or "Kueue has not answered yet."
        return f"Workload {self.name}: {text[:_MESSAGE_LIMIT].strip()}"

    def released(self, now: float) -> Json:
        """The status that gives up the quota, and keeps the place in the queue."""
        evicted, status = self.condition("Evicted"), self.status
        reason, message = evicted["reason"], evicted.get("message", "")
        if self.holds("Admitted"):
            spelling = "Exexcution" if self.body["apiVersion"] == V1BETA1 else "Execution"  # sic
            key = f"accumulatedPast{spelling}TimeSeconds"
            ran_s = now - epoch_seconds(self.condition("Admitted")["lastTransitionTime"])
            status[key] = status.get(key, 0) + max(0, int(ran_s))
        for key in ("admission", "reclaimablePods"):
            status.pop(key, None)
        for change in (
            ("QuotaReserved", False, "Pending", message),
            ("Admitted", False, "NoReservation", "It has no quota."),
            ("Requeued", reason in _REQUEUED_AT_ONCE, reason, message),
            ("PodsReady", False, "WaitForStart", "It has no pods."),
        ):
            self._set(status, now, *change)
        return status

    def running(self, in_use: dict[str, int], ready: bool, now: float) -> Json:
        """The status that keeps quota for only so many pods of each group. It never grows back."""
        status = self.status
        returned = [
            {"name": pod_set_name(group), "count": each.count - kept}
            for group, each in self.pod_sets.items()
            if (kept := min(each.held, in_use[group])) < each.count
        ]
        if any(in_use[group] < each.held for group, each in self.pod_sets.items()):
            status["reclaimablePods"] = returned
        # It stays so: a cluster goes on without a pod, and is not to be evicted for that.
        if ready and not self.holds("PodsReady"):
            self._set(status, now, "PodsReady", True, "Started", "Its pods are ready.")
        return status

    def _set(
        self, status: Json, now: float, kind: str, holds: bool, reason: str, message: str
    ) -> None:
        old = self.condition(kind)
        same = old and self.holds(kind) == holds
        new = {
            "type": kind,
            "status": str(holds),
            "reason": reason,
            "message": message,
            "observedGeneration": self.body["metadata"].get("generation", 0),
            "lastTransitionTime": old["lastTransitionTime"] if same else timestamp(now),
        }
        status["conditions"] = [
            *(e for e in status.get("conditions", []) if e["type"] != kind),
            new,
        ]
