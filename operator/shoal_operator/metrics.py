"""The operator's Prometheus metrics."""

from __future__ import annotations

from prometheus_client import Counter, Gauge, Histogram

from shoal_operator.spec.service_status import ServiceStatus
from shoal_operator.spec.status import ClusterStatus, holds

RECONCILE_SECONDS = Histogram("shoal_operator_reconcile_seconds", "Time of one pass.", ["kind"])
RECONCILE_ERRORS = Counter("shoal_operator_reconcile_errors", "Passes that failed.", ["kind"])
QUEUE_DEPTH = Gauge("shoal_operator_queue_depth", "Objects that wait for a pass.", ["kind"])
API_REQUESTS = Counter(
    "shoal_operator_api_requests", "API calls, watches and the Lease aside.", ["method"]
)
LEADER = Gauge("shoal_operator_leader", "1 in the replica that acts, and 0 in a standby.")
POD_CHANGES = Counter("shoal_operator_pod_changes", "Pods created or removed.", ["reason"])
JOBS_FINISHED = Counter("shoal_operator_jobs_finished", "ShoalJobs that ended.", ["reason"])

_CLUSTER = ["cluster_namespace", "cluster"]  # Prometheus gives `namespace` to the target
_READY = Gauge("shoal_operator_cluster_ready", "1 if the cluster is Ready.", _CLUSTER)
_DEGRADED = Gauge("shoal_operator_cluster_degraded", "1 if it is Degraded.", _CLUSTER)
_DESIRED = Gauge("shoal_operator_cluster_desired_workers", "Worker replicas wanted.", _CLUSTER)
_WORKERS = Gauge("shoal_operator_cluster_ready_workers", "Worker replicas ready.", _CLUSTER)

_SERVICE = ["service_namespace", "shoal_service"]  # and `service` too
_ENDPOINTS = Gauge("shoal_operator_service_endpoints", "Pods that take its requests.", _SERVICE)
_TROUBLED = Gauge("shoal_operator_service_degraded", "1 if the service is Degraded.", _SERVICE)


def observe_cluster(key: tuple[str, str], status: ClusterStatus) -> None:
    _READY.labels(*key).set(holds(status.conditions, "Ready"))
    _DEGRADED.labels(*key).set(holds(status.conditions, "Degraded"))
    _DESIRED.labels(*key).set(status.desired_worker_replicas)
    _WORKERS.labels(*key).set(status.ready_worker_replicas)


def forget_cluster(key: tuple[str, str]) -> None:
    for gauge in (_READY, _DEGRADED, _DESIRED, _WORKERS):
        gauge.labels(*key)  # older clients refuse to remove what is not there
        gauge.remove(*key)


def observe_service(key: tuple[str, str], status: ServiceStatus) -> None:
    _ENDPOINTS.labels(*key).set(status.num_serve_endpoints)
    _TROUBLED.labels(*key).set(holds(status.conditions, "Degraded"))


def forget_service(key: tuple[str, str]) -> None:
    for gauge in (_ENDPOINTS, _TROUBLED):
        gauge.labels(*key)
        gauge.remove(*key)
