"""Reads ShoalClusters and ShoalJobs from the API server's JSON, and checks what a CRD cannot."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import msgspec

from shoal_operator.spec.cluster import (
    AutoscalerOptions,
    ClusterSpec,
    GroupSpec,
    HeadGroupSpec,
    WorkerGroupSpec,
)
from shoal_operator.spec.fields import InvalidSpec, Json, to_json
from shoal_operator.spec.job import JobSpec
from shoal_operator.spec.node import NodeSpec, is_known_param, resolve_node, without_nulls
from shoal_operator.spec.queueing import queue_labels
from shoal_operator.spec.status import ClusterStatus, JobStatus

HEAD = ""  # the head's key among the groups' names

ROTATE_ANNOTATION = "shoal.dev/rotate-token"
# Further Services that lead to the head, with commas between them. Its certificate names them.
ALIASES_ANNOTATION = "shoal.dev/head-aliases"

T = TypeVar("T")


@dataclass(frozen=True)
class Identity:
    kind: str
    namespace: str
    name: str
    uid: str
    generation: int

    @classmethod
    def of(cls, body: Json) -> Identity:
        meta = body["metadata"]
        return cls(body["kind"], meta["namespace"], meta["name"], meta["uid"], meta["generation"])

    def owns(self, body: Json) -> bool:
        return any(each["uid"] == self.uid for each in body["metadata"].get("ownerReferences", []))


@dataclass(frozen=True)
class Group:
    name: str
    spec: GroupSpec
    node: NodeSpec
    revision: str  # changes when the group's pods must be replaced

    @property
    def title(self) -> str:
        return "The head" if self.name == HEAD else f"Group {self.name}"

    @property
    def image(self) -> str:
        return str(self.spec.template["spec"]["containers"][0].get("image"))


@dataclass(frozen=True)
class WorkerGroup(Group):
    spec: WorkerGroupSpec


@dataclass(frozen=True)
class Cluster:
    id: Identity
    spec: ClusterSpec
    status: ClusterStatus
    head: Group
    workers: list[WorkerGroup]
    rotation_request: str = ""
    labels: dict[str, str] = field(default_factory=dict)  # those that concern queues
    aliases: list[str] = field(default_factory=list)

    @property
    def groups(self) -> list[Group]:
        return [self.head, *self.workers]

    @property
    def has_inherited_image(self) -> bool:
        return self.status.inherited_image == self.head.image

    @property
    def encryption(self) -> Literal["Managed", "Secret", "Inherited", "Disabled"]:
        enabled = self.spec.encryption.enabled
        if self.spec.tls is not None:
            return "Secret"
        if enabled is None and self.has_inherited_image:
            return "Inherited"
        return "Disabled" if enabled is False else "Managed"

    @property
    def cohort(self) -> str:
        """Pods of different cohorts cannot talk to each other, so no update can roll through them.

        The earlier operator's pods have none, and neither have those that are made to match them.
        """
        if self.has_inherited_image and self.spec.encryption.enabled is None:
            return ""
        return digest(
            [_shared(self.spec, self.head.node), self.encryption, self.has_inherited_image]
        )


@dataclass(frozen=True)
class Job:
    id: Identity
    spec: JobSpec
    status: JobStatus
    cluster_spec: Json | None  # as the user wrote it
    labels: dict[str, str] = field(default_factory=dict)  # those that concern queues


def read_cluster(body: Json) -> Cluster:
    spec = read_as(body.get("spec", {}), ClusterSpec, "spec")
    head, workers = resolve_groups(spec, "spec")
    annotations = body["metadata"].get("annotations", {})
    request = annotations.get(ROTATE_ANNOTATION, "")
    aliases = re.findall(r"[-a-z0-9]+", annotations.get(ALIASES_ANNOTATION, ""))
    status, labels = cluster_status(body), queue_labels(body)
    return Cluster(Identity.of(body), spec, status, head, workers, request, labels, aliases)


def read_groups(body: Json) -> tuple[Group, list[WorkerGroup]]:
    return resolve_groups(read_as(body.get("spec", {}), ClusterSpec, "spec"), "spec")


def cluster_status(body: Json) -> ClusterStatus:
    return msgspec.convert(body.get("status", {}), ClusterStatus)


def read_job(body: Json) -> Job:
    spec = read_as(body.get("spec", {}), JobSpec, "spec")
    cluster_spec = body["spec"].get("rayClusterSpec")
    return Job(Identity.of(body), spec, job_status(body), cluster_spec, queue_labels(body))


def job_status(body: Json) -> JobStatus:
    return msgspec.convert(body.get("status", {}), JobStatus)


def check_job(spec: JobSpec, path: str = "spec") -> None:
    own = spec.ray_cluster_spec
    if (own is None) == (not spec.cluster_selector):
        raise InvalidSpec(f"{path} needs either rayClusterSpec or clusterSelector.")
    if spec.ttl_seconds_after_finished and not spec.shutdown_after_job_finishes:
        raise InvalidSpec(f"{path}.ttlSecondsAfterFinished needs shutdownAfterJobFinishes.")
    spec.check_submission(path)
    spec.runtime_env_json(path)
    spec.resources(path)
    if strategy := spec.deletion_strategy:
        strategy.check(
            f"{path}.deletionStrategy", spec.shutdown_after_job_finishes, own is not None
        )
    if own is not None:
        resolve_groups(own, f"{path}.rayClusterSpec")


def resolve_groups(spec: ClusterSpec, path: str) -> tuple[Group, list[WorkerGroup]]:
    node = resolve_node(spec.head_group_spec, f"{path}.headGroupSpec")
    if len(set(node.ports.values())) < len(node.ports):
        raise InvalidSpec(f"{path}.headGroupSpec.rayStartParams gives one port to two listeners.")
    service_ports = spec.head_group_spec.head_service.spec.get("ports", [])
    read_as(service_ports, list[Json], f"{path}.headGroupSpec.headService.spec.ports")
    if spec.tls is not None and spec.encryption.enabled is False:
        raise InvalidSpec(f"{path}.tls is set, but {path}.encryption.enabled is false.")
    shared = _shared(spec, node)
    journal = {"journal": spec.journal.enabled, "claim": spec.journal.claim_name}
    head = Group(
        HEAD, spec.head_group_spec, node, _revision(spec.head_group_spec, shared | journal)
    )
    workers: dict[str, WorkerGroup] = {}
    for index, group in enumerate(spec.worker_group_specs):
        name, where = group.group_name, f"{path}.workerGroupSpecs[{index}]"
        if name in workers:
            raise InvalidSpec(f"{where} is the second group named {name!r}.")
        if group.max_replicas is not None and group.min_replicas > group.max_replicas:
            raise InvalidSpec(f"{where}.minReplicas is above maxReplicas.")
        revision = _revision(group, shared | {"hosts": group.num_of_hosts})
        workers[name] = WorkerGroup(name, group, resolve_node(group, where), revision)
    return head, list(workers.values())


def ignored_fields(spec: ClusterSpec) -> list[str]:
    """The paths, below the spec, of KubeRay's fields that are accepted but do nothing."""
    paths = [] if spec.ray_version is None else ["rayVersion"]
    for option in msgspec.structs.fields(AutoscalerOptions):
        if option.default is None and getattr(spec.autoscaler_options, option.name) is not None:
            paths.append(f"autoscalerOptions.{option.encode_name}")
    groups: dict[str, GroupSpec] = {"headGroupSpec": spec.head_group_spec}
    groups |= {f"workerGroupSpecs[{i}]": group for i, group in enumerate(spec.worker_group_specs)}
    for path, group in groups.items():
        paths += [
            f"{path}.rayStartParams.{name}"
            for name in group.ray_start_params
            if not is_known_param(name, isinstance(group, HeadGroupSpec))
        ]
    return paths


def digest(value: Any, length: int = 10) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def _shared(spec: ClusterSpec, head: NodeSpec) -> Json:
    """What all the pods of a cluster must agree on."""
    return {
        "secret": spec.auth_options.secret_name,
        "key": spec.auth_options.secret_key,
        "tls": to_json(spec.tls),
        "port": head.ports["port"],
    }


def _revision(group: GroupSpec, more: Json) -> str:
    # Of what the user wrote and not of the pod it makes, so that a new operator restarts nothing.
    written = {
        "template": without_nulls(group.template),
        "params": {name: str(value) for name, value in group.ray_start_params.items()},
        "resources": {name: str(value) for name, value in group.resources.items()},
        "labels": group.labels,
    }
    return digest({key: value for key, value in (written | more).items() if value})


def read_as(value: Any, kind: type[T], path: str) -> T:
    try:
        return msgspec.convert(without_nulls(value), kind)
    except msgspec.ValidationError as error:
        text = str(error)
        raise InvalidSpec(
            f"{text.replace('`$', f'`{path}')}." if "`$" in text else f"{path}: {text}."
        ) from None
