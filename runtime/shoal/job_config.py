"""What `init` can be told of a job beyond its namespace and its runtime environment."""

from __future__ import annotations

import logging
import os
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from shoal.runtime_env import RuntimeEnv
from shoal.worker.structured_logs import FORMATTERS, STANDARD_ATTRIBUTES

__all__ = ["JobConfig", "LoggingConfig"]


@dataclass
class LoggingConfig:
    """Sets up the root logger of a driver and of its workers. Records say where they are from."""

    encoding: str = "TEXT"
    log_level: str | int = "INFO"
    additional_log_standard_attrs: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.encoding not in FORMATTERS:
            raise ValueError(
                f"Invalid encoding type: {self.encoding!r}. It must be {' or '.join(FORMATTERS)}."
            )
        if not isinstance(self.level, int):
            raise ValueError(f"log_level must be a level such as 'INFO', not {self.log_level!r}.")
        for name in _texts("additional_log_standard_attrs", self.additional_log_standard_attrs):
            if name not in STANDARD_ATTRIBUTES:
                raise ValueError(
                    f"Unknown python logging standard attribute: {name}. There are: "
                    f"{', '.join(sorted(STANDARD_ATTRIBUTES))}."
                )

    @property
    def level(self) -> int:
        given = self.log_level
        number: int = logging.getLevelName(given.upper()) if isinstance(given, str) else given
        return number

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, d: dict[str, Any]) -> LoggingConfig:
        """Keys that are no fields are passed over."""
        return cls(**{each.name: d[each.name] for each in fields(cls) if each.name in d})


class JobConfig:
    """`init`'s own `namespace`, `runtime_env` and `logging_config` come before those here."""

    def __init__(
        self,
        jvm_options: list[str] | None = None,
        code_search_path: list[str] | None = None,
        runtime_env: dict[str, Any] | None = None,
        _client_job: bool = False,
        metadata: dict[str, str] | None = None,
        ray_namespace: str | None = None,
        default_actor_lifetime: str = "non_detached",
        _disable_job_level_lineage_reconstruction: bool = False,
        _py_driver_sys_path: list[str] | None = None,
    ) -> None:
        self.jvm_options = jvm_options or []
        self.code_search_path = _texts("code_search_path", code_search_path or [])
        self.metadata = metadata or {}
        self.ray_namespace = ray_namespace
        self.py_logging_config: LoggingConfig | None = None
        self.is_client_job = _client_job
        self.keeps_lineage = not _disable_job_level_lineage_reconstruction
        self.driver_sys_path = _texts("_py_driver_sys_path", _py_driver_sys_path or [])
        self.set_runtime_env(runtime_env)
        self.set_default_actor_lifetime(default_actor_lifetime)

    @classmethod
    def from_json(cls, job_config_json: dict[str, Any]) -> JobConfig:
        private = "client_job", "disable_job_level_lineage_reconstruction", "py_driver_sys_path"
        return cls(**{"_" * (k in private) + k: value for k, value in job_config_json.items()})

    def set_metadata(self, key: str, value: str) -> None:
        self.metadata[key] = value

    def set_ray_namespace(self, ray_namespace: str) -> None:
        self.ray_namespace = ray_namespace

    def set_runtime_env(self, runtime_env: dict[str, Any] | None, validate: bool = False) -> None:
        """`init` checks it in any case."""
        given = runtime_env or {}
        self.runtime_env = RuntimeEnv(**given) if validate else given

    def set_default_actor_lifetime(self, default_actor_lifetime: str) -> None:
        if default_actor_lifetime not in ("detached", "non_detached"):
            raise ValueError(
                'default_actor_lifetime must be "detached" or "non_detached", not '
                f"{default_actor_lifetime!r}."
            )
        self.default_actor_lifetime = default_actor_lifetime

    def set_py_logging_config(self, logging_config: LoggingConfig | None = None) -> None:
        self.py_logging_config = logging_config

    def ensure_logging_config(
        self, logging_config: LoggingConfig | dict[str, Any] | None = None
    ) -> None:
        """Unless it has one already."""
        if self.py_logging_config is None and logging_config is not None:
            self.py_logging_config = as_logging_config(logging_config)


def as_logging_config(given: object) -> LoggingConfig:
    if not isinstance(given, LoggingConfig | dict):
        raise TypeError(f"logging_config must be a LoggingConfig, not {type(given).__name__}.")
    # A copy, which is checked again: its fields may have been set since.
    return LoggingConfig.from_dict(given if isinstance(given, dict) else given.to_dict())


def _texts(name: str, values: object) -> list[str]:
    if not isinstance(values, list | tuple) or not all(
        isinstance(each, str | os.PathLike) for each in values
    ):
        raise TypeError(f"{name} must be a list of strings, not {values!r}.")
    return list(map(os.fspath, values))
