"""`worker_process_setup_hook` as text: "module.function", or "pickled:NAME:BASE64" for a callable.

As text it survives whatever copies an environment, such as a library that hands on its own.
"""

from __future__ import annotations

from typing import Any

HOOK = "worker_process_setup_hook"

_PICKLED = "pickled:"
_MAX_PICKLE_BYTES = 1024 * 1024  # it travels with each lease and each actor


def check(hook: object) -> object:
    if callable(hook):
        return hook
    if not isinstance(hook, str):
        raise TypeError(f"{HOOK} must be a function or its path, not {type(hook).__name__}.")
    parts = hook.split(".")
    if not (hook.startswith(_PICKLED) or (len(parts) > 1 and all(map(str.isidentifier, parts)))):
        raise ValueError(f"{HOOK} must be a path such as 'package.module.function', not {hook!r}.")
    return hook


def with_hook_as_text(fields: dict[str, Any]) -> dict[str, Any]:
    if not callable(hook := fields.get(HOOK)):
        return fields
    from base64 import b64encode

    import cloudpickle

    name = getattr(hook, "__name__", type(hook).__name__)
    try:
        code = cloudpickle.dumps(hook)
    except Exception as error:  # an object's own `__reduce__` can raise anything
        raise TypeError(f"The {HOOK} {name} cannot be serialized: {error}") from error
    if len(code) > _MAX_PICKLE_BYTES:
        raise ValueError(
            f"The {HOOK} {name} is {len(code)} bytes with all that it refers to, and the limit is "
            f"{_MAX_PICKLE_BYTES}. Let it load its data itself."
        )
    return {**fields, HOOK: f"{_PICKLED}{name}:{b64encode(code).decode()}"}


def name_of(hook: str) -> str:
    return hook.removeprefix(_PICKLED).rpartition(":")[0] or hook


def load(hook: str) -> Any:
    from base64 import b64decode
    from pickle import loads
    from pkgutil import resolve_name

    if hook.startswith(_PICKLED):
        return loads(b64decode(hook.rpartition(":")[2]))
    return resolve_name(":".join(hook.rsplit(".", 1)))
