"""What has gone wrong in the cluster, with failures that are alike counted as one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from shoal.gateway.dashboard.queries import EVERY_ROW
from shoal.gateway.jobs.supervisor import JobSupervisor
from shoal.util.state import StateClient
from shoal.util.state.rows import TaskState
from shoal.wire.job_records import FAILED
from shoal.wire.job_summaries import SUBMITTED_AS, JobSummary
from shoal.wire.messages.head import MEANT_ENDS
from shoal.wire.task_reports import origin_of
from shoal.wire.task_search import headline

_TASKS_READ = 2000
_KINDS_SHOWN = 200
_MEANT_FOR_NODES = ("it was drained", "it was stopped")


class Failure(Struct):
    resource: str
    id: str  # of the latest
    name: str
    time_ms: float
    text: str
    node_id: str | None
    headline: str = ""
    count: int = 1
    attempt: int | None = None
    origin: str | None = None  # the task whose error it got through an argument


def list_failures(state: StateClient, jobs: list[JobSummary]) -> dict[str, Any]:
    """Latest first."""
    filters = [
        ("state", "=", "FAILED"),
        ("error_type", "!=", "TASK_CANCELLED"),
        ("type", "!=", "ACTOR_CREATION_TASK"),  # the actor stands for it
    ]
    # Apart, since the tasks that a job's end cut off may be many, and are newer than its cause.
    own, cut_off = (
        state.list("tasks", [*filters, ("error_type", how, "OWNER_DIED")], _TASKS_READ, detail=True)
        for how in ("!=", "=")
    )
    found = [_of_task(task) for task in own.value + cut_off.value]
    found += [
        Failure("jobs", j.submission_id, j.submission_id, j.end_time_ms, j.message, j.node_id)
        for j in jobs
        if j.status == FAILED
    ]
    kinds: dict[tuple[str, str, str], Failure] = {}
    for each in sorted([*found, *_deaths(state)], key=lambda each: -each.time_ms):
        each.headline = headline(each.text)
        key = each.resource, each.name, re.sub(r"[0-9a-f]{8,}|\d+", "", each.headline)
        if kinds.setdefault(key, each) is not each:
            kinds[key].count += 1
    return {
        "rows": list(kinds.values())[:_KINDS_SHOWN],
        "truncated": own.truncated or cut_off.truncated or len(kinds) > _KINDS_SHOWN,
        "missing": own.missing,
    }


def _of_task(task: TaskState) -> Failure:
    when, why = task.end_time_ms or 0, task.error_message or ""
    failure = Failure("tasks", task.task_id, task.name, when, why, task.node_id)
    failure.attempt, failure.origin = task.attempt_number, origin_of(why)
    return failure


def _deaths(state: StateClient) -> Iterator[Failure]:
    dead, meant = [("state", "=", "DEAD")], {cause.name for cause in MEANT_ENDS}
    for actor in state.list("actors", dead, EVERY_ROW, detail=True).value:
        death = actor.death_cause["actor_died_error_context"]
        if death["reason"] not in meant and actor.class_name != JobSupervisor.__name__:
            when, why = actor.end_time_ms or 0, death["error_message"]
            yield Failure("actors", actor.actor_id, actor.class_name, when, why, actor.node_id)
    crashed = [("type", "=", "DRIVER"), ("status", "=", FAILED)]
    for job in state.list("jobs", crashed, EVERY_ROW, detail=True).value:
        if SUBMITTED_AS not in job.metadata:  # else its submitted job stands for it
            name = job.job_id
            yield Failure("jobs", name, name, job.end_time, job.message, job.driver_node_id)
    for node in state.list("nodes", dead, EVERY_ROW, detail=True).value:
        when, why = node.end_time_ms or 0, node.state_message or ""
        if not why.startswith(_MEANT_FOR_NODES):
            yield Failure("nodes", node.node_id, node.node_name, when, why, node.node_id)
