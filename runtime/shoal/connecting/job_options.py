"""What `init` was told of its job, in its own options, a `JobConfig` and the environment."""

from __future__ import annotations

import os
import warnings
from typing import TYPE_CHECKING, Any

import msgspec

from shoal.model.specs import LogFormat

if TYPE_CHECKING:
    from shoal.job_config import JobConfig

_MAX_METADATA_BYTES = 64 * 1024  # it goes to each of the job's workers


class JobOptions(msgspec.Struct):
    namespace: str | None
    runtime_env: dict[str, Any] | None
    log_to_driver: bool
    quiet: bool = False
    log_format: LogFormat | None = None
    metadata: dict[str, str] = {}
    search_path: list[str] = []
    detaches_actors: bool = False
    keeps_lineage: bool = True

    def take_config(self, config: JobConfig) -> None:
        """What is set here already stays."""
        from shoal.job_config import JobConfig

        if not isinstance(config, JobConfig):
            raise TypeError(f"job_config must be a JobConfig, not {type(config).__name__}.")
        for name, value in (
            ("jvm_options", config.jvm_options),
            ("_client_job", config.is_client_job),
        ):
            if value:
                warnings.warn(f"The JobConfig field {name} has no effect in Shoal.", stacklevel=3)
        if self.namespace is None:
            self.namespace = config.ray_namespace
        self.runtime_env = self.runtime_env or config.runtime_env
        self.metadata = _checked_metadata(config.metadata)
        self.search_path = list(map(os.fspath, [*config.code_search_path, *config.driver_sys_path]))
        self.detaches_actors = config.default_actor_lifetime == "detached"
        self.keeps_lineage = config.keeps_lineage

    def take_logging(self, given: object, config: JobConfig | None) -> None:
        if given is None and config is not None:
            given = config.py_logging_config
        if given is None and (encoding := os.environ.get("RAY_LOGGING_CONFIG_ENCODING")):
            given = {"encoding": encoding}
        if given is not None:
            from shoal.job_config import as_logging_config

            wanted = as_logging_config(given)
            attributes = list(wanted.additional_log_standard_attrs)
            self.log_format = LogFormat(wanted.encoding, wanted.level, attributes)


def _checked_metadata(metadata: object) -> dict[str, str]:
    try:
        encoded = msgspec.msgpack.encode(metadata)
        checked = msgspec.msgpack.decode(encoded, type=dict[str, str])
    except (TypeError, ValueError, msgspec.ValidationError) as error:
        raise TypeError(f"JobConfig's metadata must map strings to strings: {error}") from None
    if len(encoded) > _MAX_METADATA_BYTES:
        raise ValueError(f"JobConfig's metadata can be at most {_MAX_METADATA_BYTES} bytes.")
    return checked
