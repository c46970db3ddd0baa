"""Shoal's kinds of resource. The CRDs, their reference and the operator's watches follow this."""

from __future__ import annotations

from shoal_operator.spec.cluster import ClusterSpec
from shoal_operator.spec.crd import Kind, column
from shoal_operator.spec.cron_job import CRON_JOB
from shoal_operator.spec.fields import Json
from shoal_operator.spec.job import JobSpec
from shoal_operator.spec.objects import check_job, read_as, read_groups
from shoal_operator.spec.service import ServiceSpec, check_service
from shoal_operator.spec.service_status import ServiceStatus
from shoal_operator.spec.status import ClusterStatus, JobStatus

_READY = '.status.conditions[?(@.type=="Ready")]'
_UP_TO_DATE = '.status.conditions[?(@.type=="UpToDate")]'
_AGE = column("Age", ".metadata.creationTimestamp", "date")
_WIDE = {"priority": 1}

CLUSTER = Kind(
    "ShoalCluster",
    "A head pod and groups of worker pods that run tasks and actors.",
    ClusterSpec,
    ClusterStatus,
    [
        column("Status", f"{_READY}.reason"),
        column("Desired", ".status.desiredWorkerReplicas", "integer"),
        column("Ready", ".status.readyWorkerReplicas", "integer"),
        column("CPUs", ".status.resources.CPU"),
        column("GPUs", ".status.resources.GPU"),
        _AGE,
        column("Client", ".status.endpoints.client") | _WIDE,
        column("Message", f"{_READY}.message") | _WIDE,
    ],
    read_groups,
)

JOB = Kind(
    "ShoalJob",
    "A command that runs to its end on a new or an existing ShoalCluster.",
    JobSpec,
    JobStatus,
    [
        column("Status", ".status.jobDeploymentStatus"),
        column("Reason", ".status.reason"),
        column("Attempt", ".status.attempt", "integer"),
        column("Cluster", ".status.clusterName"),
        _AGE,
        column("Id", ".status.jobId") | _WIDE,
    ],
    lambda body: check_job(read_as(body.get("spec", {}), JobSpec, "spec")),
)

SERVICE = Kind(
    "ShoalService",
    "Ray Serve applications behind a stable Service, on a ShoalCluster that is replaced as needed.",
    ServiceSpec,
    ServiceStatus,
    [
        column("Status", f"{_READY}.reason"),
        column("Endpoints", ".status.numServeEndpoints", "integer"),
        column("Update", f"{_UP_TO_DATE}.reason"),
        column("Cluster", ".status.activeServiceStatus.rayClusterName"),
        _AGE,
        column("Address", ".status.endpoints.serve") | _WIDE,
        column("Message", f"{_UP_TO_DATE}.message") | _WIDE,
    ],
    check_service,
)

KINDS = {kind.name: kind for kind in (CLUSTER, JOB, CRON_JOB, SERVICE)}


def check_manifest(body: Json) -> None:
    """Checks a resource that has not been to an API server."""
    KINDS[body["kind"]].check(body)
