"""What a node knows of one of its workers."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

from shoal.model.ids import ProcessId
from shoal.node.spawning import Process
from shoal.wire.host import Timer
from shoal.wire.messages.leases import Cause


class Kind(NamedTuple):
    """A worker serves one job, runtime environment, edition and set of GPUs, all its life."""

    job_id: ProcessId
    runtime_env: str
    edition: int
    gpus: tuple[int, ...]
    variables: tuple[tuple[str, str], ...]
    for_actor: bool
    preload: tuple[str, ...] = ()


class Failure(NamedTuple):
    cause: Cause
    detail: str


class Tenant(Protocol):
    """What uses a worker: a lease or an actor."""

    def on_worker_exiting(self, worker: Worker) -> None:
        """It is for the tenant to give the worker a deadline."""

    def on_worker_died(self, worker: Worker) -> None: ...


class Worker:
    process: Process

    def __init__(self, kind: Kind, started_at: float) -> None:
        self.kind = kind
        self.started_at = started_at
        self.id: ProcessId = b""  # until it is ready
        self.started = False  # it is ready, and has run any set-up hook
        self.hook_timeout_s = 0  # it has no hook; or -1, for no limit
        self.tenant: Tenant | None = None
        self.spent = False
        self.is_heir = False  # it is spent from the start, and stays for as long as it is needed
        self.bequeaths = False  # it has ended by plan, and hands over what others need
        self.overstayed = False  # it was killed when its time to do that had run out
        self.needed = False  # others may depend on what it owns
        self.detached = False  # it has worked for a detached actor, which outlives the job
        self.idle_since = 0.0
        self.probe_at = 0.0
        self.end: Failure | None = None  # why it was, or is being, ended
        self.exiting = False  # it has said so
        self.last_words = ""
        self.deadline: Timer | None = None
        self.exit_text = ""
        self.hung_up = False
        self.dead = False
        self.on_death: list[Callable[[], object]] = []
