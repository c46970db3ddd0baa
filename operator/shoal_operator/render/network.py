"""The head's Services and the cluster's NetworkPolicy."""

from __future__ import annotations

from shoal_operator.render import names
from shoal_operator.render.pods import PORT_NAMES
from shoal_operator.render.site import OPERATOR_LABELS, Site
from shoal_operator.spec.cluster import HeadService
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import HEAD, Cluster


def render_services(cluster: Cluster) -> list[Json]:
    name, custom = names.service(cluster.id), cluster.spec.head_group_spec.head_service
    if custom.metadata.name in ("", name):
        return [_service(cluster, name, custom)]
    return [_service(cluster, name, HeadService()), _service(cluster, custom.metadata.name, custom)]


def endpoints(cluster: Cluster) -> dict[str, str]:
    host, ports = names.service_host(cluster.id), cluster.head.node.ports
    return {
        "client": f"shoal://{host}:{ports['client-port']}",
        "dashboard": f"http{'s' if cluster.spec.tls else ''}://{host}:{ports['dashboard-port']}",
        "head": f"{host}:{ports['port']}",
        "metrics": f"http://{host}:{ports['metrics-export-port']}/metrics",
    }


def _service(cluster: Cluster, name: str, custom: HeadService) -> Json:
    metadata = names.metadata(cluster.id, name)
    metadata["labels"] = custom.metadata.labels | metadata["labels"]
    metadata["annotations"] = dict(custom.metadata.annotations)
    spec: Json = {}
    if name == names.service(cluster.id):
        metadata["annotations"] = cluster.spec.head_service_annotations | metadata["annotations"]
        # Workers must find a new head at once: it waits only so long for them to report.
        spec = {"type": cluster.spec.head_group_spec.service_type, "publishNotReadyAddresses": True}
    ports = list(custom.spec.get("ports", []))
    listeners = [(PORT_NAMES[option], port) for option, port in cluster.head.node.ports.items()]
    container = cluster.head.spec.template["spec"]["containers"][0]
    listeners += [
        (port["name"], port["containerPort"])
        for port in container.get("ports", [])
        if {"name", "containerPort"} <= port.keys() and port.get("protocol", "TCP") == "TCP"
    ]
    for port_name, number in listeners:
        if not any(each.get("name") == port_name or each.get("port") == number for each in ports):
            ports.append({"name": port_name, "port": number, "targetPort": number})
    spec |= custom.spec | {"ports": ports, "selector": names.selector(cluster.id, HEAD)}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def render_network_policy(cluster: Cluster, site: Site) -> Json:
    policy, head = cluster.spec.network_policy, cluster.head.node.ports
    own = {"matchLabels": names.selector(cluster.id)}
    operator = {
        "namespaceSelector": {
            "matchLabels": {"kubernetes.io/metadata.name": site.operator_namespace}
        },
        "podSelector": {"matchLabels": OPERATOR_LABELS},
    }
    metrics = sorted({group.node.ports["metrics-export-port"] for group in cluster.groups})
    ingress: list[Json] = [{"from": [{"podSelector": own}]}]
    for peers, ports in (
        ([operator], [head["client-port"]]),
        (policy.clients, [head["client-port"], head["dashboard-port"]]),
        (policy.metrics, metrics),
    ):
        if peers:  # a rule without peers would admit everyone
            ingress.append({"from": peers, "ports": [{"port": port} for port in ports]})
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": names.metadata(cluster.id, names.object_name(cluster.id.name, "-shoal")),
        "spec": {"podSelector": own, "policyTypes": ["Ingress"], "ingress": ingress},
    }
