"""Making runtime environments ready on this node, once each and off the loop."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial
from typing import Any

import msgspec

from shoal.model.specs import JobSpec
from shoal.node.spawning import Environment
from shoal.wire.host import Address
from shoal.wire.loop import Loop

_NEED_SETUP = ("working_dir", "py_modules", "pip", "uv")
# Work that queues behind a failed set-up gets the same answer, and not an installer's run each.
_FAILURE_KEPT_S = 5.0
_SWEEP_S = 60.0

Done = Callable[[Environment | str], object]


class _Preparation:
    def __init__(self) -> None:
        self.waiting: list[Done] = []
        self.outcome: Environment | str | None = None
        self.holds = ExitStack()
        self.asked = True  # since the last sweep


class Environments:
    def __init__(self, loop: Loop, cache_root: str, head_address: Address) -> None:
        # The environments that live workers have. The cache may remove the others.
        self.in_use: Callable[[], Collection[str]] = lambda: self._preparations
        self._loop = loop
        self._cache_root = cache_root
        self._head_address = head_address
        self._preparations: dict[str, _Preparation] = {}

    def prepare(self, runtime_env: str, job: JobSpec, done: Done) -> None:
        preparation = self._preparations.get(runtime_env)
        if preparation is None:
            wanted = msgspec.json.decode(runtime_env or "{}")
            variables = expand_variables(wanted.get("env_vars", {}))
            if not any(name in wanted for name in _NEED_SETUP):
                done(Environment(variables))
                return
            preparation = self._preparations[runtime_env] = _Preparation()
            set_up = partial(self._set_up, runtime_env, wanted, variables, preparation.holds)
            threading.Thread(target=set_up, name="shoal-environment", daemon=True).start()
        preparation.asked = True
        if preparation.outcome is None:
            preparation.waiting.append(done)
        else:
            self._loop.call_soon(partial(done, preparation.outcome))

    def _set_up(
        self, runtime_env: str, wanted: dict[str, Any], variables: dict[str, str], holds: ExitStack
    ) -> None:
        outcome: Environment | str
        try:
            from shoal.node.environment_setup import Setup
            from shoal.wire.head_session import ask_head

            ask = partial(ask_head, self._head_address, self._loop.credentials)
            outcome = Setup(wanted, self._cache_root, ask, holds).run(variables)
        except Exception as error:  # whatever it is, work is waiting to be told
            holds.close()
            outcome = str(error) or repr(error)
        self._loop.call_from_thread(partial(self._finish, runtime_env, outcome))

    def _finish(self, runtime_env: str, outcome: Environment | str) -> None:
        preparation = self._preparations[runtime_env]
        preparation.outcome = outcome
        if isinstance(outcome, str):
            self._loop.call_later(_FAILURE_KEPT_S, partial(self._preparations.pop, runtime_env))
        else:
            self._loop.call_later(_SWEEP_S, partial(self._sweep, runtime_env))
        while preparation.waiting:
            preparation.waiting.pop(0)(outcome)

    def _sweep(self, runtime_env: str) -> None:
        preparation = self._preparations[runtime_env]
        if preparation.asked or runtime_env in self.in_use():
            preparation.asked = False
            self._loop.call_later(_SWEEP_S, partial(self._sweep, runtime_env))
        else:
            self._preparations.pop(runtime_env).holds.close()


def expand_variables(env_vars: dict[str, str]) -> dict[str, str]:
    """`${NAME}` stands for the node's own value, or for nothing."""
    return {
        name: re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], ""), value)
        for name, value in env_vars.items()
    }
