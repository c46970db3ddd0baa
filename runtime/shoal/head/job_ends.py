"""Ending a job's actors, each after the actor that owns it, whose last hooks may still call it."""

from __future__ import annotations

from msgspec import msgpack

from shoal.head.actors import Actors
from shoal.model.ids import ProcessId, owner_of
from shoal.wire.host import Link
from shoal.wire.messages.head import ActorRow, Answer, EndActors
from shoal.wire.messages.leases import Cause
from shoal.wire.routing import handles


class JobEnds:
    def __init__(self, actors: Actors) -> None:
        self._actors = actors
        self._waiting: list[tuple[Link, EndActors]] = []

    def end_actors(self, job_id: ProcessId) -> None:
        """Those that are passed over end with their owners."""
        rows = [row for row in self._actors.living() if _ends_with(row, job_id)]
        owners = {row.worker_id for row in rows if not row.dormant} | self._actors.exiting.keys()
        self._end([row for row in rows if owner_of(row.spec.id) not in owners])

    def is_ending(self, job_id: ProcessId) -> bool:
        """Its driver is waiting for its actors to end."""
        return any(request.job_id == job_id for _, request in self._waiting)

    def _end(self, rows: list[ActorRow]) -> None:
        for row in rows:
            self._actors.end(row, Cause.KILLED, "its job has ended.", orphaned=True)

    @handles(EndActors)
    def on_end_actors(self, link: Link, request: EndActors) -> None:
        self._waiting.append((link, request))
        if request.only is not None:
            rows = filter(None, map(self._actors.rows.get, request.only))
            self._end([row for row in rows if _ends_with(row, request.job_id)])
        else:
            self.end_actors(request.job_id)
        self.answer()

    def answer(self) -> None:
        """Call when processes have ended."""
        if self._waiting:
            jobs = set(self._actors.exiting.values())
            for link, request in self._waiting:
                if request.job_id not in jobs:
                    link.send(Answer(request.request_id, msgpack.encode(None)))
            self._waiting = [each for each in self._waiting if each[1].job_id in jobs]


def _ends_with(row: ActorRow, job_id: ProcessId) -> bool:
    return row.spec.job_id == job_id and not (row.spec.detached or row.spec.scope.detached)
