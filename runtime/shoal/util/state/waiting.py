"""What is not running yet, and why."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from shoal.model import ids
from shoal.model.resources import Demand, to_floats
from shoal.model.specs import ActorSpec
from shoal.util.state.cluster import parse_id
from shoal.util.state.exception import InvalidQuery
from shoal.util.state.rows import Row
from shoal.util.state.source import Source
from shoal.util.state.tasks import count_tasks, count_unplaced, task_records
from shoal.wire.messages import head as api
from shoal.wire.messages.inspection import EXPLANATION
from shoal.wire.messages.references import Explained
from shoal.wire.reports import Filter
from shoal.worker.explanation import question_for_head

_EXPLAINED = 100  # kinds of work; each costs the head a look at its nodes
_MAX_OWNERS = 8
_UNEXPLAINED = "Too much waits to explain it all. Ask about it by its id."


@dataclass
class PendingWork(Row):
    """Work of one kind that waits for one reason."""

    kind: str  # "task", "actor" or "placement group"
    name: str
    count: int
    reason: str
    resources: list[dict[str, float]]  # one for each bundle of a group
    id: str | None = None  # of the first
    actor_names: list[str] = field(default_factory=list, kw_only=True)  # of those that have one


def list_pending(source: Source) -> list[PendingWork]:
    cluster: api.ClusterState = source.ask(api.GetCluster(), api.ClusterState)
    reasons: dict[tuple[bytes | None, Demand | None], str] = {}

    def why(some_id: bytes | None, demand: Demand | None = None) -> str:
        if (some_id, demand) not in reasons and len(reasons) < _EXPLAINED:
            reasons[some_id, demand] = (
                source.ask(api.ExplainWait(some_id, demand), str | None) or ""
            )
        return reasons.get((some_id, demand), _UNEXPLAINED)

    work = []
    for (name, demand), count in _waiting_for_workers(source, cluster).most_common():
        work.append(PendingWork("task", name, count, why(None, demand), _needs(demand)))
    actors: dict[tuple[str, str, Demand, bool], list[ActorSpec]] = {}
    for row in source.ask(api.ListActors(), list[api.ActorRow]):
        if row.state not in (api.ALIVE, api.DEAD):
            key = row.spec.class_name, row.state, row.spec.demand, row.node_id is None
            actors.setdefault(key, []).append(row.spec)
    for (name, _, demand, _), alike in actors.items():
        first, names = alike[0].id, [spec.name for spec in alike if spec.name]
        work.append(PendingWork("actor", name, len(alike), why(first), _needs(demand), first.hex()))
        work[-1].actor_names = names
    for group in cluster.pending_groups:
        spec = group.spec
        needs = _needs(*spec.bundles)
        work.append(
            PendingWork("placement group", spec.name, 1, why(spec.id), needs, spec.id.hex())
        )
    return [*work, *_held_by_owners(source)]


def _needs(*demands: Demand) -> list[dict[str, float]]:
    return [to_floats(demand.amounts) for demand in demands]


def _waiting_for_workers(source: Source, cluster: api.ClusterState) -> Counter[tuple[str, Demand]]:
    """Owners know each task's name. A node knows only that of the first in a function's queue.

    No node holds a task while its group is not placed, or while the group's nodes turn it away.
    """
    held = [pending for node in cluster.nodes for pending in node.activity.pending]
    unnamed: Counter[Demand] = Counter()
    for pending in held:
        unnamed[pending.demand] += pending.count
    tasks: Counter[tuple[str, Demand]] = Counter()
    for (name, demand), count in count_unplaced(source).items():
        if demand in unnamed or demand.group_id:
            tasks[name, demand] = count
            unnamed[demand] -= count
    named = set(tasks)
    for pending in held:  # those that are not recorded, or whose owners did not answer
        kind, count = (pending.name, pending.demand), min(pending.count, unnamed[pending.demand])
        if kind not in named and count > 0:
            tasks[kind] += count
            unnamed[pending.demand] -= count
    return tasks


def _held_by_owners(source: Source) -> list[PendingWork]:
    """Tasks that no node has heard of yet."""
    unsent = Filter("state", True, frozenset(["pending_args_avail", "pending_node_assignment"]))
    calls = Filter("type", False, frozenset(["actor_creation_task"]))
    work = []
    for (name, kind, state), count in count_tasks(source, [unsent, calls]).most_common():
        if state == "PENDING_ARGS_AVAIL":
            reason = "It waits for an argument, or for its next attempt."
            work.append(PendingWork("task", name, count, reason, []))
        elif kind == "ACTOR_TASK":
            reason = "It waits for its actor, or behind an earlier call that lacks an argument."
            work.append(PendingWork("task", name, count, reason, []))
    return work


def explain(source: Source, id_text: str) -> str:
    """Takes the id of an object, a task, an actor or a placement group."""
    some_id = parse_id(id_text)
    if len(owner := ids.owner_of(some_id)) and ids.is_node_id(owner[8:]):
        text: str | None = source.ask(api.ExplainWait(some_id), str | None)
        return text or _explain_object(source, some_id)
    raise InvalidQuery(f"{id_text!r} is not the id of an object, a task, an actor or a group.")


def _explain_object(source: Source, object_id: bytes) -> str:
    texts = []
    for _ in range(_MAX_OWNERS):
        owner = ids.owner_of(object_id)
        reports = source.survey(EXPLANATION, Explained, object_id, only=[owner])
        if not reports:
            texts.append(" ".join(source.missing()) or _explain_ended(source, object_id))
            break
        answer: Explained = reports[0][1]
        texts.append(answer.text)
        if answer.borrowed is None:
            if (question := question_for_head(answer)) is not None:
                texts.append(source.ask(question, str | None) or "")
            break
        object_id = answer.borrowed
    return "\n".join(texts)


def _explain_ended(source: Source, object_id: bytes) -> str:
    by_id = Filter("task_id", True, frozenset([ids.task_of(object_id).hex()]))
    if not (attempts := task_records(source, [by_id], 1)):
        return f"Nothing is known of {object_id.hex()}: it may have ended long ago."
    last = max(attempts, key=lambda record: record.attempt)
    return f"Task {last.spec.name} " + (
        f"has failed:\n{last.error}" if last.error else "has finished."
    )
