"""Works out what the nodes of a group offer, and the options that start them."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

import msgspec

from shoal_operator.spec.cluster import GroupSpec, HeadGroupSpec
from shoal_operator.spec.fields import InvalidSpec, Json, Scalar
from shoal_operator.spec.quantity import parse_quantity

GRACE_PERIOD_S = 120
# Between a drain's deadline and the kubelet's SIGKILL. Actors' hooks may take 10 s of it.
EXIT_MARGIN_S = 12
# The least of that margin. At the deadline itself, workers hand over what they own.
HAND_OVER_S = 3

PORTS = {"port": 6379, "client-port": 10001, "dashboard-port": 8265, "metrics-export-port": 8080}
_BUILT_IN = {"num-cpus": "CPU", "num-gpus": "GPU", "memory": "memory"}
_PATHS = ("temp-dir", "object-spilling-directory")
_PARAMS = {
    *_BUILT_IN,
    *_PATHS,
    "object-store-memory",
    "resources",
    "labels",
    "drain-timeout",
    "metrics-export-port",
}
_HEAD_PARAMS = {*_PARAMS, *PORTS, "system-config"}
_RAY_SPELLINGS = {"ray-client-server-port": "client-port"}
# Options of `ray start` that the operator sets itself, or for parts that Shoal does not have.
IGNORED_PARAMS = frozenset(
    """address autoscaling-config block dashboard-agent-grpc-port dashboard-agent-listen-port
    dashboard-grpc-port dashboard-host disable-usage-stats head include-dashboard
    include-log-monitor log-color log-style max-worker-port min-worker-port no-monitor
    node-ip-address node-manager-port node-name object-manager-port plasma-directory redis-password
    redis-username runtime-env-agent-port verbose worker-port-list""".split()  # noqa: SIM905
)
_ACCELERATORS = {"google.com/tpu": "TPU", "aws.amazon.com/neuroncore": "neuron_cores"}


@dataclass(frozen=True)
class NodeSpec:
    resources: dict[str, float]  # a missing CPU or memory is left for the node to detect
    labels: dict[str, str]
    ports: dict[str, int]
    options: dict[str, str]  # of `shoal start`
    grace_period_s: int


# The parts of a template that the operator reads. The API server checks the others.
class _Resources(msgspec.Struct):
    limits: dict[str, Scalar] = {}
    requests: dict[str, Scalar] = {}


class _Container(msgspec.Struct, rename="camel"):
    resources: _Resources = msgspec.field(default_factory=_Resources)
    command: list[str] = []
    args: list[str] = []
    env: list[Json] = []
    ports: list[Json] = []
    volume_mounts: list[Json] = []
    security_context: Json = {}


class _PodSpec(msgspec.Struct, rename="camel"):
    containers: list[_Container]
    init_containers: list[_Container] = []
    volumes: list[Json] = []
    security_context: Json = {}
    termination_grace_period_seconds: int | None = None


class _Metadata(msgspec.Struct):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Template(msgspec.Struct):
    spec: _PodSpec
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


def without_nulls(value: Any) -> Any:
    """To Kubernetes, `labels:` with nothing after it is the same as no `labels`."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def is_known_param(name: str, on_head: bool) -> bool:
    return _RAY_SPELLINGS.get(name, name) in (_HEAD_PARAMS if on_head else _PARAMS)


def resolve_node(group: GroupSpec, path: str) -> NodeSpec:
    """`path` is the group's place in the manifest, for messages."""
    pod = read_template(group.template, f"{path}.template")
    params = _read_params(group, f"{path}.rayStartParams")
    where = f"{path}.rayStartParams."

    resources = _from_limits(pod.containers[0].resources, f"{path}.template")
    resources |= parse_resources(params.get("resources", "{}"), where + "resources")
    for param, name in _BUILT_IN.items():
        if param in params:
            resources[name] = parse_quantity(params[param], where + param)
    for name, amount in group.resources.items():
        name = {"cpu": "CPU", "gpu": "GPU"}.get(name, name)
        resources[name] = parse_quantity(amount, f"{path}.resources.{name}")
    if resources["GPU"] != int(resources["GPU"]):
        raise InvalidSpec(f"{path} offers {resources['GPU']} GPUs, but a node has whole ones.")
    labels = _parse_labels(params.get("labels", ""), where + "labels") | group.labels

    ports = {
        name: _parse_port(params.get(name, port), where + name) for name, port in PORTS.items()
    }
    grace_period_s, drain_s = _stop_times(pod, params.get("drain-timeout"), where + "drain-timeout")
    options = {param: resources[name] for param, name in _BUILT_IN.items() if name in resources}
    options["drain-timeout"] = max(0, min(drain_s, grace_period_s - HAND_OVER_S))
    if "object_store_memory" in resources:
        options["object-store-memory"] = resources.pop("object_store_memory")
    elif "object-store-memory" in params:
        size = parse_quantity(params["object-store-memory"], where + "object-store-memory")
        options["object-store-memory"] = size
    texts = {
        param: str(int(value)) if param.endswith("memory") else plain_number(value)
        for param, value in options.items()
    }
    texts |= {param: params[param] for param in _PATHS if param in params}
    objects: dict[str, Json] = {
        "resources": {k: v for k, v in resources.items() if k not in _BUILT_IN.values()},
        "labels": labels,
        "system-config": _parse_object(params.get("system-config", "{}"), where + "system-config"),
    }
    texts |= {param: _one_word(value) for param, value in objects.items() if value}
    return NodeSpec(resources, labels, ports, texts, grace_period_s)


def plain_number(value: float) -> str:
    return f"{value:.4f}".rstrip("0").rstrip(".")


def parse_resources(text: str, field: str) -> dict[str, float]:
    amounts = _parse_object(text, field)
    return {name: parse_quantity(amount, f"{field}.{name}") for name, amount in amounts.items()}


def read_template(template: Json, path: str) -> _PodSpec:
    try:
        pod = msgspec.convert(without_nulls(template), _Template).spec
    except msgspec.ValidationError as error:
        raise InvalidSpec(f"{path}: {str(error).replace('$.', '')}.") from None
    if not pod.containers:
        raise InvalidSpec(f"{path} has no container.")
    return pod


def _read_params(group: GroupSpec, path: str) -> dict[str, str]:
    on_head = isinstance(group, HeadGroupSpec)
    params = {}
    for name, value in group.ray_start_params.items():
        if is_known_param(name, on_head):
            params[_RAY_SPELLINGS.get(name, name)] = str(value)
        elif name not in IGNORED_PARAMS and name not in _HEAD_PARAMS:
            known = ", ".join(sorted(_HEAD_PARAMS if on_head else _PARAMS))
            raise InvalidSpec(f"{path} has the unknown option {name!r}. It takes {known}.")
    return params


def _from_limits(container: _Resources, path: str) -> dict[str, float]:
    # An NVIDIA image with no GPU limit sees every GPU of the host, so none is said aloud.
    resources = {"GPU": 0.0}
    for key, value in (container.requests | container.limits).items():
        amount = parse_quantity(value, f"{path}: the container's {key}")
        if key.endswith("gpu") or key.startswith("nvidia.com/mig-"):
            resources["GPU"] += amount
        elif key == "cpu":
            resources["CPU"] = amount
        elif key == "memory" and key in container.limits:
            resources["memory"] = amount
        elif key in _ACCELERATORS:
            resources[_ACCELERATORS[key]] = amount
    return resources


def _stop_times(pod: _PodSpec, drain_timeout: str | None, field: str) -> tuple[int, float]:
    grace_s = pod.termination_grace_period_seconds
    if drain_timeout is None:
        grace_s = GRACE_PERIOD_S if grace_s is None else grace_s
        return grace_s, max(grace_s - EXIT_MARGIN_S, grace_s / 2)
    if not drain_timeout.replace(".", "", 1).isdecimal():
        raise InvalidSpec(f"{field} is {drain_timeout!r}, which is not a number of seconds.")
    drain_s = float(drain_timeout)
    if grace_s is not None and drain_s > grace_s:
        raise InvalidSpec(f"{field} is longer than terminationGracePeriodSeconds, {grace_s}.")
    return int(drain_s) + EXIT_MARGIN_S if grace_s is None else grace_s, drain_s


def _parse_port(value: int | str, field: str) -> int:
    if not str(value).isdecimal() or not 0 < int(value) < 65536:
        raise InvalidSpec(f"{field} is {value!r}, which is not a port.")
    return int(value)


def _parse_object(text: str, field: str) -> Json:
    """KubeRay hands its options to a shell, so its users wrap JSON in another pair of quotes."""
    try:
        value = json.loads(text.strip().strip("'"))
        if isinstance(value, str):
            value = json.loads(value)
    except ValueError as error:
        raise InvalidSpec(f"{field} is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InvalidSpec(f"{field} must be a JSON object.")
    return value


def _parse_labels(text: str, field: str) -> dict[str, str]:
    if "{" in text:
        return {key: str(value) for key, value in _parse_object(text, field).items()}
    pairs = [pair.strip().partition("=") for pair in text.strip("\"' ").split(",") if pair]
    if not all(key and equals for key, equals, _ in pairs):
        raise InvalidSpec(f"{field} must be a JSON object or KEY=VALUE,KEY=VALUE.")
    return {key: value for key, _, value in pairs}


def _one_word(value: Json) -> str:
    """JSON that survives both a shell's word splitting and the kubelet's $(NAME)."""
    text = json.dumps(value, separators=(",", ":"), sort_keys=True)
    return text.replace(" ", "\\u0020").replace("$", "\\u0024")
