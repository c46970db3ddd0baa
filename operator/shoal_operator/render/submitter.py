"""The Kubernetes Job that submits a ShoalJob in K8sJobMode, and the container of SidecarMode."""

from __future__ import annotations

import json

from shoal_operator.render import names, volumes
from shoal_operator.render.credentials import credential_variables, mount_credentials
from shoal_operator.render.network import endpoints
from shoal_operator.render.security import restrict
from shoal_operator.render.site import Site
from shoal_operator.spec.fields import Json
from shoal_operator.spec.job import JobSpec
from shoal_operator.spec.node import without_nulls
from shoal_operator.spec.objects import Cluster, Identity, Job, digest, read_cluster

CONTAINER = "ray-job-submitter"  # KubeRay's name, which people's scripts give to `kubectl logs`
_RESOURCES = {
    "requests": {"cpu": "100m", "memory": "128Mi"},
    "limits": {"cpu": "1", "memory": "512Mi"},
}
# A pod that is retried finds the job there, and only follows it.
_SUBMIT = """\
shoal job status -- "$RAY_JOB_SUBMISSION_ID" >/dev/null 2>&1 ||
  shoal job submit --no-wait --submission-id="$RAY_JOB_SUBMISSION_ID" "$@" || exit
shoal job logs --follow -- "$RAY_JOB_SUBMISSION_ID"
"""
# It must not end: the head pod would not be ready without it.
_FOLLOW = """\
pause=0
until shoal job logs --follow -- "$RAY_JOB_SUBMISSION_ID" 2>/dev/null; do
  sleep $((pause += pause < 30))
done
while sleep 3600; do :; done
"""
# PID 1 gets only the signals that it handles, and a shell handles them only in `wait`.
_UNTIL_TERM = "trap 'exit {status}' TERM\n(\n{script}) &\nwait $!\n"


def submitter_name(job: Identity, attempt: int) -> str:
    # A Job's name becomes a label of its pods.
    return names.dns_label(job.name, f"-submit-{digest([job.uid, attempt], 5)}")


def render_submitter(
    job: Job, cluster: Cluster, metadata: dict[str, str], resources: dict[str, float], site: Site
) -> Json:
    """`metadata` and `resources` are those of the submission."""
    written = job.spec.submitter_pod_template or {"spec": {"containers": [{}]}}
    template: Json = without_nulls(written)  # which also copies it
    pod, head = template["spec"], without_nulls(cluster.head.spec.template)["spec"]
    container = pod["containers"][0]
    if "image" not in container and "imagePullSecrets" in head:
        pod.setdefault("imagePullSecrets", head["imagePullSecrets"])
    _fill_in(pod, cluster, job.status.job_id, endpoints(cluster)["client"])
    container["env"].insert(0, _literal("SHOAL_JOB_METADATA", json.dumps(metadata)))
    if not container.get("command"):
        container["command"] = _shell(_SUBMIT, status_on_term=143)
        container["args"] = [_escaped(word) for word in _arguments(job.spec, resources)]
    if volumes.has_read_only_root(pod):
        volumes.mount(pod, "shoal-tmp", "/tmp", {"emptyDir": {}})
    pod.setdefault("restartPolicy", "Never")
    pod.setdefault("enableServiceLinks", False)
    if "serviceAccountName" not in pod and "serviceAccount" not in pod:
        pod.setdefault("automountServiceAccountToken", False)
    restrict(pod, site.pod_user, mounts_journal=False)

    ours = names.metadata(job.id, submitter_name(job.id, job.status.attempt))
    labels = template.setdefault("metadata", {}).setdefault("labels", {})
    labels |= ours["labels"] | {names.SUBMITTER_LABEL: names.label_value(cluster.id.name)}
    retries = job.spec.submitter_config.backoff_limit if job.spec.submitter_config else 2
    spec = {"backoffLimit": retries, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": ours, "spec": spec}


def with_sidecar(cluster_spec: Json, namespace: str, name: str, submission_id: str) -> Json:
    """The spec of the cluster `name`, with a container in the head pod that prints the output."""
    metadata = {"namespace": namespace, "name": name, "uid": "", "generation": 0}
    cluster = read_cluster({"kind": "ShoalCluster", "metadata": metadata, "spec": cluster_spec})
    spec: Json = without_nulls(cluster_spec)
    head = spec["headGroupSpec"]["template"]["spec"]
    sidecar: Json = {"command": _shell(_FOLLOW, status_on_term=0)}
    if "securityContext" in head["containers"][0]:  # or a policy that admits the node may not
        sidecar["securityContext"] = head["containers"][0]["securityContext"]
    address = f"shoal://127.0.0.1:{cluster.head.node.ports['client-port']}"
    pod = {"containers": [sidecar], "volumes": head.setdefault("volumes", [])}
    _fill_in(pod, cluster, submission_id, address)
    head["containers"].append(sidecar)
    return spec


def _fill_in(pod: Json, cluster: Cluster, submission_id: str, address: str) -> None:
    container, node = pod["containers"][0], cluster.head.spec.template["spec"]["containers"][0]
    if "image" not in container:
        container |= {key: node[key] for key in ("image", "imagePullPolicy") if node.get(key)}
    container.setdefault("name", CONTAINER)
    container.setdefault("resources", _RESOURCES)
    container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    ours = [
        *credential_variables(cluster),
        _literal("SHOAL_ADDRESS", address),
        _literal("RAY_DASHBOARD_ADDRESS", endpoints(cluster)["dashboard"].partition("://")[2]),
        _literal("RAY_JOB_SUBMISSION_ID", submission_id),
        _literal("PYTHONUNBUFFERED", "1"),
    ]
    taken = [each["name"] for each in ours]
    container["env"] = ours + [v for v in container.get("env", []) if v.get("name") not in taken]
    mount_credentials(pod, cluster)


def _arguments(spec: JobSpec, resources: dict[str, float]) -> list[str]:
    custom, words = dict(resources), [f"--runtime-env-json={spec.runtime_env_json()}"]
    for name, option in (("CPU", "num-cpus"), ("GPU", "num-gpus")):
        if name in custom:
            words.append(f"--entrypoint-{option}={custom.pop(name)}")
    if "memory" in custom:
        words.append(f"--entrypoint-memory={int(custom.pop('memory'))}")
    if custom:
        words.append(f"--entrypoint-resources={json.dumps(custom)}")
    return [*words, "--", spec.entrypoint]


def _shell(script: str, status_on_term: int) -> list[str]:
    return ["/bin/sh", "-c", _UNTIL_TERM.format(script=script, status=status_on_term), "submitter"]


def _literal(name: str, value: str) -> Json:
    return {"name": name, "value": _escaped(value)}


def _escaped(text: str) -> str:
    """The kubelet expands `$(NAME)` in arguments and variables, and makes `$` of `$$`."""
    return text.replace("$", "$$")
