"""The part of a group's pods that a quota or a scheduler goes by."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from shoal_operator.spec.fields import InvalidSpec, Json
from shoal_operator.spec.node import without_nulls
from shoal_operator.spec.objects import Cluster, Group
from shoal_operator.spec.quantity import parse_quantity

PLACEMENT = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")
_OTHERS = ("priorityClassName", "runtimeClassName", "resourceClaims")
_CONTAINERS = ("containers", "initContainers")


def footprint(group: Group) -> Json:
    """A pod spec that is valid by itself."""
    written = without_nulls(group.spec.template)["spec"]
    pod = {key: written[key] for key in (*PLACEMENT, *_OTHERS) if written.get(key)}
    if "resources" in written:
        pod["resources"] = _resources(written)
    for key in _CONTAINERS:
        for each in written.get(key, []):
            container = {name: each[name] for name in ("image", "restartPolicy") if name in each}
            container |= {"name": each.get("name", "shoal"), "resources": _resources(each)}
            pod.setdefault(key, []).append(container)
    return pod


def needs(group: Group) -> Json:
    """The footprint, without what can change at no cost to anyone."""
    pod = footprint(group)
    for key in _CONTAINERS:
        pod[key] = [(each.get("restartPolicy"), _requests(each)) for each in pod.get(key, [])]
    return pod


def priority_class(cluster: Cluster) -> str:
    named = (each.spec.template["spec"].get("priorityClassName") for each in cluster.groups)
    return str(next(filter(None, named), ""))


def total_requests(pods: Iterable[tuple[Group, int]]) -> dict[str, str]:
    total: Counter[str] = Counter()
    for group, count in pods:
        total.update({name: amount * count for name, amount in _pod_requests(group).items()})
    return {
        name: f"{milli}m" if milli % 1000 else str(milli // 1000)
        for name, milli in sorted(total.items())
        if milli
    }


def _pod_requests(group: Group) -> Counter[str]:
    """As the scheduler counts: an init container runs beside only the sidecars before it."""
    pod = footprint(group)
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for each in pod.get("initContainers", []):
        if each.get("restartPolicy") == "Always":
            running += _requests(each)
        else:
            peak |= running + _requests(each)
    for each in pod["containers"]:
        running += _requests(each)
    return Counter({**(running | peak), **_requests(pod)})


def _resources(owner: Json) -> Json:
    """A CRD takes no fraction such as `cpu: 0.5` without quotes, though a pod does."""
    written = owner.get("resources")
    return {
        key: {name: str(n) for name, n in value.items()} if isinstance(value, dict) else value
        for key, value in (written if isinstance(written, dict) else {}).items()
    }


def _requests(owner: Json) -> Counter[str]:
    """In thousandths. A limit stands in for a request that is left out."""
    amounts: Counter[str] = Counter()
    for key in ("limits", "requests"):
        written = owner.get("resources", {}).get(key)
        for name, value in (written if isinstance(written, dict) else {}).items():
            with suppress(InvalidSpec):  # the template's dry run names it
                amounts[name] = round(parse_quantity(value, name) * 1000)
    return amounts
