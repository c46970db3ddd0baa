"""The workers that inherit the estates of others: at most one for each job that asks."""

from __future__ import annotations

from functools import partial

from shoal.model.ids import ProcessId
from shoal.model.resources import Demand
from shoal.model.specs import Scope
from shoal.node.worker_records import Failure, Worker
from shoal.node.workers import WorkerPool
from shoal.wire.host import Link
from shoal.wire.messages.hand_over import HeirFound, WantHeir
from shoal.wire.routing import handles

# A job, and whether its estates may outlive it.
_Key = tuple[ProcessId, bool]


class Heirs:
    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._heirs: dict[_Key, Worker] = {}
        self._askers: dict[_Key, list[Link]] = {}

    @handles(WantHeir)
    def on_want_heir(self, link: Link, message: WantHeir) -> None:
        key = message.job.id, message.detached
        if self._pool.is_draining:
            link.send(HeirFound(None))
        elif (heir := self._heirs.get(key)) is not None and not (heir.exiting or heir.end):
            self._pool.spare(heir)
            link.send(HeirFound(heir.id))
        elif key in self._askers:
            self._askers[key].append(link)
        else:
            self._askers[key] = [link]
            scope, on_worker = Scope(detached=message.detached), partial(self._on_worker, key)
            self._pool.acquire(message.job, scope, Demand(), (), True, on_worker)

    def _on_worker(self, key: _Key, worker: Worker | Failure) -> None:
        if isinstance(worker, Worker):
            self._heirs[key] = worker
            worker.is_heir = worker.spent = True
            worker.detached, worker.process.label = key[1], "heir"
            worker.on_death.append(partial(self._forget, key, worker))
            self._pool.release(worker)
        for link in self._askers.pop(key):
            link.send(HeirFound(worker.id if isinstance(worker, Worker) else None))

    def _forget(self, key: _Key, worker: Worker) -> None:
        if self._heirs.get(key) is worker:
            del self._heirs[key]
