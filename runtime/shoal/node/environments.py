"""Making runtime environments ready on this node, once a job and off the loop."""

from __future__ import annotations

import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from shoal.environments.canonical import from_json
from shoal.environments.fields import CHOOSE_PYTHON
from shoal.model.ids import ProcessId
from shoal.model.specs import JobSpec
from shoal.node.search_path import arrange
from shoal.node.spawning import Environment
from shoal.store.disk_room import DiskRoom
from shoal.wire.host import Address
from shoal.wire.loop import Loop
from shoal.wire.messages.head import Request

if TYPE_CHECKING:
    from shoal.wire.reports import EnvironmentRecord

_NEED_SETUP = ("working_dir", "py_modules", *CHOOSE_PYTHON)
# Work that queues behind a failed set-up gets the same answer, and not an installer's run each.
_FAILURE_KEPT_S = 5.0
_FAILURES_LISTED = 100
_IDLE_KEPT_S = 60.0
_SWEEP_S = 3.0

Done = Callable[[Environment | str], object]
Key = tuple[ProcessId, str]  # a job and a runtime environment


class _Preparation:
    def __init__(self, family_id: ProcessId) -> None:
        self.family_id = family_id
        self.waiting: list[Done] = []
        self.outcome: Environment | str | None = None
        self.holds = ExitStack()
        self.wanted_at = self.began_at = time.monotonic()
        self.took_s: float | None = None


class Environments:
    """A job's own folders are removed once it has ended and no worker here has them."""

    def __init__(self, loop: Loop, cache_root: str, room: DiskRoom, head_address: Address) -> None:
        # How many live workers have each environment. The cache may remove the others.
        self.in_use: Callable[[], Counter[Key]] = lambda: Counter(self._preparations.keys())
        self._loop = loop
        self._cache_root = cache_root
        self._room = room
        self._head_address = head_address
        self._preparations: dict[Key, _Preparation] = {}
        self._own_folders: dict[ProcessId, list[str]] = {}  # by family
        self._failures: dict[Key, tuple[float, str]] = {}  # the last: how long each took, and why
        self._sweeping = False

    def prepare(self, runtime_env: str, job: JobSpec, done: Done) -> None:
        preparation = self._preparations.get(key := (job.id, runtime_env))
        if preparation is None:
            wanted = from_json(runtime_env)
            variables = expand_variables(wanted.get("env_vars", {}))
            if not any(name in wanted for name in _NEED_SETUP):
                done(arrange(job, variables))
                return
            preparation = self._preparations[key] = _Preparation(job.family_id)
            self._failures.pop(key, None)
            own = self._own_folders.setdefault(job.family_id, [])
            _in_thread(self._set_up, key, job, wanted, variables, preparation.holds, own)
            self._sweep_later()
        preparation.wanted_at = time.monotonic()
        if preparation.outcome is None:
            preparation.waiting.append(done)
        else:
            self._loop.call_soon(partial(done, preparation.outcome))

    def records(self) -> list[EnvironmentRecord]:
        """Those that workers have, that are kept or being set up, or whose last set-up failed."""
        from shoal.wire.reports import EnvironmentRecord

        workers = self.in_use()
        found: dict[Key, tuple[float | None, str]] = {key: (0.0, "") for key in workers if key[1]}
        found |= {key: (each.took_s, "") for key, each in self._preparations.items()}
        found |= self._failures
        return [EnvironmentRecord(*key, workers[key], *rest) for key, rest in found.items()]

    def close(self) -> None:
        """For when the node's workers have ended."""
        for preparation in self._preparations.values():
            if preparation.outcome is not None:
                preparation.holds.close()
        for folders in self._own_folders.values():
            self._discard(folders)

    def _ask(self, request: Request, kind: Any) -> Any:
        from shoal.wire.head_session import ask_head

        return ask_head(self._head_address, self._loop.credentials, request, kind)

    def _set_up(
        self,
        key: Key,
        job: JobSpec,
        wanted: dict[str, Any],
        variables: dict[str, str],
        holds: ExitStack,
        own: list[str],
    ) -> None:
        outcome: Environment | str
        try:
            from shoal.node.environment_cache import Cache
            from shoal.node.environment_setup import Setup

            cache = Cache(self._cache_root, room=self._room)
            setup = Setup(wanted, job, cache, self._ask, holds, own.append)
            outcome = setup.run(variables)
        except Exception as error:  # whatever it is, work is waiting to be told
            holds.close()
            outcome = (str(error) or repr(error)).encode(errors="backslashreplace").decode()
        self._loop.call_from_thread(partial(self._finish, key, outcome))

    def _finish(self, key: Key, outcome: Environment | str) -> None:
        preparation = self._preparations[key]
        preparation.outcome, preparation.wanted_at = outcome, time.monotonic()
        preparation.took_s = took_s = time.monotonic() - preparation.began_at
        if isinstance(outcome, str):
            self._failures[key] = took_s, outcome
            if len(self._failures) > _FAILURES_LISTED:
                del self._failures[next(iter(self._failures))]
            self._loop.call_later(_FAILURE_KEPT_S, partial(self._preparations.pop, key))
        while preparation.waiting:
            preparation.waiting.pop(0)(outcome)

    # Letting go

    def _sweep_later(self) -> None:
        if self._own_folders and not self._sweeping:
            self._sweeping = True
            self._loop.call_later(_SWEEP_S, self._sweep)

    def _sweep(self) -> None:
        if unused := self._unused_families():
            _in_thread(self._find_ended, unused)
        else:
            self._on_ended(set())

    def _unused_families(self) -> set[ProcessId]:
        now, in_use, unused = time.monotonic(), self.in_use(), set(self._own_folders)
        for key, preparation in list(self._preparations.items()):
            if key in in_use or not isinstance(preparation.outcome, Environment):
                preparation.wanted_at = now
            if now - preparation.wanted_at > _IDLE_KEPT_S:
                self._preparations.pop(key).holds.close()
            elif now - preparation.wanted_at < _SWEEP_S:
                unused.discard(preparation.family_id)
        return unused

    def _find_ended(self, families: set[ProcessId]) -> None:
        from shoal.node.job_contents import live_families

        ended: set[ProcessId] = set()
        try:
            with suppress(ConnectionError):  # the next sweep asks again
                ended = families.difference(live_families(self._ask))
        finally:
            self._loop.call_from_thread(partial(self._on_ended, ended))

    def _on_ended(self, families: set[ProcessId]) -> None:
        if families and (ended := families & self._unused_families()):
            for key, preparation in list(self._preparations.items()):
                if preparation.family_id in ended:
                    self._preparations.pop(key).holds.close()
            _in_thread(self._tidy, [each for one in ended for each in self._own_folders.pop(one)])
        self._sweeping = False
        self._sweep_later()

    def _tidy(self, folders: list[str]) -> None:
        from shoal.node.job_contents import forget_ended_jobs

        self._discard(folders)
        with suppress(ConnectionError):  # it is done when the next job ends
            forget_ended_jobs(self._ask)

    def _discard(self, folders: list[str]) -> None:
        """Another node of this machine may still hold one, and then discards it in its turn."""
        from shoal.node.environment_cache import Cache

        for folder in set(folders):
            Cache(self._cache_root).discard(folder)


def _in_thread(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, name="shoal-environment", daemon=True).start()


def expand_variables(env_vars: dict[str, str]) -> dict[str, str]:
    """`${NAME}` stands for the node's own value, or for nothing."""
    return {
        name: re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], ""), value)
        for name, value in env_vars.items()
    }
