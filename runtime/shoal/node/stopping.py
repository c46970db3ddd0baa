"""Stopping a node: its actors and idle workers get a few seconds to tidy up, and no work starts.

Nobody is told of their ends. The node's own end follows, and is the reason that callers should get.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from shoal.model.ids import owner_of
from shoal.model.settings import ORPHAN_EXIT_GRACE_S
from shoal.node.hosting import Actor, Hosting
from shoal.node.leases import Lease, Leases
from shoal.node.workers import WorkerPool
from shoal.wire.host import Host
from shoal.wire.messages.leases import Cause

# A worker that is idle under a lease gives it up in this time. The others are running tasks.
_LEASES_S = 0.2
_DETAIL = "its node was stopped."


class Stopping:
    def __init__(self, host: Host, pool: WorkerPool, leases: Leases, hosting: Hosting) -> None:
        self._host = host
        self._pool = pool
        self._leases = leases
        self._hosting = hosting
        self._done: Callable[[list[str]], object] | None = None
        self._told: set[Actor] = set()
        self._waits_for_leases = self._waits_for_owners = True
        self._check_due = False

    def begin(self, done: Callable[[list[str]], object]) -> None:
        """`done` gets the labels of the workers that ran out of time."""
        self._done = done
        for lease in self._leases.all:
            self._leases.recall(lease)
        for worker in self._pool.by_id.values():
            worker.on_death.append(self._check_soon)
        self._pool.close(_DETAIL)
        self._host.call_later(_LEASES_S, self._give_up_on_leases)
        self._host.call_later(ORPHAN_EXIT_GRACE_S / 2, self._give_up_on_owners)
        self._host.call_later(ORPHAN_EXIT_GRACE_S, partial(self._check, is_late=True))
        self._check()

    def _give_up_on_leases(self) -> None:
        self._waits_for_leases = False
        self._check()

    def _give_up_on_owners(self) -> None:
        self._waits_for_owners = False
        self._check()

    def _check_soon(self) -> None:
        if not self._check_due:
            self._check_due = True
            self._host.call_soon(self._check)

    def _check(self, is_late: bool = False) -> None:
        self._check_due = False
        workers = self._pool.by_id
        for actor in [each.tenant for each in workers.values() if type(each.tenant) is Actor]:
            owner = workers.get(owner_of(actor.spec.id))  # its hooks may call what it owns
            owned_here = owner is not None and type(owner.tenant) is Actor
            if actor not in self._told and not (owned_here and self._waits_for_owners):
                self._told.add(actor)
                self._hosting.stop(actor, Cause.NODE_DIED, _DETAIL, orphaned=True)
        awaited = [
            worker.process.label
            for worker in workers.values()
            if self._waits_for_leases or type(worker.tenant) is not Lease
        ]
        if (is_late or not awaited) and (done := self._done) is not None:
            self._done = None
            done(awaited)
