"""What the operator reports of a ShoalService, in the words of KubeRay's RayService."""

from __future__ import annotations

from typing import Annotated

from shoal_operator.spec.fields import Section, doc, keyed_by
from shoal_operator.spec.status import Condition, Time


class DeploymentStatus(Section, frozen=True):
    status: Annotated[str, doc("Serve's word, such as `UPDATING`, `HEALTHY` or `UNHEALTHY`.")]
    message: Annotated[str, doc("Serve's message.")] = ""
    target_replicas: Annotated[int, doc("The replicas that Serve wants.")] = 0
    running_replicas: Annotated[int, doc("Those that run.")] = 0
    replicas_on_head: Annotated[int, doc("Those that run in the head pod.")] = 0


class ApplicationStatus(Section, frozen=True):
    status: Annotated[str, doc("Serve's word, such as `DEPLOYING`, `RUNNING` or `DEPLOY_FAILED`.")]
    message: Annotated[str, doc("Serve's message.")] = ""
    serve_deployment_statuses: Annotated[dict[str, DeploymentStatus], doc("By name.")] = {}


class ServingStatus(Section, frozen=True):
    ray_cluster_name: Annotated[str, doc("The ShoalCluster.")]
    config_id: Annotated[str, doc("Identifies the config that Serve has there.")] = ""
    application_statuses: Annotated[
        dict[str, ApplicationStatus],
        doc(
            "By name, as last heard: each one's `status`, `message` and "
            "`serveDeploymentStatuses`, which also count replicas."
        ),
    ] = {}


class RetiringCluster(Section, frozen=True):
    name: Annotated[str, doc("The ShoalCluster.")]
    since: Annotated[Time, doc("When the traffic left it.")]


class ServiceStatus(Section, frozen=True):
    observed_generation: Annotated[int, doc("The generation that this status describes.")] = 0
    conditions: Annotated[
        list[Condition],
        doc("`Ready`, `UpToDate`, `UpgradeInProgress` and `Degraded`."),
        keyed_by("type"),
    ] = []
    service_status: Annotated[str, doc("`Running` while it is `Ready`.")] = ""
    num_serve_endpoints: Annotated[int, doc("How many pods take the Service's requests.")] = 0
    active_service_status: Annotated[
        ServingStatus | None, doc("The cluster that has the traffic.")
    ] = None
    pending_service_status: Annotated[
        ServingStatus | None, doc("The cluster that gets the traffic once it is healthy.")
    ] = None
    retiring_clusters: Annotated[
        list[RetiringCluster], doc("Those that finish their last requests."), keyed_by("name")
    ] = []
    serve_service_name: Annotated[str, doc("The Service that takes requests.")] = ""
    endpoints: Annotated[
        dict[str, str], doc("The `serve` address, and those of the active cluster's head.")
    ] = {}
    last_serial: Annotated[int, doc("The newest cluster's number. No number is used twice.")] = 0
    warnings: Annotated[
        list[str], doc("Fields that do nothing or put requests at risk, and the clusters' own.")
    ] = []
