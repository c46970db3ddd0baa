"""Running a runtime environment's `worker_process_setup_hook`, in a worker that is connected."""

from __future__ import annotations

from shoal.environments.canonical import from_json, to_json
from shoal.environments.setup_hook import HOOK, load, name_of
from shoal.model.specs import Scope
from shoal.worker.remote_errors import describe
from shoal.worker.session import session

_ERROR_CHARS = 8000


def run_hook(runtime_env: str, ip: str) -> str:
    """Returns why it failed, if it did."""
    fields = from_json(runtime_env)
    hook = fields.pop(HOOK)
    # What it starts must not run it too, or that would never end.
    session.scope = Scope(to_json(fields) if fields else "", depth=1)
    try:
        load(hook)()
    except BaseException as error:
        name = name_of(hook)
        return f"its {HOOK} {name} failed:\n{describe(error, name, ip)[-_ERROR_CHARS:]}"
    return ""
