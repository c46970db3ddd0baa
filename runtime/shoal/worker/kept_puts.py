"""`put(value, copies=n)` in a driver or a worker. `ownership/redundancy.py` has the protocol."""

from __future__ import annotations

from typing import Any

from shoal.model.errors import RaySystemError
from shoal.model.ids import ProcessId, store_key
from shoal.model.values import Stored
from shoal.worker.actor_puts import ActorPuts
from shoal.worker.leader_followers import LeaderFollowers
from shoal.worker.object_ref import ObjectRef
from shoal.worker.objects import Objects
from shoal.worker.ownership.owner import Owner
from shoal.worker.reading import entry_of
from shoal.worker.serialization import serialize
from shoal.worker.session import session
from shoal.worker.waiting import Waiter


class KeptPuts:
    def __init__(
        self,
        poller: LeaderFollowers,
        waiter: Waiter,
        owner: Owner,
        objects: Objects,
        actor_puts: ActorPuts,
        driver_id: ProcessId,
    ) -> None:
        self._poller = poller
        self._waiter = waiter
        self._owner = owner
        self._objects = objects
        self._actor_puts = actor_puts
        self._driver_id = driver_id

    def put(self, value: object) -> ObjectRef[Any]:
        """A worker would die with its node, and take every copy along. So its driver owns it.

        Detached code may outlive the driver, and owns it itself.
        """
        if self._owner.id == self._driver_id or (session.scope and session.scope.detached):
            return self._objects.put(value)
        serialized = serialize(value)
        ref = self._actor_puts.ask(self._driver_id, serialized.size_bytes, serialized.ref_ids())
        if isinstance(ref, str):
            raise RaySystemError(
                f"The job's driver, which owns what is put with copies, cannot be reached ({ref}). "
                "Nothing was put."
            )
        self._objects.create(serialized, store_key(ref.binary(), 0))
        return ref

    def keep(self, ref: ObjectRef[Any], copies: int) -> int:
        counts: list[int] = []
        with self._poller.lock:
            if type(entry_of(ref).value) is not Stored:
                return 0
            self._owner.redundancy.keep(ref.binary(), copies, counts.append)
            self._poller.tend()
        self._waiter.wait(counts.__len__)
        return counts[0]
