"""Brings the objects other than pods in line with what is wanted, writing only on a difference."""

from __future__ import annotations

from typing import Any

from shoal_operator.plan.actions import Apply, Delete
from shoal_operator.render.names import DIGEST_ANNOTATION
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import digest

# Drift in these is repaired. The API server rewrites a claim, and a user may edit a job's cluster.
_GUARDED = ("Service", "PodDisruptionBudget", "NetworkPolicy")


def key_of(body: Json) -> str:
    return f"{body['kind']}/{body['metadata']['name']}"


def converge(wanted: list[Json], observed: list[Json]) -> list[Apply | Delete]:
    existing = {key_of(body): body for body in observed}
    actions: list[Apply | Delete] = []
    for body in wanted:
        current = existing.pop(key_of(body), None)
        stamp = {DIGEST_ANNOTATION: digest(body)}
        metadata = body["metadata"] | {
            "annotations": body["metadata"].get("annotations", {}) | stamp
        }
        if current is None or not (
            _contains(current["metadata"].get("annotations", {}), stamp)
            and (body["kind"] not in _GUARDED or _contains(current["spec"], body["spec"]))
        ):
            actions.append(Apply(body | {"metadata": metadata}, exists=current is not None))
    leftovers = [body for body in existing.values() if "deletionTimestamp" not in body["metadata"]]
    return [*actions, *map(Delete, leftovers)]


def _contains(actual: Any, wanted: Any) -> bool:
    """The API server adds defaults and drops empty values."""
    if actual is None or wanted == "":  # as in `clusterIP: ""`, which the server fills in
        return not wanted
    if isinstance(wanted, dict) and isinstance(actual, dict):
        return all(_contains(actual.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(actual, list):
        return all(any(_contains(item, each) for item in actual) for each in wanted)
    return bool(actual == wanted)
