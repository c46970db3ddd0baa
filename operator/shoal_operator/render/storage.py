"""The claim that keeps a cluster's journal while its pods come and go."""

from __future__ import annotations

from shoal_operator.render import names
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import Cluster, Identity


def render_claim(cluster: Cluster, existing: Json | None) -> Json:
    journal = cluster.spec.journal
    spec: Json = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": str(journal.size)}},
    }
    # A claim's class can be neither changed nor taken away, but one that waits for lack of a
    # default class can be given its first.
    current = existing["spec"] if existing else {}
    chosen = "" if current.get("volumeName") else journal.storage_class_name
    if kind := current.get("storageClassName", chosen):
        spec["storageClassName"] = kind
    metadata = names.metadata(cluster.id, names.own_claim(cluster.id))
    if journal.claim_name:
        # The user has named it as theirs: it keeps its size, and outlives the cluster.
        spec["resources"] = current["resources"]
        del metadata["ownerReferences"]
        metadata["annotations"] = {names.HANDED_OVER_ANNOTATION: cluster.id.uid}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def was_handed_over(body: Json, cluster: Identity) -> bool:
    """Such a claim is taken back if the user stops naming it."""
    annotations = body["metadata"].get("annotations", {})
    return bool(annotations.get(names.HANDED_OVER_ANNOTATION) == cluster.uid)
