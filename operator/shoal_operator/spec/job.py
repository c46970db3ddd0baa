"""The spec of a ShoalJob. It follows KubeRay's RayJob, so that a manifest moves over."""

from __future__ import annotations

import json
from typing import Annotated

import msgspec

from shoal.model.yaml_text import UnreadableYaml, read_yaml
from shoal_operator.spec.cluster import ClusterSpec
from shoal_operator.spec.fields import Count, InvalidSpec, Section, doc, schema
from shoal_operator.spec.node import parse_resources

# A selector with one of these keys names the cluster.
CLUSTER_NAME_KEYS = ("shoal.dev/cluster", "ray.io/cluster")


def _fixed(name: str) -> tuple[str, str]:
    same = f"has(oldSelf.{name}) && self.{name} == oldSelf.{name}"
    return f"has(self.{name}) ? {same} : !has(oldSelf.{name})", f"{name} cannot change"


class JobSpec(Section, frozen=True):
    rules = {
        "has(self.rayClusterSpec)"
        " != (has(self.clusterSelector) && size(self.clusterSelector) > 0)": (
            "give either rayClusterSpec or clusterSelector"
        ),
        "!has(self.ttlSecondsAfterFinished) || self.ttlSecondsAfterFinished == 0"
        " || (has(self.shutdownAfterJobFinishes) && self.shutdownAfterJobFinishes)": (
            "ttlSecondsAfterFinished needs shutdownAfterJobFinishes"
        ),
        **dict(map(_fixed, ("entrypoint", "runtimeEnvYAML", "jobId", "clusterSelector"))),
    }

    entrypoint: Annotated[str, doc("The shell command to run.", min_length=1)]
    runtime_env_yaml: Annotated[str, doc("The job's runtime environment, as YAML text.")] = (
        msgspec.field(default="", name="runtimeEnvYAML")
    )
    ray_cluster_spec: Annotated[
        ClusterSpec | None, doc("A cluster to create for the job, a new one for each attempt.")
    ] = None
    cluster_selector: Annotated[
        dict[str, Annotated[str, schema(maxLength=253)]],
        doc(
            "An existing cluster in this namespace: `shoal.dev/cluster: NAME`, or labels that "
            "match exactly one ShoalCluster.",
            max_length=16,
        ),
    ] = {}
    shutdown_after_job_finishes: Annotated[
        bool, doc("Deletes the job's own cluster at the end. An existing cluster is never deleted.")
    ] = False
    ttl_seconds_after_finished: Annotated[
        Count, doc("How long the job's own cluster, and so its pods' logs, are kept after the end.")
    ] = 0
    active_deadline_seconds: Annotated[
        Count,
        doc("Stops and fails the job this long after it started, retries included. 0 is never."),
    ] = 0
    pre_running_deadline_seconds: Annotated[
        Count, doc("Fails an attempt whose entrypoint has not started in this time. 0 is never.")
    ] = 3600
    head_timeout_seconds: Annotated[
        int, doc("Fails an attempt whose head has not answered for this long.", ge=1)
    ] = 600
    backoff_limit: Annotated[Count, doc("How many times a failed attempt is retried.")] = 0
    suspend: Annotated[
        bool, doc("Stops the job and deletes its own cluster. Unset, the job starts anew.")
    ] = False
    job_id: Annotated[
        str, doc("The submission id. Later attempts add their number. Generated if left out.")
    ] = ""
    metadata: Annotated[dict[str, str], doc("Stored with the submission.")] = {}
    entrypoint_num_cpus: Annotated[float, doc("CPUs that the entrypoint holds.", ge=0)] = 0
    entrypoint_num_gpus: Annotated[float, doc("GPUs that the entrypoint holds.", ge=0)] = 0
    entrypoint_resources: Annotated[
        str, doc("Other resources that the entrypoint holds, as a JSON object.")
    ] = ""

    def runtime_env_json(self) -> str:
        try:
            environment = read_yaml(self.runtime_env_yaml) or {}
        except UnreadableYaml as error:
            raise InvalidSpec(f"spec.runtimeEnvYAML, {error}.") from None
        if not isinstance(environment, dict):
            raise InvalidSpec("spec.runtimeEnvYAML must be a mapping, such as `pip: [requests]`.")
        return json.dumps(environment)

    def resources(self) -> dict[str, float]:
        resources = parse_resources(self.entrypoint_resources or "{}", "spec.entrypointResources")
        named = {"CPU": self.entrypoint_num_cpus, "GPU": self.entrypoint_num_gpus}
        return resources | {name: amount for name, amount in named.items() if amount}
