"""The labels by which a resource asks for a place in a queue, and the condition that answers."""

from __future__ import annotations

from shoal_operator.spec.fields import Json
from shoal_operator.spec.status import Condition, find

KUEUE = "kueue.x-k8s.io"
QUEUE_LABEL = f"{KUEUE}/queue-name"
PRIORITY_LABEL = f"{KUEUE}/priority-class"
TIME_LIMIT_LABEL = f"{KUEUE}/max-exec-time-seconds"
# KubeRay's way to ask for a gang. Shoal's is `gangScheduling`.
GANG_LABEL = "ray.io/gang-scheduling-enabled"
GANG_QUEUE_LABELS = {
    "volcano.sh/queue-name": "Volcano",
    "yunikorn.apache.org/queue": "YuniKorn",
    "kai.scheduler/queue": "KAI",
}

ADMITTED = "Admitted"
# That condition's reasons, while it is false.
QUEUED, PREEMPTED, EVICTED, OUTSIDE = "Queued", "Preempted", "Evicted", "OutsideQueue"


def queue_labels(body: Json) -> dict[str, str]:
    """A resource hands these on to the clusters that it makes."""
    known = (QUEUE_LABEL, PRIORITY_LABEL, TIME_LIMIT_LABEL, GANG_LABEL, *GANG_QUEUE_LABELS)
    return {key: value for key, value in body["metadata"].get("labels", {}).items() if key in known}


def admission(conditions: list[Condition]) -> Condition | None:
    """None unless the cluster's pods need a queue's leave."""
    found = find(conditions, ADMITTED)
    return None if found is None or found.reason == OUTSIDE else found


def waits_its_turn(conditions: list[Condition]) -> bool:
    found = admission(conditions)
    return found is not None and found.reason in (QUEUED, PREEMPTED, EVICTED)
