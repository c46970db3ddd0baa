"""The spec of a ShoalService. It follows KubeRay's RayService, so that a manifest moves over."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from shoal_operator.spec.cluster import ClusterSpec
from shoal_operator.spec.fields import Count, InvalidSpec, Json, Section, doc, schema
from shoal_operator.spec.node import without_nulls
from shoal_operator.spec.objects import Group, Identity, WorkerGroup, read_as, resolve_groups
from shoal_operator.spec.serve_config import FIELD, ServeConfig, parse_serve_config
from shoal_operator.spec.service_status import ServiceStatus

CLUSTER_FIELD = "spec.rayClusterConfig"


class ServeServiceMetadata(Section, frozen=True):
    name: Annotated[
        str,
        doc("The Service's name, in place of `NAME-serve-svc`."),
        schema(pattern=r"^[a-z]([-a-z0-9]*[a-z0-9])?$", maxLength=63),
    ] = ""
    labels: Annotated[dict[str, str], doc("Labels of the Service.")] = {}
    annotations: Annotated[dict[str, str], doc("Annotations of the Service.")] = {}


class ServeService(Section, frozen=True):
    metadata: Annotated[ServeServiceMetadata, doc("The Service's metadata.")] = (
        ServeServiceMetadata()
    )
    spec: Annotated[
        Json,
        doc(
            "A Service spec. The selector is Shoal's. A port named `serve` or `serve-grpc` leads "
            "to the proxies, and one is added for a proxy's port that none leads to."
        ),
    ] = {}


class ServiceUpgradeStrategy(Section, frozen=True):
    type: Annotated[
        Literal["NewCluster", "None"],
        doc(
            "`NewCluster` starts a second cluster, and moves the traffic when that is healthy. "
            "`None` changes the one cluster, whose running pods stay as they are unless "
            "`rayClusterConfig.upgradeStrategy.type` is set."
        ),
    ] = "NewCluster"


class ServiceSpec(Section, frozen=True):
    serve_config_v2: Annotated[
        str, doc("The applications, as the YAML text that `serve deploy` takes.", min_length=1)
    ]
    ray_cluster_config: Annotated[ClusterSpec, doc("The cluster that runs them.")]
    upgrade_strategy: Annotated[
        ServiceUpgradeStrategy, doc("What a change does that running pods cannot follow.")
    ] = ServiceUpgradeStrategy()
    ray_cluster_deletion_delay_seconds: Annotated[
        Count, doc("How long a cluster has to finish its requests once the traffic has left it.")
    ] = 60
    serve_service: Annotated[ServeService, doc("Changes to the Service that takes requests.")] = (
        ServeService()
    )
    exclude_head_pod_from_serve_svc: Annotated[
        bool, doc("Keeps requests from the head pod's proxy.")
    ] = False


@dataclass(frozen=True)
class Wanted:
    """A spec that has passed its checks."""

    config: ServeConfig
    cluster_spec: Json  # as the user wrote it
    head: Group
    workers: list[WorkerGroup]


@dataclass(frozen=True)
class Service:
    id: Identity
    labels: dict[str, str]
    spec: ServiceSpec
    status: ServiceStatus
    wanted: Wanted | InvalidSpec  # what runs is looked after even while an edit is wrong

    @property
    def replaces_clusters(self) -> bool:
        return self.spec.upgrade_strategy.type == "NewCluster"


def read_service(body: Json) -> Service:
    spec = read_as(body.get("spec", {}), ServiceSpec, "spec")
    try:
        wanted: Wanted | InvalidSpec = check_service(body)
    except InvalidSpec as error:
        wanted = error
    labels = body["metadata"].get("labels", {})
    return Service(Identity.of(body), labels, spec, service_status(body), wanted)


def service_status(body: Json) -> ServiceStatus:
    return msgspec.convert(body.get("status", {}), ServiceStatus)


def check_service(body: Json) -> Wanted:
    spec = read_as(body.get("spec", {}), ServiceSpec, "spec")
    config = parse_serve_config(spec.serve_config_v2)
    head, workers = resolve_groups(spec.ray_cluster_config, CLUSTER_FIELD)
    read_as(spec.serve_service.spec.get("ports", []), list[Json], "spec.serveService.spec.ports")
    taken = [*head.node.ports.values(), *(w.node.ports["metrics-export-port"] for w in workers)]
    for port in config.ports.values():
        if port in taken:
            raise InvalidSpec(f"{FIELD} gives a proxy port {port}, which another listener has.")
        taken.append(port)
    if spec.exclude_head_pod_from_serve_svc and (config.head_only or not workers):
        why = "proxy_location is HeadOnly" if config.head_only else "there is no worker group"
        raise InvalidSpec(f"spec.excludeHeadPodFromServeSvc leaves no pod to take requests: {why}.")
    if spec.ray_cluster_config.journal.claim_name and spec.upgrade_strategy.type == "NewCluster":
        raise InvalidSpec(
            f"{CLUSTER_FIELD}.journal.claimName cannot be shared by the two clusters of an "
            "upgrade. Leave it out, or set spec.upgradeStrategy.type to None."
        )
    return Wanted(config, without_nulls(body["spec"]["rayClusterConfig"]), head, workers)
