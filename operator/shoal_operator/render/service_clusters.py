"""The ShoalClusters of a ShoalService.

Serve runs a proxy on the head's node and on each node that has a replica. So a pod's readiness
probe asks its proxy, and the kubelet alone then keeps the Service's endpoints right: while the head
is away, while the operator is, and when a proxy drains, which it says 30 s before it stops.
"""

from __future__ import annotations

import copy

import msgspec

from shoal_operator.render import names
from shoal_operator.spec.fields import API_VERSION, Json
from shoal_operator.spec.objects import ALIASES_ANNOTATION, HEAD, Group, Identity, digest
from shoal_operator.spec.serve_config import ServeConfig
from shoal_operator.spec.service import Service, Wanted

RECORD_ANNOTATION = "shoal.dev/serving"
PROXY_HOOK_VARIABLE = "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH"
_PROXY_HOOK = "shoal.compat.serve_connections.middlewares"
# Serve's controller stops when its node begins to drain, and that node's proxy never does. So this
# is how long a deleted head pod leaves Serve without a controller.
HEAD_GRACE_PERIOD_S = 30
# With a label of the second kind, `kubectl apply --prune` would take the cluster for a leftover.
_KEPT_BACK = ("shoal.dev/", "applyset.kubernetes.io/")


class Record(msgspec.Struct, frozen=True):
    """What a cluster was made from. Its own spec would not do: a new operator may add to that."""

    version: int = 1
    serial: int = 0
    revisions: dict[str, str] = {}  # by group
    config: Json = {}  # so that the old cluster of an upgrade can be given its own again


def revisions(service: Service, wanted: Wanted) -> dict[str, str]:
    """A cluster can follow the spec with the pods that it has while its own are among these."""
    spec = service.spec.ray_cluster_config
    head = [wanted.head.revision, spec.encryption.enabled, spec.journal.storage_class_name]
    return {HEAD: digest(head)} | {group.name: group.revision for group in wanted.workers}


def cluster_name(service: Identity, serial: int) -> str:
    # Never one that was used before, whose pods may still be ending.
    return names.dns_label(service.name, f"-{digest([service.uid, serial], 5)}")


def render_cluster(service: Service, wanted: Wanted, name: str, record: Record) -> Json:
    spec = copy.deepcopy(wanted.cluster_spec)
    head = spec["headGroupSpec"]
    # These are for the service's own head Service. Two clusters cannot share a name or a node port.
    for owner, key in (
        (head, "headService"),
        (head, "serviceType"),
        (spec, "headServiceAnnotations"),
    ):
        owner.pop(key, None)
    if "tls" in spec:  # a certificate cannot name a cluster that is yet to be made
        spec["tls"].setdefault("serverName", names.service_host(service.id))
    strategy = spec.setdefault("upgradeStrategy", {})
    if service.replaces_clusters or "type" not in strategy:
        strategy["type"] = "None"
    policy = spec.get("networkPolicy", {})
    if policy.get("enabled") and not policy.get("ingress"):
        policy["ingress"] = [{"ports": [{"port": port} for port in wanted.config.ports.values()]}]
    if "drain-timeout" not in head.get("rayStartParams", {}):
        head["template"]["spec"].setdefault("terminationGracePeriodSeconds", HEAD_GRACE_PERIOD_S)
    written = [head, *spec.get("workerGroupSpecs", [])]
    for each, group in zip(written, [wanted.head, *wanted.workers], strict=True):
        _prepare_pods(each["template"], group, service.id, wanted.config)

    metadata = names.metadata(service.id, name)
    passed_on = {k: v for k, v in service.labels.items() if not k.startswith(_KEPT_BACK)}
    metadata["labels"] = passed_on | metadata["labels"]
    custom = service.spec.ray_cluster_config.head_group_spec.head_service.metadata.name
    metadata["annotations"] = {
        RECORD_ANNOTATION: msgspec.json.encode(record).decode(),
        ALIASES_ANNOTATION: ",".join(filter(None, [names.service(service.id), custom])),
    }
    return {"apiVersion": API_VERSION, "kind": "ShoalCluster", "metadata": metadata, "spec": spec}


def _prepare_pods(template: Json, group: Group, service: Identity, config: ServeConfig) -> None:
    template.setdefault("metadata", {}).setdefault("labels", {}).update(names.selector(service))
    container = template["spec"]["containers"][0]
    proxy = {"path": "/-/healthz", "port": config.ports["serve"], "scheme": config.scheme.upper()}
    container["readinessProbe"] = _probe(proxy, period_s=2, failures=2)
    if group.name != HEAD:  # it stands in for the readiness probe of other clusters' pods
        joined = {"path": "/readyz", "port": group.node.ports["metrics-export-port"]}
        container.setdefault("startupProbe", _probe(joined, period_s=1, failures=1800))
    variables = container.setdefault("env", [])
    if not any(each.get("name") == PROXY_HOOK_VARIABLE for each in variables):
        variables.append({"name": PROXY_HOOK_VARIABLE, "value": _PROXY_HOOK})


def _probe(get: Json, period_s: int, failures: int) -> Json:
    timing = {"periodSeconds": period_s, "timeoutSeconds": 5, "failureThreshold": failures}
    return {"httpGet": get} | timing
