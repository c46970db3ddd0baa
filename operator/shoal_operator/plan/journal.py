"""The journal's claim. No edit deletes it, and one that leaves it behind is reported."""

from __future__ import annotations

from shoal_operator.plan.dependents import key_of
from shoal_operator.render import names
from shoal_operator.render.storage import render_claim
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import Cluster

CLAIM = "PersistentVolumeClaim"
NO_CLAIM = "None"
_MOVED = "spec.journal changed"


def journal_place(cluster: Cluster) -> str:
    return f"{CLAIM}/{names.journal_claim(cluster)}" if cluster.spec.journal.enabled else NO_CLAIM


def wanted_claims(cluster: Cluster, dependents: list[Json]) -> list[Json]:
    journal, existing = cluster.spec.journal, _own_claim(cluster, dependents)
    if journal.enabled and not journal.claim_name:
        return [render_claim(cluster, existing)]
    if existing is not None and existing["metadata"]["name"] == journal.claim_name:
        return [render_claim(cluster, existing)]  # which hands it over to the user
    return []


def journal_warnings(cluster: Cluster, dependents: list[Json], head_moved: bool) -> list[str]:
    journal, status = cluster.spec.journal, cluster.status
    place, own = journal_place(cluster), _own_claim(cluster, dependents)
    warnings = []
    if status.journal not in ("", place):
        old = "the head pod" if status.journal == NO_CLAIM else status.journal
        new = "as an empty cluster"
        if journal.enabled:
            new = f"from what {place} holds, or else {new}"
        warnings.append(f"{_MOVED}: the state in {old} is left behind. A new head starts {new}.")
    elif status.observed_generation == cluster.id.generation or not head_moved:
        warnings += [each for each in status.warnings if each.startswith(_MOVED)]
    if own is None:
        return warnings
    if key_of(own) != place:
        warnings.append(
            f"{key_of(own)} holds a journal that this cluster does not use. Change spec.journal "
            "back to return to it, or delete the claim."
        )
    elif journal.storage_class_name not in (
        "",
        render_claim(cluster, own)["spec"].get("storageClassName"),
    ):
        warnings.append(
            f"spec.journal.storageClassName cannot change for {place}. To start with an empty "
            "journal, delete the claim and then the head pod."
        )
    return warnings


def _own_claim(cluster: Cluster, dependents: list[Json]) -> Json | None:
    key = f"{CLAIM}/{names.own_claim(cluster.id)}"
    return next((body for body in dependents if key_of(body) == key), None)
