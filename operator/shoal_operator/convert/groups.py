"""Converts one group of a cluster: its start parameters and its pods' template."""

from __future__ import annotations

import re
from typing import Any

from shoal_operator.convert.conversion import Conversion, mapping, mappings
from shoal_operator.render import names
from shoal_operator.render.command import START_COMMAND
from shoal_operator.spec.fields import Json
from shoal_operator.spec.node import is_known_param

POD_LABELS = {
    "ray.io/cluster": names.CLUSTER_LABEL,
    "ray.io/node-type": names.NODE_TYPE_LABEL,
    "ray.io/group": names.GROUP_LABEL,
}
_FEWER_SETTINGS = "kept, but Shoal has only some of Ray's settings, and ignores the others"
_OWN_TLS = (
    "kept, but it does nothing: Shoal encrypts by default. Name certificates of your own in "
    "tls.secretName, or set encryption.enabled to false"
)


def convert_group(conversion: Conversion, group: Json, path: str, on_head: bool) -> None:
    params = mapping(group, "rayStartParams")
    for name in list(params):
        if not is_known_param(name, on_head):
            del params[name]
            conversion.dropped(f"{path}.rayStartParams.{name}", "Shoal needs no such option")
    if "system-config" in params:
        conversion.notes.append(f"{path}.rayStartParams.system-config: {_FEWER_SETTINGS}")
    if not params:
        group.pop("rayStartParams", None)
    if "template" in group:
        group["template"] = rename_labels(conversion, group["template"], f"{path}.template")
    pod, path = mapping(mapping(group, "template"), "spec"), f"{path}.template.spec"
    containers = mappings(pod, "containers")
    for index, container in containers:
        check_ports(conversion, container, "containerPort", f"{path}.containers[{index}]")
    if containers:
        image = containers[0][1].get("image")
        _node_container(conversion, containers[0][1], f"{path}.containers[0]", params)
        for _, other in containers[1:] + mappings(pod, "initContainers"):
            if conversion.image and other.get("image") == image:
                other["image"] = conversion.image
    for key, first in (("initContainers", 0), ("containers", 1)):
        for index, other in mappings(pod, key)[first:]:
            if re.search(r"\bray (health-check|status|job)\b", _command_line(other)):
                conversion.notes.append(
                    f"{path}.{key}[{index}]: kept, but it runs the `ray` command"
                )


def check_ports(conversion: Conversion, owner: Json, key: str, path: str) -> None:
    """Shoal's CRD has no schema for these, so only the pod or the Service would be refused."""
    for index, port in mappings(owner, "ports"):
        if isinstance(port.get(key), str):
            conversion.errors.append(
                f"{path}.ports[{index}].{key} must be a number, without quotes."
            )


def _node_container(conversion: Conversion, container: Json, path: str, params: Json) -> None:
    if conversion.image:
        container["image"] = conversion.image
    else:
        conversion.notes.append(
            f"{path}.image: kept, but {container.get('image')} must have Shoal installed "
            "(--image replaces it)"
        )
    if re.search(r"\bray start\b", _command_line(container)):
        for key in ("command", "args"):
            if container.pop(key, None):
                conversion.dropped(f"{path}.{key}", f"it runs `ray start`; use ${START_COMMAND}")
    for key in ("command", "args"):
        if isinstance(container.get(key), list):
            container[key] = [_own_start(word) for word in container[key]]
    for owner, where, keys in (
        (container, path, ("startupProbe", "readinessProbe", "livenessProbe")),
        (mapping(container, "lifecycle"), f"{path}.lifecycle", ("postStart", "preStop")),
    ):
        for key in keys:
            if re.search(r"\bray (st|health)|raylet|gcs_healthz|52365", str(owner.get(key))):
                del owner[key]
                conversion.dropped(f"{where}.{key}", "it calls Ray; Shoal probes and stops itself")
    if container.get("lifecycle") == {}:
        del container["lifecycle"]
    for _, variable in mappings(container, "env"):
        if str(variable.get("name")).startswith(("RAY_USE_TLS", "RAY_TLS_")):
            conversion.notes.append(f"{path}.env[{variable['name']}]: {_OWN_TLS}")
        elif str(variable.get("name")).startswith("RAY_"):
            conversion.notes.append(f"{path}.env[{variable['name']}]: {_FEWER_SETTINGS}")
    for index, mount in mappings(container, "volumeMounts"):
        if mount.get("mountPath") == "/tmp/ray" and "temp-dir" not in params:
            conversion.notes.append(
                f"{path}.volumeMounts[{index}]: kept, but Shoal writes nothing to /tmp/ray "
                "unless rayStartParams has `temp-dir: /tmp/ray`"
            )


def rename_labels(conversion: Conversion, value: Any, path: str) -> Any:
    """In affinities and the downward API, which name the labels that KubeRay gave its pods."""
    if isinstance(value, dict):
        return {
            rename_labels(conversion, key, path): rename_labels(conversion, item, f"{path}.{key}")
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [rename_labels(conversion, item, f"{path}[{i}]") for i, item in enumerate(value)]
    for old, new in POD_LABELS.items():
        if value in (old, f"metadata.labels['{old}']"):
            conversion.notes.append(f"{path}: changed: {old} is now {new}")
            return value.replace(old, new)
    return value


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
