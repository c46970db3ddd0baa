"""Telling a driver, once, of work that has long been starved of what others hold.

Tasks end, but an actor or a group keeps its resources until the program lets it go. If the program
is waiting for that very work, it waits for ever. Tasks that wait while other tasks run are given
longer, and are not starved at all for as long as some of their own kind run: that is a queue.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from shoal.head.actor_queue import ActorQueue
from shoal.head.events import EventLog
from shoal.head.explanations import Explanations
from shoal.head.groups import Groups
from shoal.head.nodes import Nodes
from shoal.model.events import WARNING, WORK_STARVED, Event
from shoal.model.ids import ProcessId
from shoal.wire.host import Host

WARNING_S = 30.0
BEHIND_TASKS_S = 120.0
_CHECK_S = 5.0


class _Wait(NamedTuple):
    job_id: ProcessId
    needs: object  # a job hears once of all that needs the same
    who: object
    describe: Callable[[], str]
    patience_s: float = WARNING_S


class Stalls:
    def __init__(
        self,
        host: Host,
        nodes: Nodes,
        actor_queue: ActorQueue,
        groups: Groups,
        explanations: Explanations,
        event_log: EventLog,
    ) -> None:
        self._host = host
        self._nodes = nodes
        self._actor_queue = actor_queue
        self._groups = groups
        self._explanations = explanations
        self._event_log = event_log
        self._since: dict[object, float] = {}
        self._warned: set[tuple[ProcessId, object]] = set()
        host.call_later(_CHECK_S, self._check)

    def _check(self) -> None:
        self._host.call_later(_CHECK_S, self._check)
        now, waits = self._host.now(), list(self._waits())
        self._since = {wait.who: self._since.get(wait.who, now) for wait in waits}
        self._warned &= {(wait.job_id, wait.needs) for wait in waits}
        for job_id, needs, who, describe, patience_s in waits:
            if now - self._since[who] >= patience_s and (job_id, needs) not in self._warned:
                self._warned.add((job_id, needs))
                text = f"Still waiting after {patience_s:.0f} s. {describe()}"
                self._nodes.notify(job_id, text)
                self._event_log.add(Event(WARNING, WORK_STARVED, text, job_id=job_id))

    def _waits(self) -> Iterator[_Wait]:
        """Without what no node can fit, which has been warned of already."""
        say = self._explanations
        for actor in self._actor_queue.waiting():
            if not say.infeasibility((spec := actor.spec).demand):
                yield _Wait(spec.job_id, spec.demand, spec.id, partial(say.of_actor, actor))
        for group_id, group in self._groups.pending.items():
            if say.can_ever_place(group):
                needs = tuple(group.spec.bundles)
                yield _Wait(group.spec.job_id, needs, group_id, partial(say.of_group, group))
        activities = [node.row.activity for node in self._nodes.alive.values()]
        tasks = (task for each in activities for task in each.running)
        running = {(job_id, task.name, task.demand) for task in tasks for job_id in task.jobs}
        for task in (task for each in activities for task in each.pending):
            if not say.infeasibility(task.demand):
                describe = partial(say.of_task, task.name, task.demand)
                for job_id in task.jobs:
                    if not running:
                        yield _Wait(job_id, task.demand, (job_id, task.demand), describe)
                    if (kind := (job_id, task.name, task.demand)) not in running:
                        yield _Wait(job_id, task.demand, kind, describe, BEHIND_TASKS_S)
