"""The head's Services and the cluster's NetworkPolicy."""

from __future__ import annotations

import itertools

from shoal_operator.render import names
from shoal_operator.render.site import OPERATOR_LABELS, Site
from shoal_operator.spec.cluster import HeadService
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import HEAD, Cluster

PORT_NAMES = {
    "port": "head",
    "client-port": "client",
    "dashboard-port": "dashboard",
    "metrics-export-port": "metrics",
}


def render_services(cluster: Cluster) -> list[Json]:
    name, custom = names.service(cluster.id), cluster.spec.head_group_spec.head_service
    if custom.metadata.name in ("", name):
        return [_service(cluster, name, custom)]
    return [_service(cluster, name, HeadService()), _service(cluster, custom.metadata.name, custom)]


def endpoints(cluster: Cluster) -> dict[str, str]:
    host, custom = names.service_host(cluster.id), cluster.spec.head_group_spec.head_service
    spec = custom.spec if custom.metadata.name in ("", names.service(cluster.id)) else {}
    _, ports = _ports(cluster, spec)
    if spec.get("clusterIP") == "None":  # its name stands for the pod, and no port is mapped
        ports = {PORT_NAMES[option]: port for option, port in cluster.head.node.ports.items()}
    return {
        "client": f"shoal://{host}:{ports['client']}",
        "dashboard": f"http{'s' if names.tls_secret(cluster) else ''}://{host}:{ports['dashboard']}",
        "head": f"{host}:{ports['head']}",
        "metrics": f"http://{host}:{ports['metrics']}/metrics",
    }


def _ports(cluster: Cluster, spec: Json) -> tuple[list[Json], dict[str, int]]:
    """A Service's ports, and the one that leads to each listener of the head."""
    listeners = {PORT_NAMES[option]: port for option, port in cluster.head.node.ports.items()}
    container = cluster.head.spec.template["spec"]["containers"][0]
    declared = {
        str(port["name"]): port["containerPort"]
        for port in container.get("ports", [])
        if {"name", "containerPort"} <= port.keys() and port.get("protocol", "TCP") == "TCP"
    }
    ports = [dict(port) for port in spec.get("ports", [])]

    def target(port: Json) -> object:
        written = port.get("targetPort", port.get("port"))
        return (listeners | declared).get(str(written), written)

    def add(name: str, number: int, target_port: int) -> None:
        taken = any(port.get("name") == name for port in ports)
        name = f"shoal-{name}" if taken else name
        ports.append({"name": name, "port": number, "targetPort": target_port})

    reached = {}
    for name, number in listeners.items():
        named = [port for port in ports if port.get("name") == name]
        for port in named:
            port.setdefault("targetPort", number)
        direct = [port for port in ports if port.get("port") == target(port) == number]
        # Workers keep the address that they started with, so the head's own port always stays.
        if found := direct if name == "head" else named or direct:
            reached[name] = found[0].get("port", number)
            continue
        used = [port.get("port") for port in ports]
        reached[name] = next(free for free in itertools.count(number) if free not in used)
        add(name, reached[name], number)
    for name, number in declared.items():
        if not any(port.get("name") == name or port.get("port") == number for port in ports):
            add(name, number, number)
    return ports, reached


def _service(cluster: Cluster, name: str, custom: HeadService) -> Json:
    metadata = names.metadata(cluster.id, name)
    metadata["labels"] = custom.metadata.labels | metadata["labels"]
    metadata["annotations"] = dict(custom.metadata.annotations)
    spec: Json = {}
    if name == names.service(cluster.id):
        metadata["annotations"] = cluster.spec.head_service_annotations | metadata["annotations"]
        # Workers must find a new head at once: it waits only so long for them to report.
        spec = {"type": cluster.spec.head_group_spec.service_type, "publishNotReadyAddresses": True}
    ports, _ = _ports(cluster, custom.spec)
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
    submitters = {"matchLabels": {names.SUBMITTER_LABEL: names.label_value(cluster.id.name)}}
    metrics = sorted({group.node.ports["metrics-export-port"] for group in cluster.groups})
    ingress: list[Json] = [{"from": [{"podSelector": own}]}]
    for peers, ports in (
        ([operator], [head["client-port"]]),
        (
            [{"podSelector": submitters}, *policy.clients],
            [head["client-port"], head["dashboard-port"]],
        ),
        (policy.metrics, metrics),
    ):
        if peers:  # a rule without peers would admit everyone
            ingress.append({"from": peers, "ports": [{"port": port} for port in ports]})
    ingress += policy.ingress
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": names.metadata(cluster.id, names.object_name(cluster.id.name, "-shoal")),
        "spec": {"podSelector": own, "policyTypes": ["Ingress"], "ingress": ingress},
    }
