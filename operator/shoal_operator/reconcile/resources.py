"""Where the API server keeps each kind of object that the operator reads or writes."""

from __future__ import annotations

from dataclasses import dataclass

from shoal_operator.render.gangs import POD_GROUP_APIS
from shoal_operator.render.workloads import VERSIONS
from shoal_operator.spec.fields import API_VERSION, Json
from shoal_operator.spec.kinds import KINDS


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str


def qualified(kind: str, api_version: str) -> str:
    """The key in RESOURCES of a kind that several APIs have."""
    return f"{kind}.{api_version}"


def kind_of(body: Json) -> str:
    key = qualified(body["kind"], body.get("apiVersion", ""))
    return key if key in RESOURCES else str(body["kind"])


RESOURCES = {
    **{name: Resource(API_VERSION, kind.plural) for name, kind in KINDS.items()},
    "Job": Resource("batch/v1", "jobs"),
    "Pod": Resource("v1", "pods"),
    "Service": Resource("v1", "services"),
    "Secret": Resource("v1", "secrets"),
    "Event": Resource("v1", "events"),
    "Lease": Resource("coordination.k8s.io/v1", "leases"),
    "PersistentVolumeClaim": Resource("v1", "persistentvolumeclaims"),
    "PodDisruptionBudget": Resource("policy/v1", "poddisruptionbudgets"),
    "NetworkPolicy": Resource("networking.k8s.io/v1", "networkpolicies"),
    "PriorityClass": Resource("scheduling.k8s.io/v1", "priorityclasses"),
    **{qualified("PodGroup", api): Resource(api, "podgroups") for api in POD_GROUP_APIS.values()},
    **{
        qualified(kind, api): Resource(api, plural)
        for api in VERSIONS
        for kind, plural in (
            ("Workload", "workloads"),
            ("ResourceFlavor", "resourceflavors"),
            ("WorkloadPriorityClass", "workloadpriorityclasses"),
        )
    },
}
