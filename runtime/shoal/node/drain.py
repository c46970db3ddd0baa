"""Leaving the cluster without loss.

The node takes no new work, and the head moves its movable actors and its bundles. Its workers hand
over what they own, and `evacuation.py` copies its primaries to other nodes. It leaves when nothing
runs on it, nothing is stored only on it and its callers have read their answers, or at the
deadline. Actors that cannot move run until then, and then their hooks.

Every move needs the head, whose successor may take minutes. So the head's node stays a little for
the drains of others, as when a machine with several pods is emptied.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from shoal.model.events import INFO, NODE_DRAINING, node_event
from shoal.node.cluster import Cluster
from shoal.node.evacuation import Evacuation
from shoal.node.hosting import Actor, Hosting
from shoal.node.leases import Leases
from shoal.node.losses import Losses
from shoal.node.sharing import Sharing
from shoal.node.waiting import Waiting
from shoal.node.workers import WorkerPool
from shoal.wire.host import Host, Link
from shoal.wire.messages.leases import Cause, Parting
from shoal.wire.messages.nodes import Drain
from shoal.wire.routing import handles

_CHECK_S = 0.05
_LAST_WORDS_S = 0.3
_REPORT_S = 0.2
_SAME_MOMENT_S = 1.0  # pods that are evicted together get their signals within this time
_HEAD_STAYS_S = 15.0
_OUT_OF_TIME = "its node was drained, and the deadline came."


class Draining:
    def __init__(
        self,
        host: Host,
        cluster: Cluster,
        pool: WorkerPool,
        leases: Leases,
        waiting: Waiting,
        sharing: Sharing,
        hosting: Hosting,
        evacuation: Evacuation,
        losses: Losses,
        has_drivers: Callable[[], bool],
        on_exit: Callable[[int, str], object],
    ) -> None:
        self._host = host
        self._cluster = cluster
        self._pool = pool
        self._leases = leases
        self._waiting = waiting
        self._sharing = sharing
        self._hosting = hosting
        self._evacuation = evacuation
        self._losses = losses
        self._has_drivers = has_drivers
        self._on_exit = on_exit
        self._reason = ""
        self._began = self._deadline = 0.0
        self._parting: list[Link] | None = None  # callers that have yet to answer

    @handles(Drain)
    def on_drain(self, _link: Link, message: Drain) -> None:
        self.begin(message.deadline_s, message.reason)

    def begin(self, timeout_s: float, reason: str) -> None:
        deadline = self._host.now() + timeout_s
        had_begun = self._cluster.draining
        if had_begun and deadline >= self._deadline:
            return
        self._deadline = deadline
        self._cluster.draining, self._cluster.leaves_at = True, self._host.wall_time() + timeout_s
        self._cluster.on_load_changed()
        self._cluster.report_now()
        if had_begun:
            self._hurry_actors()
            return
        self._reason, self._began = reason, self._host.now()
        what = f"is draining, and has {timeout_s:g} s: {reason}."
        self._cluster.event_log.add(node_event(INFO, NODE_DRAINING, self._cluster.node, what))
        for claim in self._sharing.withdraw_all():
            claim.on_refused()
        self._waiting.reconsider()
        self._check()

    def _hurry_actors(self) -> None:
        """Those that wait for a moment between calls have planned by the deadline before."""
        for actor in self._hosting.actors.values():
            end = actor.worker and actor.worker.end
            if end and end.cause == Cause.DRAINED and actor.constructed and not actor.orphaned:
                self._hosting.stop(actor, *end)

    def _check(self) -> None:
        for lease in self._leases.all:
            self._leases.recall(lease)
        self._pool.drain()
        moving = self._evacuation.move_primaries()
        is_busy = moving or self._has_callers() or self._pool.by_link or self._has_drivers()
        if not (is_busy or self._stays_for_others()):
            self._leave(self._reason)
        elif self._host.now() >= self._deadline:
            self._give_up()
        else:
            self._host.call_later(_CHECK_S, self._check)

    def _stays_for_others(self) -> bool:
        """Not if their work has nowhere to go but to the next head."""
        cluster, now = self._cluster, self._host.now()
        if not cluster.node.is_head or now >= min(self._began + _HEAD_STAYS_S, self._deadline):
            return False
        others = [each for each in cluster.view.nodes.values() if each.id != cluster.node.id]
        leaving = sum(each.reported.draining for each in others)
        if not leaving:
            return len(others) > 1 and now < self._began + _SAME_MOMENT_S
        return leaving < len(others)

    def _has_callers(self) -> bool:
        """One that hears of the node's end drops what it has not read, and runs that again."""
        if self._leases.all:
            return True
        if self._parting is None:
            self._parting = self._waiting.callers()
            for link in self._parting:
                link.send(Parting())
        return not all(link.closed for link in self._parting)

    @handles(Parting)
    def on_parting(self, link: Link, _message: Parting) -> None:
        self._parting = [each for each in self._parting or () if each is not link]

    def _give_up(self) -> None:
        """End the work by name, so that its callers know that it was no fault of its own."""
        self._pool.is_out_of_time = True
        for lease in list(self._leases.all):
            self._leases.recall(lease)
            if lease.worker is None:
                self._leases.abort(lease, Cause.DRAINED, _OUT_OF_TIME)
        self._losses.on_deadline()
        for actor in list(self._hosting.actors.values()):
            if not (actor.constructed and actor.spec.leaves_in_a_drain):
                self._hosting.stop(actor, Cause.DRAINED, _OUT_OF_TIME, orphaned=True)
        for worker in list(self._pool.by_id.values()):
            # A movable actor has had its time, and its callers wait.
            if not (isinstance(worker.tenant, Actor) and worker.tenant.orphaned):
                if worker.end is not None and worker.end.cause == Cause.DRAINED:
                    worker.end = None
                self._pool.cut_short(worker, Cause.DRAINED, _OUT_OF_TIME)
        self._leave_after_hooks()

    def _leave_after_hooks(self) -> None:
        """Each worker that is left has a deadline of its own."""
        self._evacuation.move_primaries()
        if any(worker.end is not None for worker in self._pool.by_id.values()):
            self._host.call_later(_CHECK_S, self._leave_after_hooks)
        else:
            reason = f"{self._reason}, and the deadline came"
            self._host.call_later(_LAST_WORDS_S, partial(self._count_losses, reason))

    def _count_losses(self, reason: str) -> None:
        if lost := self._losses.report(self._reason):
            self._host.call_later(_REPORT_S, partial(self._leave, reason, lost))
        else:
            self._leave(reason)

    def _leave(self, reason: str, lost: str = "") -> None:
        self._cluster.leave(f"it was drained: {reason}")
        self._on_exit(0, f"drained: {reason}. {lost}".rstrip(". "))
