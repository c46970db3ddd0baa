"""Telling a driver at once that its work waits for what the session of an absent client holds."""

from __future__ import annotations

from collections.abc import Iterator

from shoal.head.absent_clients import Absence
from shoal.head.actors import Actors
from shoal.head.explanations import Explanations
from shoal.head.groups import Groups, unplaced
from shoal.head.jobs import Jobs
from shoal.head.nodes import Nodes
from shoal.model.ids import ProcessId, job_name
from shoal.model.resources import Demand

_AWAY_S = 2.0  # before this it may only be reconnecting, or about to be replaced
_CHECK_TICKS = 4
_ENTRYPOINT_CHARS = 80

_Wait = tuple[ProcessId, str, frozenset[str]]  # the job, what waits, and the resources it needs


class HeldByAbsent:
    def __init__(
        self,
        absences: dict[bytes, Absence],
        nodes: Nodes,
        jobs: Jobs,
        actors: Actors,
        groups: Groups,
        explanations: Explanations,
    ) -> None:
        self._absences = absences
        self._nodes = nodes
        self._jobs = jobs
        self._actors = actors
        self._groups = groups
        self._explanations = explanations
        self._ticks = 0
        self._waited: set[_Wait] = set()  # at the last check
        self._told: set[tuple[ProcessId, ProcessId]] = set()  # which job, of which

    def on_tick(self) -> None:
        self._ticks += 1
        if self._ticks % _CHECK_TICKS and self._absences:
            return
        away = {each.row.job_id: each for each in self._absences.values() if each.row.connections}
        waits = set(self._waits()) if away else set()
        lasting, self._waited = waits & self._waited, waits
        self._told = {pair for pair in self._told if pair[1] in away}
        if not lasting:
            return
        held: dict[ProcessId, set[str]] = {}
        for holder, demand in self._holdings():
            if holder in away and away[holder].away_s >= _AWAY_S:
                held.setdefault(holder, set()).update(_names(demand))
        for job_id, what, needs in sorted(lasting, key=lambda wait: wait[:2]):
            for holder, names in held.items():
                if holder != job_id and needs & names and (job_id, holder) not in self._told:
                    self._told.add((job_id, holder))
                    self._nodes.notify(job_id, self._describe(what, needs & names, away[holder]))

    def _describe(self, what: str, names: frozenset[str], absence: Absence) -> str:
        name = job_name(absence.row.job_id)
        client = absence.row.name or self._jobs.rows[absence.row.job_id].spec.entrypoint
        return (
            f"{what} waits for {' and '.join(sorted(names))}, of which some is held by session "
            f"{name}. Its client, {client[:_ENTRYPOINT_CHARS]!r}, has been disconnected for "
            f"{absence.away_s:.0f} s. Unless that comes back, the session ends in "
            f"{absence.limit_s - absence.away_s:.0f} s. `shoal end session {name}` ends it now."
        )

    def _waits(self) -> Iterator[_Wait]:
        say = self._explanations
        for actor in self._actors.queue.waiting():
            if not say.infeasibility((spec := actor.spec).demand):
                yield spec.job_id, f"Actor {spec.class_name}", _names(spec.demand)
        for group in self._groups.pending.values():
            if say.can_ever_place(group):
                yield group.spec.job_id, "A placement group", _names(*unplaced(group).values())
        for node in self._nodes.alive.values():
            for task in node.row.activity.pending:
                if not say.infeasibility(task.demand):
                    for job_id in task.jobs:
                        yield job_id, f"Task {task.name}", _names(task.demand)

    def _holdings(self) -> Iterator[tuple[ProcessId, Demand]]:
        """What would be freed by the end of each job."""
        for actor in self._actors.living():
            if actor.node_id is not None and not (actor.spec.detached or actor.spec.scope.detached):
                yield actor.spec.job_id, actor.spec.demand
        for group in self._groups.living.values():
            if not group.spec.detached:
                yield from ((group.spec.job_id, group.spec.bundles[each]) for each in group.placed)
        for node in self._nodes.alive.values():
            for task in node.row.activity.running:
                yield from ((job_id, task.demand) for job_id in task.jobs)


def _names(*demands: Demand) -> frozenset[str]:
    """Work in a group takes nothing from others, and can get nothing from them."""
    return frozenset(name for each in demands if each.group_id is None for name, _ in each.amounts)
