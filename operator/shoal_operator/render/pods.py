"""Makes a pod from a group's template. What the template sets is kept, and the rest filled in."""

from __future__ import annotations

from shoal_operator.render import names, volumes
from shoal_operator.render.command import START_COMMAND, set_command
from shoal_operator.render.credentials import (
    ENCRYPTION_VARIABLE,
    credential_variables,
    mount_credentials,
)
from shoal_operator.render.network import PORT_NAMES, endpoints
from shoal_operator.render.security import restrict
from shoal_operator.render.site import Site
from shoal_operator.spec.fields import Json
from shoal_operator.spec.node import without_nulls
from shoal_operator.spec.objects import HEAD, Cluster, Group, WorkerGroup

JOURNAL_DIR = "/var/lib/shoal"
_DISPOSABLE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"


def render_pod(cluster: Cluster, group: Group, site: Site, serial: int = 0, host: int = 0) -> Json:
    template: Json = without_nulls(group.spec.template)  # which also copies it
    pod, is_head = template["spec"], group.name == HEAD
    container = pod["containers"][0]
    container.setdefault("name", "shoal")
    container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    pod["terminationGracePeriodSeconds"] = group.node.grace_period_s
    # A Service named `shoal` would otherwise set SHOAL_* variables in every pod.
    pod.setdefault("enableServiceLinks", False)
    if "serviceAccountName" not in pod and "serviceAccount" not in pod:
        pod.setdefault("automountServiceAccountToken", False)

    start = _start_command(cluster, group)
    _set_environment(container, cluster, group, start)
    set_command(pod, start)
    _add_ports(container, group)
    _add_probes(container, group)
    _add_volumes(pod, cluster, is_head)
    # An inherited image may keep packages in its own home.
    if volumes.needs_home(pod) and not cluster.has_inherited_image:
        _default_variable(container, "HOME", volumes.HOME_DIR)
    scratch = volumes.add_scratch(pod, cluster, group)
    if limit_bytes := volumes.disk_limit_bytes(pod, cluster, group):
        _default_variable(container, "SHOAL_DISK_LIMIT_BYTES", str(limit_bytes))
    restrict(pod, site.pod_user, mounts_journal=is_head and cluster.spec.journal.enabled)

    metadata = _metadata(cluster, group, template.get("metadata", {}), serial, host)
    # Admission webhooks may put their own containers first.
    metadata["annotations"][names.CONTAINER_ANNOTATION] = container["name"]
    if scratch:  # the cluster autoscaler would otherwise keep the pod's machine for ever
        metadata["annotations"].setdefault(_DISPOSABLE_VOLUMES, ",".join(scratch))
    # A stray key in the template stays, for the dry run to report.
    return template | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}


def listeners(group: Group) -> dict[str, int]:
    """The ports that the group's pods listen on, by the option that sets them."""
    ports = group.node.ports
    return ports if group.name == HEAD else {"metrics-export-port": ports["metrics-export-port"]}


def _metadata(cluster: Cluster, group: Group, written: Json, serial: int, host: int) -> Json:
    labels = names.selector(cluster.id, group.name) | {names.REVISION_LABEL: group.revision}
    annotations = written.get("annotations", {}) | {names.COHORT_ANNOTATION: cluster.cohort}
    if isinstance(group, WorkerGroup):
        name = names.worker_pod(cluster.id, group.name, serial, host)
        labels |= {names.SERIAL_LABEL: str(serial), names.HOST_LABEL: str(host)}
        annotations[names.HOSTS_ANNOTATION] = str(group.spec.num_of_hosts)
    else:
        name = names.head_pod(cluster.id)
    ours = names.metadata(cluster.id, name)
    labels = group.spec.labels | written.get("labels", {}) | ours["labels"] | labels
    kept = {key: value for key, value in written.items() if key != "generateName"}
    return kept | ours | {"labels": labels, "annotations": annotations}


def _head_address(cluster: Cluster, group: Group) -> str:
    if group.name != HEAD:
        return endpoints(cluster)["head"]
    # Not every network lets a pod reach itself through its Service. The pod's family of
    # addresses is not known yet, and Shoal takes brackets round either.
    return f"[$(POD_IP)]:{cluster.head.node.ports['port']}"


def _start_command(cluster: Cluster, group: Group) -> list[str]:
    options: dict[str, object] = {"node-ip-address": "$(POD_IP)", "node-name": "$(POD_NAME)"}
    if group.name == HEAD:
        role = ["--head"]
        # Below the volume's root, which may hold lost+found.
        options["journal-dir"] = f"{JOURNAL_DIR}/journal"
    else:
        role = [f"--address={_head_address(cluster, group)}"]
    options |= listeners(group) | group.node.options
    return ["shoal", "start", "--block", *role, *(f"--{k}={v}" for k, v in options.items())]


def _set_environment(container: Json, cluster: Cluster, group: Group, start: list[str]) -> None:
    first: list[Json] = [
        {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        *credential_variables(cluster),
        {"name": "SHOAL_ADDRESS", "value": _head_address(cluster, group)},
    ]
    # A variable can refer only to those before it.
    last = [{"name": START_COMMAND, "value": " ".join(start)}]
    ours = [variable["name"] for variable in first + last] + [ENCRYPTION_VARIABLE]
    written = [each for each in container.get("env", []) if each.get("name") not in ours]
    container["env"] = first + written + last


def _default_variable(container: Json, name: str, value: str) -> None:
    if not any(each.get("name") == name for each in container["env"]):
        container["env"].insert(0, {"name": name, "value": value})


def _add_ports(container: Json, group: Group) -> None:
    ports = container.setdefault("ports", [])
    for option, number in listeners(group).items():
        name = PORT_NAMES[option]
        if not any(p.get("name") == name or p.get("containerPort") == number for p in ports):
            ports.append({"name": name, "containerPort": number})


def _add_probes(container: Json, group: Group) -> None:
    def get(path: str) -> Json:
        return {"httpGet": {"path": path, "port": group.node.ports["metrics-export-port"]}}

    # The gateway is the last part of a head to come up, and the first that users need.
    gateway = {"tcpSocket": {"port": group.node.ports["client-port"]}}
    started = gateway if group.name == HEAD else get("/healthz")
    for name, action, period_s, failures in (
        ("startupProbe", started, 1, 1800),
        ("readinessProbe", get("/readyz"), 2, 5),
        ("livenessProbe", get("/healthz"), 10, 12),  # a kill loses work, so it is slow to decide
    ):
        timing = {"periodSeconds": period_s, "timeoutSeconds": 5, "failureThreshold": failures}
        container.setdefault(name, action | timing)


def _add_volumes(pod: Json, cluster: Cluster, is_head: bool) -> None:
    if is_head:
        claim = {"persistentVolumeClaim": {"claimName": names.journal_claim(cluster)}}
        source = claim if cluster.spec.journal.enabled else {"emptyDir": {}}
        volumes.mount(pod, "shoal-journal", JOURNAL_DIR, source)
    mount_credentials(pod, cluster)
    volumes.add_shared_memory(pod)
