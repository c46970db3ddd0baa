"""What a history leaves out of its records: whoever reads it has not shown the cluster's token."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from shoal.model.specs import ActorSpec, Scope, TaskSpec

HIDDEN = "[hidden]"

_HOOK = "worker_process_setup_hook"
# A URL's user and password, and its query, which may be a signature.
_USER = re.compile(r"(?<=://)[^/\s]+(?=@)")
_QUERY = re.compile(r"(://[^?\s]+\?)([^#\s]+)")
_SHORTEST_QUERY = 8  # a shorter one might be found in an id


def without_passwords(text: str) -> str:
    return re.sub(r'(?<=://)[^/@\s:"\\]*:[^/\s"\\]*@', f"{HIDDEN}@", text)


def hidden_environment(runtime_env_json: str) -> str:
    """Variables keep their names. A set-up hook may be a pickle."""
    if not runtime_env_json:
        return ""
    environment = json.loads(runtime_env_json)
    if "env_vars" in environment:
        environment["env_vars"] = dict.fromkeys(environment["env_vars"] or (), HIDDEN)
    if _HOOK in environment:
        environment[_HOOK] = HIDDEN
    return json.dumps(_with_hidden_urls(environment))


def _with_hidden_urls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_hidden_urls(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_hidden_urls, value))
    if isinstance(value, str):
        return _QUERY.sub(rf"\1{HIDDEN}", _USER.sub(HIDDEN, value))
    return value


def blanks_for(runtime_env_json: str) -> dict[bytes, bytes]:
    """Its URLs' secrets, each with a blank as long. pip quotes them, in errors and so in logs."""
    blanks = {}
    for text in _texts(json.loads(runtime_env_json or "{}")):
        for user in map(_bytes, _USER.findall(text)):
            blanks[b"://%s@" % user] = b"://%s@" % (b"*" * len(user))
        for query in (_bytes(each) for _, each in _QUERY.findall(text)):
            if len(query) >= _SHORTEST_QUERY:
                blanks[b"?" + query] = b"?" + b"*" * len(query)
    return blanks


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


@lru_cache(maxsize=1024)
def hidden_task(spec: TaskSpec) -> TaskSpec:
    """The classes to retry are a pickle."""
    return replace(spec, scope=_scope(spec.scope), retry_exceptions=bool(spec.retry_exceptions))


def hidden_actor(spec: ActorSpec) -> ActorSpec:
    return replace(spec, scope=_scope(spec.scope), interface=b"")


def _scope(scope: Scope) -> Scope:
    return replace(scope, runtime_env=hidden_environment(scope.runtime_env))
