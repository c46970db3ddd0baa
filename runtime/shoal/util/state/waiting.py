"""What is not running yet, and why."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from shoal.model import ids
from shoal.model.resources import Demand, to_floats
from shoal.util.state.cluster import parse_id
from shoal.util.state.exception import InvalidQuery
from shoal.util.state.rows import Row
from shoal.util.state.source import Source
from shoal.util.state.tasks import count_tasks, task_records
from shoal.wire.messages import head as api
from shoal.wire.messages.inspection import EXPLANATION
from shoal.wire.messages.references import Explained
from shoal.wire.reports import Filter
from shoal.worker.explanation import question_for_head

_EXPLAINED = 100  # kinds of work; each costs the head a look at its nodes
_MAX_OWNERS = 8
_TASKS_READ = 5000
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
    tasks: Counter[tuple[str, Demand]] = Counter()
    for node in cluster.nodes:
        for pending in node.activity.pending:
            tasks[pending.name, pending.demand] += pending.count
    tasks |= _unplaced_in_groups(source)
    for (name, demand), count in tasks.most_common():
        work.append(PendingWork("task", name, count, why(None, demand), _needs(demand)))
    actors: dict[tuple[str, str, Demand, bool], list[bytes]] = {}
    for row in source.ask(api.ListActors(), list[api.ActorRow]):
        if row.state not in (api.ALIVE, api.DEAD):
            key = row.spec.class_name, row.state, row.spec.demand, row.node_id is None
            actors.setdefault(key, []).append(row.spec.id)
    for (name, _, demand, _), alike in actors.items():
        first = alike[0]
        work.append(PendingWork("actor", name, len(alike), why(first), _needs(demand), first.hex()))
    for group in cluster.pending_groups:
        spec = group.spec
        needs = _needs(*spec.bundles)
        work.append(
            PendingWork("placement group", spec.name, 1, why(spec.id), needs, spec.id.hex())
        )
    return [*work, *_held_by_owners(source)]


def _needs(*demands: Demand) -> list[dict[str, float]]:
    return [to_floats(demand.amounts) for demand in demands]


def _unplaced_in_groups(source: Source) -> Counter[tuple[str, Demand]]:
    """No node holds these while their group is not placed, or while its nodes turn them away."""
    filters = [
        Filter("state", True, frozenset(["pending_node_assignment"])),
        Filter("type", True, frozenset(["normal_task"])),
        Filter("placement_group_id", False, frozenset(["none"])),
    ]
    records = task_records(source, filters, _TASKS_READ)
    if len(records) > _TASKS_READ:
        source.caveats.append("More tasks may wait for placement groups than are counted.")
    return Counter((record.spec.name, record.spec.demand) for record in records)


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
