"""What the `serve` command takes from Ray's dashboard."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from shoal.client.dashboard import Dashboard
from shoal.model.json_text import read_json
from shoal.model.yaml_text import read_yaml

_APPLICATIONS = "/api/serve/applications/"


class ServeSubmissionClient:
    def __init__(self, dashboard_head_address: str, headers: dict[str, str] | None = None) -> None:
        if not dashboard_head_address.startswith(("http://", "https://")):
            raise ValueError(
                f"Serve needs the dashboard's address, such as http://HOST:8265, and was given "
                f"{dashboard_head_address!r} by --address or RAY_DASHBOARD_ADDRESS."
            )
        self._call = Dashboard(dashboard_head_address, headers or {}, verify=True).call

    def get_serve_details(self) -> Any:
        return self._call("GET", _APPLICATIONS)

    def deploy_applications(self, config: dict[str, Any]) -> None:
        self._call("PUT", _APPLICATIONS, config)

    def delete_applications(self) -> None:
        self._call("DELETE", _APPLICATIONS)


def parse_runtime_env_args(
    runtime_env: str | None = None,
    runtime_env_json: str | None = None,
    working_dir: str | None = None,
) -> dict[str, Any]:
    """`runtime_env` names a file of YAML."""
    if runtime_env is not None and runtime_env_json is not None:
        raise ValueError("Give --runtime-env or --runtime-env-json, and not both.")
    env = read_yaml(Path(runtime_env).read_bytes()) if runtime_env else None
    env = read_json(runtime_env_json) if runtime_env_json else env or {}
    if not isinstance(env, dict):
        raise ValueError(f"A runtime environment must be a mapping, not {env!r}.")
    return env if working_dir is None else {**env, "working_dir": working_dir}
