"""The spec of a ShoalJob. It follows KubeRay's RayJob, so that a manifest moves over."""

from __future__ import annotations

import json
from typing import Annotated, Literal

import msgspec

from shoal.model.yaml_text import UnreadableYaml, read_yaml
from shoal_operator.spec.cluster import ClusterSpec
from shoal_operator.spec.deletion import DeletionStrategy
from shoal_operator.spec.fields import Count, InvalidSpec, Json, Section, doc, schema
from shoal_operator.spec.node import parse_resources, read_template

# A selector with one of these keys names the cluster.
CLUSTER_NAME_KEYS = ("shoal.dev/cluster", "ray.io/cluster")


PRE_RUNNING_DEADLINE_S = 3600

Mode = Literal["HTTPMode", "K8sJobMode", "InteractiveMode", "SidecarMode"]
_INTERACTIVE = "(has(self.submissionMode) && self.submissionMode == 'InteractiveMode')"
_HAS_RULES = (
    "(has(self.deletionStrategy) && has(self.deletionStrategy.deletionRules)"
    " && size(self.deletionStrategy.deletionRules) > 0)"
)
# What only those who submit the job can give it.
SUBMISSION_FIELDS = (
    "entrypoint",
    "runtimeEnvYAML",
    "entrypointNumCpus",
    "entrypointNumGpus",
    "entrypointResources",
)


def _same(name: str) -> str:
    same = f"has(oldSelf.{name}) && self.{name} == oldSelf.{name}"
    return f"has(self.{name}) ? {same} : !has(oldSelf.{name})"


class SubmitterConfig(Section, frozen=True):
    backoff_limit: Annotated[Count, doc("How many times a failed submitter pod is retried.")] = 2


class History(Section, frozen=True):
    path: Annotated[
        str,
        doc(
            "A URL that fsspec knows, such as `s3://BUCKET/FOLDER`, or a folder on a volume of the "
            "head pod, which does the writing.",
            pattern=r"^(/|[A-Za-z][-+.A-Za-z0-9]*://)",
            max_length=2000,
        ),
    ]
    timeout_seconds: Annotated[
        int, doc("After this long the writing has failed, and the job goes on.", ge=1, le=86400)
    ] = 300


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
        "(has(self.entrypoint) && size(self.entrypoint) > 0) || has(self.submitterPodTemplate)"
        f" || {_INTERACTIVE}": (
            "entrypoint is required, except in InteractiveMode or with a submitterPodTemplate"
        ),
        f"!{_HAS_RULES} || !has(self.shutdownAfterJobFinishes) || !self.shutdownAfterJobFinishes": (
            "deletionRules replace shutdownAfterJobFinishes"
        ),
        f"!{_HAS_RULES} || has(self.rayClusterSpec) || self.deletionStrategy.deletionRules"
        ".all(rule, rule.policy in ['DeleteSelf', 'DeleteNone'])": (
            "deletionRules cannot delete from a cluster that is not the job's own"
        ),
        **{
            _same(name): f"{name} cannot change"
            for name in ("entrypoint", "runtimeEnvYAML", "clusterSelector", "submissionMode")
        },
        f"{_INTERACTIVE} || ({_same('jobId')})": "jobId cannot change",
        **{
            f"has(self.{name}) == has(oldSelf.{name})": f"{name} cannot be added or removed"
            for name in ("submitterPodTemplate", "submitterConfig")
        },
    }

    entrypoint: Annotated[
        str,
        doc("The shell command to run. Required, unless you or a submitter's command submit it."),
    ] = ""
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
        Count | None,
        doc(
            "Fails an attempt whose entrypoint has not started in this time. 0 is never. If left "
            "out it is an hour, and does not limit the wait for your submission in InteractiveMode."
        ),
    ] = None
    head_timeout_seconds: Annotated[
        int, doc("Fails an attempt whose head has not answered for this long.", ge=1)
    ] = 600
    backoff_limit: Annotated[Count, doc("How many times a failed attempt is retried.")] = 0
    suspend: Annotated[
        bool, doc("Stops the job and deletes its own cluster. Unset, the job starts anew.")
    ] = False
    job_id: Annotated[
        str,
        doc(
            "The submission id. Later attempts add their number. Generated if left out. In "
            "InteractiveMode, set it to the id of the job that you submit."
        ),
    ] = ""
    metadata: Annotated[dict[str, str], doc("Stored with the submission.")] = {}
    entrypoint_num_cpus: Annotated[float, doc("CPUs that the entrypoint holds.", ge=0)] = 0
    entrypoint_num_gpus: Annotated[float, doc("GPUs that the entrypoint holds.", ge=0)] = 0
    entrypoint_resources: Annotated[
        str, doc("Other resources that the entrypoint holds, as a JSON object.")
    ] = ""

    submission_mode: Annotated[
        Mode | None,
        doc(
            "Who submits the job: the operator (`HTTPMode`), a Kubernetes Job (`K8sJobMode`), you "
            "(`InteractiveMode`), or the operator, with the output in a container of the head pod "
            "(`SidecarMode`). If left out, `K8sJobMode` with a `submitterPodTemplate` or a "
            "`submitterConfig`, and else `HTTPMode`."
        ),
    ] = None
    submitter_pod_template: Annotated[
        Json | None,
        doc(
            "The pod of `K8sJobMode`. Its first container has by default the head's image, and a "
            "command that submits `entrypoint` and prints its output."
        ),
    ] = None
    submitter_config: Annotated[SubmitterConfig | None, doc("The Job of `K8sJobMode`.")] = None
    deletion_strategy: Annotated[
        DeletionStrategy | None, doc("What is deleted after the end, by how the job ended.")
    ] = None
    history: Annotated[
        History | None, doc("Where each attempt's history is written, before its cluster may go.")
    ] = None

    @property
    def has_submitter_fields(self) -> bool:
        return self.submitter_pod_template is not None or self.submitter_config is not None

    @property
    def mode(self) -> Mode:
        return self.submission_mode or ("K8sJobMode" if self.has_submitter_fields else "HTTPMode")

    def check_submission(self, path: str) -> None:
        mode, template = self.mode, self.submitter_pod_template
        if self.has_submitter_fields and mode != "K8sJobMode":
            raise InvalidSpec(
                f"{path}.submissionMode is {mode}, but submitterPodTemplate and submitterConfig "
                "are for K8sJobMode."
            )
        if mode == "SidecarMode" and self.ray_cluster_spec is None:
            raise InvalidSpec(f"{path}.submissionMode is SidecarMode, which needs rayClusterSpec.")
        unused, who = list(SUBMISSION_FIELDS), ""
        if mode == "InteractiveMode":
            unused, who = [*unused, "metadata", "backoffLimit"], "in InteractiveMode you submit"
        elif template is not None:
            container = read_template(template, f"{path}.submitterPodTemplate").containers[0]
            if container.args and not container.command:
                raise InvalidSpec(f"{path}.submitterPodTemplate has args, but no command.")
            who = "the submitter's command submits" if container.command else ""
        if not (who or self.entrypoint):
            raise InvalidSpec(f"{path}.entrypoint is missing.")
        for field in msgspec.structs.fields(self) if who else ():
            if field.encode_name in unused and getattr(self, field.name):
                raise InvalidSpec(f"{path}.{field.encode_name} would do nothing: {who} the job.")

    def runtime_env_json(self, path: str = "spec") -> str:
        try:
            environment = read_yaml(self.runtime_env_yaml) or {}
        except UnreadableYaml as error:
            raise InvalidSpec(f"{path}.runtimeEnvYAML, {error}.") from None
        if not isinstance(environment, dict):
            raise InvalidSpec(
                f"{path}.runtimeEnvYAML must be a mapping, such as `pip: [requests]`."
            )
        return json.dumps(environment)

    def resources(self, path: str = "spec") -> dict[str, float]:
        resources = parse_resources(
            self.entrypoint_resources or "{}", f"{path}.entrypointResources"
        )
        named = {"CPU": self.entrypoint_num_cpus, "GPU": self.entrypoint_num_gpus}
        return resources | {name: amount for name, amount in named.items() if amount}
