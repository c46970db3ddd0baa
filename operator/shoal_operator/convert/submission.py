"""Converts how a RayJob is submitted: its mode, and its submitter."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable

from shoal_operator.convert.conversion import Conversion, mapping, mappings
from shoal_operator.convert.documents import to_yaml
from shoal_operator.convert.groups import rename_labels
from shoal_operator.spec.fields import Json
from shoal_operator.spec.job import SUBMISSION_FIELDS

# The options of KubeRay's own submitter program, with the field for each and its reader.
_OPTIONS: dict[str, tuple[str, Callable[[str], object]]] = {
    "--runtime-env-json": ("runtimeEnvYAML", lambda text: to_yaml(json.loads(text))),
    "--metadata-json": ("metadata", json.loads),
    "--entrypoint-num-cpus": ("entrypointNumCpus", float),
    "--entrypoint-num-gpus": ("entrypointNumGpus", float),
    "--entrypoint-resources": ("entrypointResources", str),
}


def convert_submission(conversion: Conversion, spec: Json, path: str) -> None:
    mode = spec.get("submissionMode") or "K8sJobMode"
    if not spec.get("submissionMode"):
        spec.pop("submissionMode", None)
    if mode != "K8sJobMode":
        fields = ("submitterPodTemplate", "submitterConfig")
        _drop(conversion, spec, path, fields, f"{mode} has no submitter pod")
    if mode == "InteractiveMode":
        why = "in InteractiveMode you submit the job"
        _drop(conversion, spec, path, (*SUBMISSION_FIELDS, "metadata"), why)
    if containers := mappings(mapping(mapping(spec, "submitterPodTemplate"), "spec"), "containers"):
        where = f"{path}.submitterPodTemplate"
        _container(conversion, spec, path, containers[0][1], f"{where}.spec.containers[0]")
        spec["submitterPodTemplate"] = rename_labels(
            conversion, spec["submitterPodTemplate"], where
        )


def _container(conversion: Conversion, spec: Json, path: str, container: Json, where: str) -> None:
    parts = [container.get(key, []) for key in ("command", "args")]
    if not all(isinstance(part, list) for part in parts):
        return
    words = [str(word) for part in parts for word in part]
    if not container.get("command"):
        _drop(conversion, container, where, ("args",), "without a command they were not used")
    else:
        _drop(conversion, spec, path, SUBMISSION_FIELDS, "the submitter's command submits the job")
        if words[0] == "/submitter":
            _own_submitter(conversion, spec, container, words[1:], where)
            return
        conversion.notes.append(
            f"{where}.command: kept. In Shoal's image `ray job submit` is Shoal's. Any other "
            "client needs the token in $SHOAL_TOKEN, and HTTPS with $SHOAL_TLS_DIR/ca.crt"
        )
    if conversion.image:
        container["image"] = conversion.image
    elif "image" in container:
        conversion.notes.append(
            f"{where}.image: kept, but {container['image']} must have Shoal installed "
            "(--image replaces it)"
        )


def _own_submitter(
    conversion: Conversion, spec: Json, container: Json, words: list[str], where: str
) -> None:
    """KubeRay's program cannot talk to Shoal, so what it is told to submit goes into the spec."""
    fields: Json = {}
    while words and words[0].startswith("-") and (word := words.pop(0)) != "--":
        option, equals, text = word.partition("=")
        try:
            name, read = _OPTIONS[option]
            fields[name] = read(text if equals else words.pop(0))
        except (KeyError, IndexError, ValueError):
            conversion.errors.append(f"{where}.args: cannot read {option} of KubeRay's submitter.")
            return
    spec |= fields | {"entrypoint": words[0] if len(words) == 1 else shlex.join(words)}
    for key in ("command", "args", "image"):
        container.pop(key, None)
    conversion.notes.append(
        f"{where}: changed: it ran KubeRay's submitter. It now has the head's image and submits "
        "the spec's entrypoint, which is taken from its args"
    )


def _drop(conversion: Conversion, owner: Json, path: str, keys: tuple[str, ...], why: str) -> None:
    for key in keys:
        if owner.pop(key, None):
            conversion.dropped(f"{path}.{key}", why)
