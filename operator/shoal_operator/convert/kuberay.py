"""Converts one RayCluster or RayJob, and notes each field that does not carry over as it is."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from shoal_operator.render import names
from shoal_operator.render.command import START_COMMAND
from shoal_operator.spec.cluster import AutoscalerOptions, ClusterSpec
from shoal_operator.spec.crd import PRESERVE, schema_of
from shoal_operator.spec.fields import API_VERSION, InvalidSpec, Json
from shoal_operator.spec.job import JobSpec
from shoal_operator.spec.node import is_known_param, without_nulls
from shoal_operator.spec.objects import check_manifest

KINDS = {"RayCluster": "ShoalCluster", "RayJob": "ShoalJob"}
POD_LABELS = {
    "ray.io/cluster": names.CLUSTER_LABEL,
    "ray.io/node-type": names.NODE_TYPE_LABEL,
    "ray.io/group": names.GROUP_LABEL,
}
_SCHEDULER_PREFIXES = ("kueue.x-k8s.io/", "volcano.sh/", "kai.scheduler/", "yunikorn.apache.org/")
_NO_SUBMITTER = "the operator submits the job itself, from no pod"
_FEWER_SETTINGS = "kept, but Shoal has only some of Ray's settings, and ignores the others"
_OWN_TLS = (
    "kept, but it does nothing: Shoal encrypts by default. Name certificates of your own in "
    "tls.secretName, or set encryption.enabled to false"
)
_WHY_DROPPED = {
    "rayVersion": "the image decides the version",
    "submitterPodTemplate": _NO_SUBMITTER,
    "submitterConfig": _NO_SUBMITTER,
    "submissionMode": _NO_SUBMITTER,
    "deletionStrategy": "use shutdownAfterJobFinishes",
    "enableIngress": "write an Ingress for the head's Service",
    "managedBy": "only Shoal's operator manages it",
}


@dataclass
class Conversion:
    image: str | None = None
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # the result will not run as it stands

    def convert(self, source: Json) -> Json:
        source = without_nulls(source)
        kind, spec = KINDS[source["kind"]], _mapping(source, "spec")
        metadata = self._metadata(_mapping(source, "metadata"))
        if not (metadata.get("name") or metadata.get("generateName")):
            self.errors.append("metadata.name is missing.")
        for key in sorted(source.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}):
            self._dropped(key, "Shoal has no such field")
        if kind == "ShoalJob":
            self._job(spec)
        else:
            self._cluster(spec, "spec")
        self._prune(spec, schema_of(JobSpec if kind == "ShoalJob" else ClusterSpec), "spec")
        result = {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}
        try:
            check_manifest(result)
        except InvalidSpec as error:
            if kind == "ShoalCluster" or spec.get("entrypoint"):  # else it has been said
                self.errors.append(str(error))
        return result

    def _dropped(self, path: str, why: str) -> None:
        self.notes.append(f"{path}: dropped: {why}")

    def _metadata(self, source: Json) -> Json:
        """Leaves behind what an API server added, as in the output of `kubectl get`."""
        written = ("name", "generateName", "namespace", "labels", "annotations")
        metadata = {key: value for key, value in source.items() if key in written}
        for key in ("finalizers", "ownerReferences"):
            if source.get(key):
                self._dropped(f"metadata.{key}", "they belong to the old object")
        _mapping(metadata, "annotations").pop("kubectl.kubernetes.io/last-applied-configuration", 0)
        for section in ("labels", "annotations"):
            entries = _mapping(metadata, section)
            for key in list(entries):
                if key.startswith("ray.io/"):
                    del entries[key]
                    self._dropped(f"metadata.{section}[{key}]", "only KubeRay reads it")
                elif key.startswith(_SCHEDULER_PREFIXES):
                    self.notes.append(
                        f"metadata.{section}[{key}]: kept, but Shoal does not queue or "
                        "gang-schedule: put it, and schedulerName, in the pod templates"
                    )
        return {key: value for key, value in metadata.items() if value != {}}

    def _job(self, spec: Json) -> None:
        if "rayClusterSpec" in spec and spec.get("clusterSelector"):
            del spec["rayClusterSpec"]
            self._dropped("spec.rayClusterSpec", "clusterSelector chooses the cluster")
        self._cluster(_mapping(spec, "rayClusterSpec"), "spec.rayClusterSpec")
        selector = _mapping(spec, "clusterSelector")
        if "ray.io/cluster" in selector:
            selector[names.CLUSTER_LABEL] = selector.pop("ray.io/cluster")
        if spec.get("jobId") == "":
            del spec["jobId"]
        if spec.get("ttlSecondsAfterFinished") and not spec.get("shutdownAfterJobFinishes"):
            del spec["ttlSecondsAfterFinished"]
            self._dropped("spec.ttlSecondsAfterFinished", "it needs shutdownAfterJobFinishes")
        if not spec.get("entrypoint"):
            self.errors.append(
                "spec.entrypoint is missing, and Shoal has no InteractiveMode. Add one, or create "
                "a ShoalCluster and use `shoal job submit`."
            )

    def _cluster(self, spec: Json, path: str) -> None:
        options = _mapping(spec, "autoscalerOptions")
        for key in list(options):
            if PRESERVE in schema_of(AutoscalerOptions)["properties"].get(key, {}):
                del options[key]
                self._dropped(f"{path}.autoscalerOptions.{key}", "autoscaling needs no sidecar")
        if spec.pop("rayVersion", None) is not None:
            self._dropped(f"{path}.rayVersion", _WHY_DROPPED["rayVersion"])
        auth = _mapping(spec, "authOptions")
        if auth.get("mode", "token") != "token":
            del auth["mode"]
            self._dropped(f"{path}.authOptions.mode", "Shoal always asks for a token")
        if auth.get("secretName"):
            auth.setdefault("secretKey", "auth_token")
        self._journal(spec, f"{path}.gcsFaultToleranceOptions")

        head = _mapping(spec, "headGroupSpec")
        self._group(head, f"{path}.headGroupSpec", on_head=True)
        service = _mapping(_mapping(head, "headService"), "metadata")
        service_spec = _mapping(_mapping(head, "headService"), "spec")
        self._check_ports(service_spec, "port", f"{path}.headGroupSpec.headService.spec")
        if service.get("name"):
            self.notes.append(
                f"{path}.headGroupSpec.headService.metadata.name: kept, as a second Service beside "
                "NAME-head-svc"
            )
        for index, group in _mappings(spec, "workerGroupSpecs"):
            where = f"{path}.workerGroupSpecs[{index}]"
            self._group(group, where, on_head=False)
            if _mapping(group, "scaleStrategy").pop("workersToDelete", None):
                self._dropped(f"{where}.scaleStrategy.workersToDelete", "it names KubeRay's pods")
            if group.get("numOfHosts", 1) != 1:
                self.notes.append(
                    f"{where}.numOfHosts: kept, but a webhook that sets up KubeRay's pods, such as "
                    "the one for TPUs, will not know Shoal's"
                )

    def _journal(self, spec: Json, path: str) -> None:
        options = _mapping(spec, "gcsFaultToleranceOptions")
        spec.pop("gcsFaultToleranceOptions", None)
        storage = _mapping(options, "storage")
        options.pop("storage", None)
        carried = ("size", "storageClassName", "claimName")
        if journal := {key: storage.pop(key) for key in carried if key in storage}:
            spec["journal"] = journal
        for key in [*options, *(f"storage.{key}" for key in storage)]:
            self._dropped(f"{path}.{key}", "the head keeps its own journal on a claim")

    def _group(self, group: Json, path: str, on_head: bool) -> None:
        params = _mapping(group, "rayStartParams")
        for name in list(params):
            if not is_known_param(name, on_head):
                del params[name]
                self._dropped(f"{path}.rayStartParams.{name}", "Shoal needs no such option")
        if "system-config" in params:
            self.notes.append(f"{path}.rayStartParams.system-config: {_FEWER_SETTINGS}")
        if not params:
            group.pop("rayStartParams", None)
        if "template" in group:
            group["template"] = self._rename_labels(group["template"], f"{path}.template")
        pod, path = _mapping(_mapping(group, "template"), "spec"), f"{path}.template.spec"
        containers = _mappings(pod, "containers")
        for index, container in containers:
            self._check_ports(container, "containerPort", f"{path}.containers[{index}]")
        if containers:
            image = containers[0][1].get("image")
            self._node_container(containers[0][1], f"{path}.containers[0]", params)
            for _, other in containers[1:] + _mappings(pod, "initContainers"):
                if self.image and other.get("image") == image:
                    other["image"] = self.image
        for key, first in (("initContainers", 0), ("containers", 1)):
            for index, other in _mappings(pod, key)[first:]:
                if re.search(r"\bray (health-check|status|job)\b", _command_line(other)):
                    self.notes.append(f"{path}.{key}[{index}]: kept, but it runs the `ray` command")

    def _check_ports(self, owner: Json, key: str, path: str) -> None:
        """Shoal's CRD has no schema for these, so only the pod or the Service would be refused."""
        for index, port in _mappings(owner, "ports"):
            if isinstance(port.get(key), str):
                self.errors.append(f"{path}.ports[{index}].{key} must be a number, without quotes.")

    def _node_container(self, container: Json, path: str, params: Json) -> None:
        if self.image:
            container["image"] = self.image
        else:
            self.notes.append(
                f"{path}.image: kept, but {container.get('image')} must have Shoal installed "
                "(--image replaces it)"
            )
        if re.search(r"\bray start\b", _command_line(container)):
            for key in ("command", "args"):
                if container.pop(key, None):
                    self._dropped(f"{path}.{key}", f"it runs `ray start`; use ${START_COMMAND}")
        for key in ("command", "args"):
            if isinstance(container.get(key), list):
                container[key] = [_own_start(word) for word in container[key]]
        for owner, where, keys in (
            (container, path, ("startupProbe", "readinessProbe", "livenessProbe")),
            (_mapping(container, "lifecycle"), f"{path}.lifecycle", ("postStart", "preStop")),
        ):
            for key in keys:
                if re.search(r"\bray (st|health)|raylet|gcs_healthz|52365", str(owner.get(key))):
                    del owner[key]
                    self._dropped(f"{where}.{key}", "it calls Ray; Shoal probes and stops itself")
        if container.get("lifecycle") == {}:
            del container["lifecycle"]
        for _, variable in _mappings(container, "env"):
            if str(variable.get("name")).startswith(("RAY_USE_TLS", "RAY_TLS_")):
                self.notes.append(f"{path}.env[{variable['name']}]: {_OWN_TLS}")
            elif str(variable.get("name")).startswith("RAY_"):
                self.notes.append(f"{path}.env[{variable['name']}]: {_FEWER_SETTINGS}")
        for index, mount in _mappings(container, "volumeMounts"):
            if mount.get("mountPath") == "/tmp/ray" and "temp-dir" not in params:
                self.notes.append(
                    f"{path}.volumeMounts[{index}]: kept, but Shoal writes nothing to /tmp/ray "
                    "unless rayStartParams has `temp-dir: /tmp/ray`"
                )

    def _rename_labels(self, value: Any, path: str) -> Any:
        """In affinities and the downward API, which name the labels that KubeRay gave its pods."""
        if isinstance(value, dict):
            return {
                self._rename_labels(key, path): self._rename_labels(item, f"{path}.{key}")
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self._rename_labels(item, f"{path}[{i}]") for i, item in enumerate(value)]
        for old, new in POD_LABELS.items():
            if value in (old, f"metadata.labels['{old}']"):
                self.notes.append(f"{path}: changed: {old} is now {new}")
                return value.replace(old, new)
        return value

    def _prune(self, value: Any, schema: Json, path: str) -> None:
        if isinstance(value, list) and "items" in schema:
            for index, item in enumerate(value):
                self._prune(item, schema["items"], f"{path}[{index}]")
        elif isinstance(value, dict) and "properties" in schema and PRESERVE not in schema:
            for key in list(value):
                if key in schema["properties"]:
                    self._prune(value[key], schema["properties"][key], f"{path}.{key}")
                else:
                    del value[key]
                    self._dropped(f"{path}.{key}", _WHY_DROPPED.get(key, "Shoal has no such field"))


def _own_start(word: Any) -> Any:
    if not isinstance(word, str):
        return word
    # With `exec` the node is the first process, and gets the SIGTERM that starts its drain.
    last = r"(^|[;&\n]\s*)(?:exec |eval )?\"?\$\{?KUBERAY_GEN_RAY_START_CMD\}?\"?\s*$"
    word = re.sub(last, rf"\1exec ${START_COMMAND}", word)
    return word.replace("KUBERAY_GEN_RAY_START_CMD", START_COMMAND)


def _command_line(container: Json) -> str:
    lists = [container.get(key) for key in ("command", "args")]
    return " ".join(str(word) for words in lists if isinstance(words, list) for word in words)


# A value of the wrong shape is passed over here, and named by the check at the end.
def _mapping(owner: Json, key: str) -> Json:
    value = owner.get(key)
    return value if isinstance(value, dict) else {}


def _mappings(owner: Json, key: str) -> list[tuple[int, Json]]:
    value = owner.get(key)
    items = enumerate(value if isinstance(value, list) else [])
    return [(index, item) for index, item in items if isinstance(item, dict)]
