"""The names and labels of what the operator creates. All of them are public and fixed."""

from __future__ import annotations

import re

from shoal_operator.spec.fields import API_VERSION, Json
from shoal_operator.spec.objects import HEAD, Cluster, Identity, digest

MANAGED_BY = {"app.kubernetes.io/managed-by": "shoal-operator"}
CLUSTER_LABEL = "shoal.dev/cluster"
JOB_LABEL = "shoal.dev/job"
SERVICE_LABEL = "shoal.dev/service"
SUBMITTER_LABEL = "shoal.dev/submits-to"  # a cluster, whose NetworkPolicy admits such pods
NODE_TYPE_LABEL = "shoal.dev/node-type"
GROUP_LABEL = "shoal.dev/group"
REVISION_LABEL = "shoal.dev/revision"
SERIAL_LABEL = "shoal.dev/replica"
HOST_LABEL = "shoal.dev/host"
HOSTS_ANNOTATION = "shoal.dev/hosts"
DIGEST_ANNOTATION = "shoal.dev/digest"
CONTAINER_ANNOTATION = "shoal.dev/container"
COHORT_ANNOTATION = "shoal.dev/cohort"
ROTATION_ANNOTATION = "shoal.dev/rotation"
ACCEPTED_KEY = "accepted"  # in the token's Secret: further tokens, one a line
HANDED_OVER_ANNOTATION = "shoal.dev/handed-over-by"

_LABEL_LIMIT = 63
_NAME_LIMIT = 253


def dns_label(stem: str, suffix: str) -> str:
    """STEM + SUFFIX if that can name a Service or a host, else a unique name that resembles it."""
    if re.fullmatch(r"[a-z][-a-z0-9]*", stem) and len(stem + suffix) <= _LABEL_LIMIT:
        return stem + suffix
    plain = re.sub(r"[^a-z0-9]+", "-", stem.lower())
    return _shorten(plain if plain[0].isalpha() else f"s{plain}", stem, suffix, _LABEL_LIMIT)


def label_value(name: str) -> str:
    return name if len(name) <= _LABEL_LIMIT else _shorten(name, name, "", _LABEL_LIMIT)


def object_name(name: str, suffix: str) -> str:
    fits = len(name + suffix) <= _NAME_LIMIT
    return name + suffix if fits else _shorten(name, name, suffix, _NAME_LIMIT)


def _shorten(text: str, original: str, suffix: str, limit: int) -> str:
    tail = f"-{digest(original, 6)}{suffix}"
    return text[: limit - len(tail)].rstrip("-.") + tail


def head_pod(cluster: Identity) -> str:
    # One fixed name, so that the API server itself refuses a second head on the same journal.
    return dns_label(cluster.name, "-head")


def worker_pod(cluster: Identity, group: str, serial: int, host: int) -> str:
    # Not random, so that a create that is sent again after a crash makes no second pod.
    suffix = f"-worker-{digest([cluster.uid, group, serial, host], 6)}"
    return dns_label(f"{cluster.name}-{group}", suffix)


def service(cluster: Identity) -> str:
    return dns_label(cluster.name, "-head-svc")


def service_host(cluster: Identity) -> str:
    return f"{service(cluster)}.{cluster.namespace}.svc"


def token_secret(cluster: Cluster) -> str:
    return cluster.spec.auth_options.secret_name or object_name(cluster.id.name, "-token")


def tls_secret(cluster: Cluster) -> str | None:
    if cluster.spec.tls is not None:
        return cluster.spec.tls.secret_name
    # Not NAME-tls, which is what people call an Ingress's Secret.
    return object_name(cluster.id.name, "-shoal-tls") if cluster.encryption == "Managed" else None


def authority_secret(cluster: Identity) -> str:
    return object_name(cluster.name, "-shoal-ca")


def own_claim(cluster: Identity) -> str:
    return object_name(cluster.name, "-journal")


def journal_claim(cluster: Cluster) -> str:
    return cluster.spec.journal.claim_name or own_claim(cluster.id)


def tls_server_name(cluster: Cluster) -> str:
    return (cluster.spec.tls and cluster.spec.tls.server_name) or service_host(cluster.id)


def owner_label(kind: str) -> str:
    """CLUSTER_LABEL for a ShoalCluster, JOB_LABEL for a ShoalJob, and so on."""
    return f"shoal.dev/{kind.removeprefix('Shoal').lower()}"


def selector(owner: Identity, group: str | None = None) -> dict[str, str]:
    """Selects all that belongs to a resource, or one group's pods."""
    labels = {owner_label(owner.kind): label_value(owner.name)}
    if group == HEAD:
        labels[NODE_TYPE_LABEL] = "head"
    elif group is not None:
        labels |= {NODE_TYPE_LABEL: "worker", GROUP_LABEL: group}
    return labels


def metadata(owner: Identity, name: str) -> Json:
    """The owner reference lets Kubernetes clean up, with no finalizer and no operator."""
    reference = {
        "apiVersion": API_VERSION,
        "kind": owner.kind,
        "name": owner.name,
        "uid": owner.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
    return {
        "name": name,
        "namespace": owner.namespace,
        "labels": MANAGED_BY | selector(owner),
        "ownerReferences": [reference],
    }
