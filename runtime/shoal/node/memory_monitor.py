"""The agent's side of the memory guard: it says who does what, and tells a victim's owner why."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from msgspec import msgpack

from shoal.model.events import ERROR, MEMORY_KILL, WARNING, Event
from shoal.model.resources import NodeInfo
from shoal.model.settings import MIB
from shoal.node.hosting import Actor
from shoal.node.leases import Lease
from shoal.node.memory_usage import memory_usage
from shoal.node.sessions import HostedSessions
from shoal.node.worker_records import Worker
from shoal.node.workers import WorkerPool
from shoal.wire.messages.guard import Killing, Rank, Roster, Shortage, Standing, User
from shoal.wire.messages.leases import Cause

if TYPE_CHECKING:
    from shoal.store.service import StoreService

_NOTABLE_BYTES = 32 * MIB
_FILES = "shared memory, such as files in /dev/shm, which outlive their writer"


class MemoryMonitor:
    def __init__(
        self,
        node: NodeInfo,
        pool: WorkerPool,
        store: StoreService,
        preloader_pids: Callable[[], Iterable[int]],
        sessions: HostedSessions,
        add_event: Callable[[Event], object],
    ) -> None:
        self._node = node
        self._pool = pool
        self._store = store
        self._preloader_pids = preloader_pids
        self._sessions = sessions
        self._add_event = add_event
        self._file_killing: Killing | None = None  # the last, if files in memory were to blame
        pool.memory_refusal = self._refusal

    def _refusal(self) -> str:
        """Files outlive their writer, so each new worker could add to them until the node died."""
        if (killing := self._file_killing) is None:
            return ""
        used_bytes, _ = memory_usage()
        if used_bytes <= killing.line_bytes:
            self._file_killing = None
            return ""
        return (
            f"node {self._node.name or self._node.id.hex()} is out of memory, of which "
            f"{self._file_bytes(killing) // MIB} MiB were {_FILES}. Remove those files."
        )

    def _file_bytes(self, killing: Killing) -> int:
        return killing.shared_bytes - self._store.memory_bytes()

    def on_packet(self, packet: bytes, reply: Callable[[bytes], object]) -> None:
        message = msgpack.decode(packet, type=Shortage | Killing)
        workers = {worker.process.pid: worker for worker in self._pool.by_link.values()}
        sessions = {each.pid: each for each in self._sessions.processes.values()}
        if isinstance(message, Shortage):
            self._store.give_back_memory()
            standings = {pid: _standing(worker) for pid, worker in workers.items()}
            standings.update(dict.fromkeys(self._preloader_pids(), Standing(Rank.IDLE)))
            standings.update(dict.fromkeys(sessions, Standing(Rank.SESSION)))
            reply(msgpack.encode(Roster(message.number, standings)))
            return
        many_files = 10 * self._file_bytes(message) > message.used_bytes
        self._file_killing = message if many_files else None
        labels = {pid: worker.process.label for pid, worker in workers.items()}
        labels.update({pid: session.label for pid, session in sessions.items()})
        reason = self._reason(message, labels)
        self._add_event(self._event(message, labels, reason, workers.get(message.victim.pid)))
        if (session := sessions.get(message.victim.pid)) is not None:
            self._sessions.explain_end(session, reason)
        if (worker := workers.get(message.victim.pid)) is not None:
            cause = Cause.CROWDED_OUT if message.crowded else Cause.OUT_OF_MEMORY
            self._pool.kill(worker, cause, f"its worker was killed {reason}")
        else:
            print(f"shoal: {_name(message.victim, labels)} was killed {reason}", file=sys.stderr)

    def _event(
        self, killing: Killing, labels: dict[int, str], reason: str, worker: Worker | None
    ) -> Event:
        victim = killing.victim
        event = Event(ERROR, MEMORY_KILL, f"{_name(victim, labels)} was killed {reason}")
        event.node_id = self._node.id
        event.details = {
            "pid": victim.pid,
            "size_bytes": victim.size_bytes,
            "used_bytes": killing.used_bytes,
            "limit_bytes": killing.limit_bytes,
        }
        if worker is not None:
            event.job_id = worker.kind.job_id
            event.actor_id = worker.tenant.spec.id if isinstance(worker.tenant, Actor) else None
            if _standing(worker).rank == Rank.IDLE:
                event.severity = WARNING
        elif victim.pid in self._preloader_pids():
            event.severity = WARNING
        return event

    def _reason(self, killing: Killing, labels: dict[int, str]) -> str:
        rows = [(user.size_bytes, _name(user, labels)) for user in killing.largest]
        rows.append((self._store.memory_bytes(), "the object store"))
        if (file_bytes := self._file_bytes(killing)) >= _NOTABLE_BYTES:
            rows.append((file_bytes, _FILES))
        users = "".join(f"\n  {size_bytes // MIB} MiB: {name}" for size_bytes, name in rows)
        return (
            f"because node {self._node.name or self._node.id.hex()} was running out of memory "
            f"({killing.used_bytes // MIB} of {killing.limit_bytes // MIB} MiB in use, where the "
            f"memory_usage_threshold and the margin allow {killing.line_bytes // MIB}). "
            f"The largest users:{users}\n"
            "Ask for `memory` or more CPUs so that fewer run at once, or give the node more memory."
        )


def _name(user: User, labels: dict[int, str]) -> str:
    name = labels.get(user.pid) or ascii(user.name)[1:-1]
    more = f", with {user.subprocesses} that it started" if user.subprocesses else ""
    return f"{name} (pid {user.pid}{more})"


def _standing(worker: Worker) -> Standing:
    tenant = worker.tenant
    if isinstance(tenant, Lease):
        rank = Rank.RETRIABLE_TASK if tenant.request.retriable else Rank.TASK
        return Standing(rank, tenant.granted_at)
    if isinstance(tenant, Actor):
        rank = Rank.RESTARTABLE_ACTOR if tenant.spec.max_restarts else Rank.ACTOR
        return Standing(rank, worker.started_at)
    return Standing(Rank.SPARED if worker.needed else Rank.IDLE)
