"""One attempt to start a worker: its runtime environment, its variables and its process."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial

from shoal.environments.canonical import from_json
from shoal.environments.fields import setup_timeout_s
from shoal.environments.setup_hook import HOOK
from shoal.model.specs import JobSpec
from shoal.node.spawning import Environment, Spawner
from shoal.node.worker_records import Failure, Kind, Worker
from shoal.wire.host import Host, Receiver
from shoal.wire.messages.leases import Cause
from shoal.wire.messages.processes import Membership, WorkerSetup

_RETRY_PAUSE_S = 0.1

OnFailure = Callable[[Failure], object]


class WorkerStarts:
    def __init__(
        self,
        host: Host,
        membership: Membership,
        spawner: Spawner,
        receiver: Receiver,
        memory_refusal: Callable[[], str],
        on_spawned: Callable[[Worker], object],
        on_exit: Callable[[Worker, str], object],
    ) -> None:
        self._host = host
        self._membership = membership
        self._spawner = spawner
        self._receiver = receiver
        self._memory_refusal = memory_refusal
        self._on_spawned = on_spawned
        self._on_exit = on_exit

    def begin(self, kind: Kind, job: JobSpec, on_failure: OnFailure) -> None:
        """It has failed if there is no process, or that dies before it has started."""
        self._spawner.prepare(kind.runtime_env, job, partial(self._spawn, kind, job, on_failure))

    def _spawn(
        self, kind: Kind, job: JobSpec, on_failure: OnFailure, environment: Environment | str
    ) -> None:
        if isinstance(environment, str):
            on_failure(Failure(Cause.RUNTIME_ENV, environment))
            return
        if refusal := self._memory_refusal():
            failure = _not_started(refusal, Cause.OUT_OF_MEMORY)
            self._host.call_later(_RETRY_PAUSE_S, partial(on_failure, failure))
            return
        setup, worker = self._setup(kind, job, environment), Worker(kind, self._host.now())
        if HOOK in kind.runtime_env and HOOK in (fields := from_json(kind.runtime_env)):
            setup.hooked_env, worker.hook_timeout_s = kind.runtime_env, setup_timeout_s(fields)
        try:
            worker.process = self._spawner.spawn(
                setup, environment.python, self._receiver, partial(self._on_exit, worker)
            )
        except OSError as error:
            self._host.call_later(_RETRY_PAUSE_S, partial(on_failure, _not_started(error)))
            return
        worker.on_death.append(partial(_check_started, worker, on_failure))
        self._on_spawned(worker)

    def _setup(self, kind: Kind, job: JobSpec, environment: Environment) -> WorkerSetup:
        node = self._membership.node
        gpu_ids = [node.gpu_ids[index] for index in kind.gpus]
        variables = dict(kind.variables)
        variables.update(environment.env_vars)
        keep = "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"
        if node.gpu_ids and variables.get(keep, os.environ.get(keep, "0")) in ("", "0"):
            if gpu_ids or "CUDA_VISIBLE_DEVICES" not in variables:
                variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpu_ids)
        return WorkerSetup(
            self._membership,
            job,
            {os.fsencode(name): os.fsencode(value) for name, value in variables.items()},
            gpu_ids,
            list(map(os.fsencode, environment.sys_path)),
            list(map(os.fsencode, environment.later_path)),
            os.fsencode(environment.cwd),
            kind.preload if self._membership.settings.preload_timeout_ms else (),
        )


def _check_started(worker: Worker, on_failure: OnFailure) -> None:
    if not worker.started:
        assert worker.end is not None
        if worker.end.cause == Cause.CONSTRUCTOR:
            on_failure(worker.end)
            return
        for_memory = worker.end.cause in (Cause.OUT_OF_MEMORY, Cause.CROWDED_OUT)
        cause = Cause.OUT_OF_MEMORY if for_memory else Cause.CRASH
        on_failure(_not_started(worker.end.detail, cause))


def _not_started(why: object, cause: Cause = Cause.CRASH) -> Failure:
    return Failure(cause, f"no worker could be started: {why}")
