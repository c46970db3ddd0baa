"""Runtime environments: what a job, a task or an actor needs in the process that runs it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from shoal.worker.backend import Backend

_FIELDS = ("env_vars",)


class RuntimeEnv(dict[str, Any]):
    def __init__(self, **fields: Any) -> None:
        super().__init__({name: value for name, value in fields.items() if value is not None})

    def to_dict(self) -> dict[str, Any]:
        return dict(self)

    def env_vars(self) -> dict[str, str]:
        return dict(self.get("env_vars", {}))


def check(env: object) -> None:
    if env is None:
        return
    if not isinstance(env, dict):
        raise TypeError(f"runtime_env must be a dict, not {type(env).__name__}.")
    for name in env:
        if name not in _FIELDS:
            raise ValueError(f"runtime_env has no field {name!r}. There are: {', '.join(_FIELDS)}.")
    variables = env.get("env_vars") or {}
    if not isinstance(variables, dict):
        raise TypeError(f"env_vars must be a dict, not {type(variables).__name__}.")
    for name, value in variables.items():
        if not isinstance(name, str) or not isinstance(value, str):
            raise TypeError(f"env_vars must map strings to strings, not {name!r} to {value!r}.")
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"env_vars cannot set {name!r} to {value!r}.")


def merge(inherited: str, env: dict[str, Any] | None, backend: Backend) -> str:
    """Canonical JSON. Variables are merged, and any other field replaces the inherited one."""
    if not env:
        return inherited
    parent = parse(inherited)
    merged = {**parent, **env}
    merged["env_vars"] = {**parent.env_vars(), **(env.get("env_vars") or {})}
    merged = {name: value for name, value in merged.items() if value}
    return msgspec.json.encode(merged, order="sorted").decode() if merged else ""


def parse(text: str) -> RuntimeEnv:
    return RuntimeEnv(**msgspec.json.decode(text or "{}"))
