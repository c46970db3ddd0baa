"""What an owner knows of the tasks that others wait for."""

from __future__ import annotations

from collections import deque
from itertools import islice
from statistics import median

from shoal.model import ids
from shoal.model.ids import ObjectId
from shoal.wire.gathering import Slices
from shoal.wire.stacks import Unfinished
from shoal.worker.ownership.actor_calls import ActorChannel
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import QUEUED, SENT, WAITING, Task

_MAX_TASKS = 20_000
_MAX_ARGUMENTS = 200
_SLICE = 1000


def trace(owners: list[Owner], wanted: list[ObjectId]) -> Slices[list[Unfinished]]:
    """The tasks that make these objects, and those of the same owners that they wait for."""
    by_id = {owner.id: owner for owner in owners}
    durations = _durations(owners[0])
    found: dict[ObjectId, Unfinished] = {}
    queue = deque(wanted)
    while queue and len(found) < _MAX_TASKS:
        task_id = ids.task_of(queue.pop())  # depth first, so that a limit leaves whole chains
        owner = by_id.get(ids.owner_of(task_id))
        if owner is None or task_id in found or (task := owner.tasks.pending.get(task_id)) is None:
            continue
        found[task_id] = each = _describe(task)
        if task.state == SENT:
            each.peers, each.usual_s = durations.get(each.name, (0, 0.0))
        queue += [*each.after, each.behind] if each.behind else each.after
        if not len(found) % _SLICE and (yield):
            break
    return list(found.values())


def _durations(owner: Owner) -> dict[str, tuple[int, float]]:
    by_name: dict[str, list[float]] = {}
    for _, spec, *_, started_at, ended_at, _, _ in list(owner.tasks.history.successes):
        by_name.setdefault(spec.name, []).append(ended_at - started_at)
    return {name: (len(each), median(each)) for name, each in by_name.items()}


def _describe(task: Task) -> Unfinished:
    spec, route = task.callee.spec, task.route
    found = Unfinished(task.id, spec.name, task.state, spec.demand, spec.concurrency_group)
    if task.state == SENT and task.line and task.line.link:
        found.worker_id = task.line.link.peer
    elif task.state == WAITING:
        missing = (entry.id for _, entry in task.dependencies or () if entry.value is None)
        found.after = list(islice(missing, _MAX_ARGUMENTS))
    if isinstance(route, ActorChannel):
        found.actor_id = route.id
        if task.state == QUEUED and route.unsent and route.unsent[0].state == WAITING:
            found.behind = route.unsent[0].id
    return found
