"""What a history leaves out of its records: whoever reads it has not shown the cluster's token."""

from __future__ import annotations

import json
import re
from functools import lru_cache

from msgspec.structs import replace

from shoal.model.specs import ActorSpec, Scope, TaskSpec

HIDDEN = "[hidden]"

_HOOK = "worker_process_setup_hook"


def without_passwords(text: str) -> str:
    return re.sub(r'(?<=://)[^/@\s:"\\]*:[^/@\s"\\]*@', f"{HIDDEN}@", text)


def hidden_environment(runtime_env_json: str) -> str:
    """Variables keep their names. A set-up hook may be a pickle."""
    if not runtime_env_json:
        return ""
    environment = json.loads(runtime_env_json)
    if "env_vars" in environment:
        environment["env_vars"] = dict.fromkeys(environment["env_vars"] or (), HIDDEN)
    if _HOOK in environment:
        environment[_HOOK] = HIDDEN
    return re.sub(r'(?<=://)[^/@\s"\\]+@', f"{HIDDEN}@", json.dumps(environment))


@lru_cache(maxsize=1024)
def hidden_task(spec: TaskSpec) -> TaskSpec:
    """The classes to retry are a pickle."""
    return replace(spec, scope=_scope(spec.scope), retry_exceptions=bool(spec.retry_exceptions))


def hidden_actor(spec: ActorSpec) -> ActorSpec:
    return replace(spec, scope=_scope(spec.scope), interface=b"")


def _scope(scope: Scope) -> Scope:
    return replace(scope, runtime_env=hidden_environment(scope.runtime_env))
