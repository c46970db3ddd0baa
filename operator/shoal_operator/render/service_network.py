"""A ShoalService's own Services, which outlast its clusters."""

from __future__ import annotations

import itertools

from shoal_operator.render import names
from shoal_operator.render.network import endpoints, render_services
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import Cluster
from shoal_operator.spec.serve_config import ServeConfig
from shoal_operator.spec.service import Service, Wanted
from shoal_operator.spec.status import ClusterStatus

ROLE_LABEL = "shoal.dev/role"
NO_CLUSTER = "none"  # no cluster of a service has this name


def serve_service_name(service: Service) -> str:
    custom = service.spec.serve_service.metadata.name
    return custom or names.dns_label(service.id.name, "-serve-svc")


def routed_cluster(body: Json) -> str | None:
    """The cluster that a Service sends requests to. None for a Service of the head."""
    takes_requests = body["metadata"].get("labels", {}).get(ROLE_LABEL) == "serve"
    return selected_cluster(body) if takes_requests else None


def selected_cluster(body: Json) -> str:
    return str(body["spec"].get("selector", {}).get(names.CLUSTER_LABEL, NO_CLUSTER))


def render_serve_service(service: Service, cluster: str, config: ServeConfig) -> Json:
    custom = service.spec.serve_service
    metadata = names.metadata(service.id, serve_service_name(service))
    metadata["labels"] = custom.metadata.labels | metadata["labels"] | {ROLE_LABEL: "serve"}
    metadata["annotations"] = dict(custom.metadata.annotations)
    spec = custom.spec | {"ports": _ports(custom.spec, config)[0]}
    spec.pop("publishNotReadyAddresses", None)  # readiness is all that tells of a proxy
    body = {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}
    excluded = service.spec.exclude_head_pod_from_serve_svc and not config.head_only
    return _pointed_at(
        body, service, cluster, {names.NODE_TYPE_LABEL: "worker"} if excluded else {}
    )


def render_head_services(service: Service, wanted: Wanted, cluster: str) -> list[Json]:
    bodies = render_services(_as_cluster(service, wanted))
    for body in bodies:
        body["spec"]["publishNotReadyAddresses"] = True  # a head is of use without its proxy
    return [_pointed_at(each, service, cluster, {names.NODE_TYPE_LABEL: "head"}) for each in bodies]


def service_endpoints(service: Service, wanted: Wanted, config: ServeConfig) -> dict[str, str]:
    host = f"{serve_service_name(service)}.{service.id.namespace}.svc"
    spec = service.spec.serve_service.spec
    ports = config.ports if spec.get("clusterIP") == "None" else _ports(spec, config)[1]
    own = {name: f"{host}:{port}" for name, port in ports.items()}
    own["serve"] = f"{config.scheme}://{own['serve']}"
    head = endpoints(_as_cluster(service, wanted))
    return own | {name: head[name] for name in ("client", "dashboard")}


def _as_cluster(service: Service, wanted: Wanted) -> Cluster:
    spec = service.spec.ray_cluster_config
    return Cluster(service.id, spec, ClusterStatus(), wanted.head, wanted.workers)


def _pointed_at(body: Json, service: Service, cluster: str, pods: dict[str, str]) -> Json:
    chosen = {names.CLUSTER_LABEL: cluster}
    body["metadata"]["labels"] |= chosen  # the operator watches only Services with this label
    body["spec"]["selector"] = names.selector(service.id) | chosen | pods
    return body


def _ports(spec: Json, config: ServeConfig) -> tuple[list[Json], dict[str, int]]:
    """The Service's ports, and the one that leads to each port of the proxies."""
    ports, reached = [dict(port) for port in spec.get("ports", [])], {}
    for name, number in config.ports.items():
        for port in ports:
            if port.get("name") == name or port.get("targetPort") == name:
                port["targetPort"] = number
        leading = [port for port in ports if port.get("targetPort", port.get("port")) == number]
        if not leading:
            used = [port.get("port") for port in ports]
            free = next(each for each in itertools.count(number) if each not in used)
            leading = [{"name": name, "port": free, "targetPort": number}]
            ports += leading
        reached[name] = leading[0].get("port", number)
    for port in ports:  # a Service of several ports must name each
        port.setdefault("name", f"port-{port.get('port')}")
    return ports, reached
