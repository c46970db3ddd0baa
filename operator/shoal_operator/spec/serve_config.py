"""Reads a Serve config as far as the operator needs it. Serve itself checks the rest."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from shoal.model.yaml_text import UnreadableYaml, read_yaml
from shoal_operator.spec.fields import InvalidSpec, Json
from shoal_operator.spec.objects import digest, read_as

FIELD = "spec.serveConfigV2"
# Serve reads these once, when it starts.
START_OPTIONS = (
    "proxy_location",
    "http_options",
    "grpc_options",
    "controller_options",
    "tracing_config",
)
_LONGEST_BYTES = 200_000  # it is kept in an annotation, and an object's may have 256 KiB in all

_Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]


class _Application(msgspec.Struct):
    import_path: str
    name: Annotated[str, msgspec.Meta(min_length=1)] = "default"


class _HttpOptions(msgspec.Struct):
    host: str = ""
    port: _Port = 8000
    ssl_certfile: str = ""


class _GrpcOptions(msgspec.Struct):
    port: _Port = 9000
    grpc_servicer_functions: list[str] = []


class _Config(msgspec.Struct):
    applications: Annotated[list[_Application], msgspec.Meta(min_length=1)]
    proxy_location: Literal["EveryNode", "HeadOnly", "Disabled"] = "EveryNode"
    http_options: _HttpOptions = msgspec.field(default_factory=_HttpOptions)
    grpc_options: _GrpcOptions = msgspec.field(default_factory=_GrpcOptions)
    config_id: str = ""


@dataclass(frozen=True)
class ServeConfig:
    written: Json
    id: str  # Serve keeps it, and so knows across any restart which config it has
    applications: frozenset[str]
    ports: dict[str, int]  # of each proxy, by their names in the Service
    scheme: str
    head_only: bool

    @property
    def start_options(self) -> Json:
        return {key: self.written[key] for key in START_OPTIONS if self.written.get(key)}

    def to_json(self) -> str:
        return json.dumps(self.written | {"config_id": self.id})


def parse_serve_config(text: str) -> ServeConfig:
    try:
        written = read_yaml(text)
    except UnreadableYaml as error:
        raise InvalidSpec(f"{FIELD}, {error}.") from None
    if not isinstance(written, dict):
        raise InvalidSpec(f"{FIELD} must be a mapping with `applications`, as for `serve deploy`.")
    try:
        stored = json.dumps(written, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:  # a cluster would keep something else, and never be found to have this
        raise InvalidSpec(
            f"{FIELD} has a value that JSON cannot hold, such as .inf or .nan. Put it in quotes."
        ) from None
    if len(stored) > _LONGEST_BYTES:
        raise InvalidSpec(f"{FIELD} is longer than {_LONGEST_BYTES} bytes.")
    return read_serve_config(written)


def read_serve_config(written: Json) -> ServeConfig:
    config = read_as(written, _Config, FIELD)
    http, grpc = config.http_options, config.grpc_options
    applications = [each.name for each in config.applications]
    if twice := next((name for name in applications if applications.count(name) > 1), None):
        raise InvalidSpec(f"{FIELD} has two applications named {twice!r}.")
    if config.proxy_location == "Disabled":
        raise InvalidSpec(f"{FIELD}.proxy_location is Disabled, so no pod would take requests.")
    if http.host not in ("", "0.0.0.0", "::"):
        raise InvalidSpec(
            f"{FIELD}.http_options.host is {http.host!r}, where the Service cannot reach the "
            "proxies. Leave it out."
        )
    ports = {"serve": http.port}
    if grpc.grpc_servicer_functions:
        ports["serve-grpc"] = grpc.port
    return ServeConfig(
        written,
        "-".join(filter(None, [config.config_id, digest(written)])),
        frozenset(applications),
        ports,
        "https" if http.ssl_certfile else "http",
        config.proxy_location == "HeadOnly",
    )
