"""What a user has named: a task, an actor, a node, a job or a worker."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from shoal.model import ids
from shoal.model.short_ids import shorten
from shoal.util.state.cluster import node_rows, parse_id, worker_records
from shoal.util.state.exception import InvalidQuery
from shoal.util.state.names import UnknownName, resolve, submission_of
from shoal.util.state.source import Source
from shoal.util.state.tasks import task_records
from shoal.wire.messages.head import DEAD, ActorRow, JobRow, ListActors, ListJobs
from shoal.wire.reports import Filter
from shoal.wire.task_reports import error_type

_MAX_TASKS = 1000


@dataclass
class Target:
    only: list[bytes] | None = None  # nodes or processes
    job_ids: list[bytes] | None = None
    task_ids: frozenset[bytes] = frozenset()


def find_target(source: Source, text: str | None, kind: str | None = None) -> Target:
    """One thing by its id or its name, or else all of a class or a function. With no text, all."""
    if text is None:
        return Target()
    if kind is not None and kind not in KINDS:
        raise InvalidQuery(f"Unknown kind {kind!r}. Choose from: {', '.join(KINDS)}.")
    kinds = [kind] if kind else list(KINDS)
    with suppress(UnknownName):
        named = resolve(source, text, *(f"{each}s" for each in kinds))
        kinds, text = [named.resource[:-1]], named.id
    for each in kinds:
        try:
            if text and (target := KINDS[each](source, text)) is not None:
                return target
        except InvalidQuery as error:
            raise InvalidQuery(shorten(str(error))) from None
    raise InvalidQuery(f"No {kind or 'task, actor, node, job or worker'} is known as {text!r}.")


def _node(source: Source, text: str) -> Target | None:
    rows = node_rows(source)
    found = [row for row in rows if text == row.info.id.hex()]
    if alive := [row.info.id for row in found if row.alive]:
        return Target(alive)
    if found:
        raise InvalidQuery(f"Node {text} is dead.")
    return None


def _job(source: Source, text: str) -> Target | None:
    rows: list[JobRow] = source.ask(ListJobs(), list[JobRow])
    found = [row for row in rows if text in (ids.job_name(row.spec.id), row.spec.submission_id)]
    if found and all(row.ended_at for row in found):
        actors: list[ActorRow] = source.ask(ListActors(), list[ActorRow])
        survivors = {actor.spec.job_id for actor in actors if actor.state != DEAD}
        if not any(row.spec.id in survivors for row in found):
            raise InvalidQuery(f"Job {text} has ended.")
    if not found and submission_of(source, text) is not None:
        raise InvalidQuery(f"Job {text} has started no driver. `shoal job status` tells of it.")
    return Target(job_ids=[row.spec.id for row in found]) if found else None


def _actor(source: Source, text: str) -> Target | None:
    rows: list[ActorRow] = source.ask(ListActors(), list[ActorRow])
    found = [row for row in rows if text == row.spec.id.hex()]
    found = found or [row for row in rows if text == row.spec.class_name and row.state != DEAD]
    if not found:
        return None
    living = {row.spec.id: row for row in found if row.state != DEAD}
    if not living:
        raise InvalidQuery(f"Actor {text} is dead: {found[-1].detail}")
    # The head learns of an actor's worker only when its constructor has returned.
    nodes = list({row.node_id for row in living.values() if row.node_id})
    workers = worker_records(source, nodes)
    if hosts := [each.id for each in workers if each.actor_id in living and not each.ended_at]:
        return Target(hosts)
    if source.gaps:
        raise InvalidQuery(" ".join(source.missing()))
    raise InvalidQuery(f"Actor {text} has no worker yet. `shoal explain` says why.")


def _worker(source: Source, text: str) -> Target | None:
    """Its node must be known: with IPv6 its id is as long as a task's is with IPv4."""
    node_id = ids.node_of(some_id := parse_id(text))
    if node_id != some_id and any(row.info.id == node_id for row in node_rows(source)):
        return Target([some_id])
    return None


def _task(source: Source, text: str) -> Target | None:
    if ids.is_object_id(some_id := parse_id(text)):
        if ids.is_actor_id(some_id):
            return _actor(source, text)
        filters = [Filter("task_id", True, frozenset([ids.task_of(some_id).hex()]))]
    else:
        filters = [Filter("name", True, frozenset([text.lower()]))]
    sent = Filter("state", True, frozenset(["running", "submitted_to_worker"]))
    if records := task_records(source, [*filters, sent], _MAX_TASKS):
        if records[0].id == records[0].actor_id:
            return _actor(source, records[0].id.hex())
        workers = list({record.worker_id for record in records})
        return Target(workers, task_ids=frozenset(record.id for record in records))
    if records := task_records(source, filters, 1):
        if (actor_id := records[0].actor_id) and error_type(records[0].error) == "OWNER_DIED":
            return _actor(source, actor_id.hex())  # which may outlive its caller, and go on with it
        hint = "" if records[0].ended_at else " `shoal explain` says why."
        raise InvalidQuery(f"Task {text} is not running: it is {records[0].state}.{hint}")
    return None


KINDS: dict[str, Callable[[Source, str], Target | None]] = {
    "node": _node,
    "job": _job,
    "actor": _actor,
    "worker": _worker,
    "task": _task,
}
