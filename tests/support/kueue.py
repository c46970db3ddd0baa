"""Kueue's side of the Workload API, as far as the tests need it. Kueue itself is not run."""

import copy

TIME = "2027-01-15T08:00:00Z"


def condition(workload, kind):
    conditions = workload.get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {})


def holds(workload, kind):
    return condition(workload, kind).get("status") == "True"


def with_condition(workload, kind, value, reason, message=""):
    workload = copy.deepcopy(workload)
    status = workload.setdefault("status", {})
    new = {"type": kind, "status": str(value), "reason": reason, "message": message}
    others = [each for each in status.get("conditions", []) if each["type"] != kind]
    status["conditions"] = [*others, new | {"lastTransitionTime": TIME}]
    return workload


def admitted(workload, flavor="plain", **assignment):
    assert not holds(workload, "QuotaReserved")
    if holds(workload, "Evicted"):
        workload = with_condition(workload, "Evicted", False, "QuotaReserved")
    for kind in ("QuotaReserved", "Admitted"):
        workload = with_condition(workload, kind, True, kind)
    assignments = [
        {"name": each["name"], "count": each["count"], "flavors": {"cpu": flavor}, **assignment}
        for each in workload["spec"]["podSets"]
    ]
    workload["status"]["admission"] = {"clusterQueue": "main", "podSetAssignments": assignments}
    return workload


def evicted(workload, reason="Preempted"):
    """It keeps its quota until its owner says that its pods are gone."""
    return with_condition(workload, "Evicted", True, reason, "Another needs the room.")


def pods_asked(workload):
    returned = workload.get("status", {}).get("reclaimablePods", [])
    asked = sum(each["count"] for each in workload["spec"]["podSets"])
    return asked - sum(each["count"] for each in returned)


def usage(workloads):
    return sum(pods_asked(each) for each in workloads if holds(each, "QuotaReserved"))


def check_update(old, new):
    """What Kueue's webhook refuses."""

    def returned(workload):
        return {e["name"]: e["count"] for e in workload["status"].get("reclaimablePods", [])}

    counts = {each["name"]: each["count"] for each in new["spec"]["podSets"]}
    assert all(count <= counts[name] for name, count in returned(new).items())
    if holds(old, "QuotaReserved") and holds(new, "QuotaReserved"):
        assert old["status"]["admission"] == new["status"]["admission"]
        assert all(returned(new).get(name, -1) >= n for name, n in returned(old).items())
