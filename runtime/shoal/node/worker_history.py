"""The node's workers as the state API shows them: those that live, and the last that have ended."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from itertools import islice
from typing import Any

from shoal.model.ids import ProcessId
from shoal.node.hosting import Actor
from shoal.node.worker_records import Worker
from shoal.wire.host import Host

_REMEMBERED_WORKERS = 10_000
_RECENT_WORKERS = 200


class WorkerHistory:
    def __init__(self, host: Host, living: Mapping[ProcessId, Worker]) -> None:
        self._host = host
        self._living = living
        self._ended: deque[tuple[Any, ...]] = deque(maxlen=_REMEMBERED_WORKERS)

    def count_living(self) -> int:
        return len(self._living)

    def records(self) -> list[tuple[Any, ...]]:
        return [*map(self._record, self._living.values()), *reversed(self._ended)]

    def authors(self) -> list[Any]:
        """Those that may have printed lately."""
        ended = (each[:5] for each in islice(reversed(self._ended), _RECENT_WORKERS))
        return [*map(self._record, self._living.values()), *ended]

    def _record(self, worker: Worker) -> tuple[Any, ...]:
        """The first fields of a `WorkerRecord`."""
        started_at = self._host.wall_time() - (self._host.now() - worker.started_at)
        actor_id = worker.tenant.spec.id if isinstance(worker.tenant, Actor) else None
        return worker.id, worker.kind.job_id, worker.process.pid, started_at, actor_id

    def on_gone(self, worker: Worker) -> None:
        assert worker.end is not None
        retired = worker.tenant is None and worker.exit_text == "exited with status 0"
        cause, detail = (None, "it was idle.") if retired else worker.end
        self._ended.append((*self._record(worker), self._host.wall_time(), cause, detail[-1000:]))
