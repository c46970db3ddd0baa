"""Which of the node's processes a question is about."""

from __future__ import annotations

import socket
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from shoal.model.ids import NodeId, ObjectId, ProcessId
from shoal.model.specs import JobSpec
from shoal.node.hosting import Actor
from shoal.node.worker_records import Worker
from shoal.wire.host import Link

_CREDENTIALS = struct.Struct("3i")


class Subject(NamedTuple):
    link: Link
    job_id: ProcessId
    pid: int  # as the agent sees it, or 0
    is_driver: bool
    actor_id: ObjectId | None = None


class Subjects:
    def __init__(
        self, node_id: NodeId, drivers: Mapping[Link, JobSpec], workers: Mapping[ProcessId, Worker]
    ) -> None:
        self._node_id = node_id
        self._drivers = drivers
        self._workers = workers

    def among(self, only: list[bytes] | None) -> list[Subject]:
        found = [
            Subject(link, job.id, _peer_pid(link), True) for link, job in self._drivers.items()
        ]
        for worker in self._workers.values():
            process, job_id = worker.process, worker.kind.job_id
            actor_id = worker.tenant.spec.id if isinstance(worker.tenant, Actor) else None
            found.append(Subject(process.link, job_id, process.pid, False, actor_id))
        if only is None or self._node_id in only:
            return found
        by_id = {each.link.peer: each for each in found}
        return [by_id[each] for each in only if each in by_id]


def _peer_pid(link: Link) -> int:
    """A driver in another container knows itself by a pid that is someone else's here."""
    if (sock := getattr(link, "sock", None)) is not None:
        with suppress(OSError):
            option = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            return int(_CREDENTIALS.unpack(option)[0])
    return 0
