"""What the worker pool needs of the operating system. The simulator has its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from shoal.model.ids import ProcessId
from shoal.model.specs import JobSpec
from shoal.wire.host import Link, Receiver
from shoal.wire.messages.processes import WorkerSetup


class Environment(Struct, frozen=True):
    """A runtime environment, made ready on this node."""

    env_vars: dict[str, str] = {}
    sys_path: list[str] = []  # ahead of the interpreter's own
    cwd: str = ""
    python: str = ""  # an interpreter other than the node's
    later_path: list[str] = []  # behind the interpreter's own


class Process(Protocol):
    link: Link
    pid: int  # 0 until it is known
    label: str  # what its output is marked with

    def kill(self) -> None: ...

    def reset_claims(self) -> None: ...

    def count_claims(self) -> int: ...

    def recall_claims(self) -> int:
        """How many calls it has started. It can start no more until `reset_claims`."""


class Spawner(Protocol):
    def prepare(
        self, runtime_env: str, job: JobSpec, done: Callable[[Environment | str], object]
    ) -> None:
        """`done` gets the reason if that fails. It may be called before this returns."""

    def spawn(
        self, setup: WorkerSetup, python: str, receiver: Receiver, on_exit: Callable[[str], object]
    ) -> Process:
        """`on_exit` is told how it ended. Its claims can be counted even then. Raises OSError."""

    def end_job(self, job_id: ProcessId) -> None:
        """What was kept to start its workers quickly can go."""

    def flush_output(self) -> None: ...
