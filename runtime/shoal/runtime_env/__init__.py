"""Runtime environments: what a job, a task or an actor needs in the process that runs it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shoal.environments.canonical import from_json, to_json
from shoal.environments.fields import CHOOSE_PYTHON, DEFAULT_SETUP_TIMEOUT_S, names_files, normalize
from shoal.environments.setup_hook import with_hook_as_text

if TYPE_CHECKING:
    from shoal.worker.backend import Backend

__all__ = ["RuntimeEnv", "RuntimeEnvConfig", "check", "merge", "parse"]


class RuntimeEnvConfig(dict[str, Any]):
    """How an environment is set up. A timeout of -1 is none."""

    def __init__(self, setup_timeout_seconds: int = DEFAULT_SETUP_TIMEOUT_S, **more: Any) -> None:
        config = {"setup_timeout_seconds": setup_timeout_seconds, **more}
        super().__init__(normalize({"config": config})["config"])

    def to_dict(self) -> dict[str, Any]:
        return dict(self)


class RuntimeEnv(dict[str, Any]):
    """A dict whose fields are checked as they are set. A plain dict does as well everywhere."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(normalize(fields))

    def __setitem__(self, name: str, value: Any) -> None:
        fields = normalize({**self, name: value})
        self.clear()
        self.update(fields)

    def set(self, name: str, value: Any) -> None:
        self[name] = value

    def to_dict(self) -> dict[str, Any]:
        return dict(self)

    def serialize(self) -> str:
        return to_json(with_hook_as_text(self))

    @classmethod
    def deserialize(cls, text: str) -> RuntimeEnv:
        return cls(**from_json(text))

    def env_vars(self) -> dict[str, str]:
        return dict(self.get("env_vars", {}))

    def has_working_dir(self) -> bool:
        return "working_dir" in self

    def working_dir(self) -> str:
        return str(self.get("working_dir", ""))

    def working_dir_uri(self) -> str | None:
        return self.working_dir() or None

    def py_modules(self) -> list[Any]:
        return list(self.get("py_modules", []))

    py_modules_uris = py_modules

    def has_pip(self) -> bool:
        return "pip" in self

    def pip_config(self) -> dict[str, Any]:
        return dict(self.get("pip", {}))

    def has_uv(self) -> bool:
        return "uv" in self

    def uv_config(self) -> dict[str, Any]:
        return dict(self.get("uv", {}))

    def has_conda(self) -> bool:
        return "conda" in self

    def conda_env_name(self) -> str | None:
        return conda if isinstance(conda := self.get("conda"), str) else None

    def conda_config(self) -> str | None:
        return to_json(conda) if isinstance(conda := self.get("conda"), dict) else None

    def py_executable(self) -> str | None:
        return self.get("py_executable")

    def has_py_container(self) -> bool:
        return False


def check(env: object) -> None:
    if env is not None:
        normalize(env)


def merge(inherited: str, env: dict[str, Any] | None, backend: Backend) -> str:
    """Canonical JSON, with what was local uploaded.

    Variables are merged, and any other field replaces the inherited one.
    """
    if not env:
        return inherited
    fields = with_hook_as_text(normalize(env))
    if names_files(env):
        from shoal.runtime_env.uploads import upload_for_job

        fields = upload_for_job(env, fields, backend)
    fields.pop("excludes", None)
    merged = from_json(inherited)
    if any(name in fields for name in CHOOSE_PYTHON):
        merged = {name: value for name, value in merged.items() if name not in CHOOSE_PYTHON}
    if "env_vars" in fields:
        fields["env_vars"] = {**merged.get("env_vars", {}), **fields["env_vars"]}
    merged.update(fields)
    return to_json(merged) if merged else ""


parse = RuntimeEnv.deserialize
