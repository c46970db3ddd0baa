"""A driver's or a worker's answers to the state API. Loaded at the first question."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from time import time
from typing import TYPE_CHECKING

from msgspec.msgpack import decode, encode

from shoal.model import ids
from shoal.wire.gathering import run_in_slices
from shoal.wire.host import Link
from shoal.wire.messages import inspection as wire
from shoal.wire.messages.references import Explained
from shoal.wire.reports import Selection, Started
from shoal.wire.task_reports import TaskRecord, pack, select
from shoal.worker.ownership.records import FAILED, FINISHED, SENT, Attempt, Task

if TYPE_CHECKING:
    from shoal.worker.core import Core

_HAND_OVER_ROWS = 2000  # in one message, which the head reads in one turn of its loop
_ABANDONED = "OwnerDiedError: the process that submitted it exited before it had finished."


def answer(core: Core, link: Link, inquiry: wire.Inquire) -> None:
    def done(body: bytes) -> None:
        link.send(wire.Found(inquiry.serial, wire.Findings([(core.process_id, body)] * bool(body))))

    def failed(error: Exception) -> None:
        gap = core.process_id, f"could not answer: {error!a}"
        link.send(wire.Found(inquiry.serial, wire.Findings([], [gap])))

    run_in_slices(core.loop, _report(core, inquiry.question), done, failed)


def _report(core: Core, question: wire.Question) -> Generator[None, None, bytes]:
    """Empty if there is nothing to say, which is so for most workers."""
    tasks = core.owner.tasks
    if question.topic == wire.RUNNING:
        return encode(running) if (running := (yield from _running(core))) else b""
    if question.topic == wire.TASKS:
        started = decode(question.hints.get(core.process_id) or encode([]), type=list[Started])
        pending, history = list(tasks.pending.values()), list(reversed(tasks.history))
        records = _all_records(core, pending, history, started)
        report = yield from select(records, decode(question.body, type=Selection))
        return encode(report) if report.rows or report.counts else b""
    if question.topic == wire.REFERENCES:
        from shoal.worker.holdings import describe_references

        return encode((yield from describe_references(core, decode(question.body, type=Selection))))
    if question.topic == wire.EXPLANATION:
        return encode(explained) if (explained := _explain(core, question.body)) else b""
    raise ValueError(f"unknown topic {question.topic}")


def _running(core: Core) -> Generator[None, None, list[Started]]:
    inbox = core.execution.inbox
    active = list(inbox.active.values()) if inbox else []
    running: list[Started] = []
    for start in range(0, len(active), step := 50_000):
        if start:
            yield
        running += [
            (each.call.task_id, each.call.attempt, each.started_at)
            for each in active[start : start + step]
            if each.started_at
        ]
    return running


def _all_records(
    core: Core, pending: list[Task], history: list[Attempt], started: list[Started]
) -> Iterator[TaskRecord]:
    """Unfinished tasks, oldest first, and then the finished attempts, newest first."""
    started_at = {(task_id, attempt): when for task_id, attempt, when in started}
    for record in _unfinished(core, pending):
        if record.state == SENT and (when := started_at.get((record.id, record.attempt))):
            record.state, record.started_at = "RUNNING", when
        yield record
    yield from _finished(core, history)


def _unfinished(core: Core, tasks: Iterable[Task]) -> Iterator[TaskRecord]:
    job_id = core.job.id
    for task in tasks:
        if (spec := task.callee.spec).record:
            actor_id = None if spec.code_id else task.route.id  # type: ignore[attr-defined]
            link = task.line.link if task.line else None
            yield TaskRecord(
                job_id, task.state, task.id, spec, task.attempt, task.parent, actor_id,
                link.peer if link else b"", task.submitted_at, 0.0, 0.0, "",
            )  # fmt: skip


def _finished(core: Core, history: Iterable[Attempt]) -> Iterator[TaskRecord]:
    job_id = core.job.id
    return (TaskRecord(job_id, FAILED if each[-1] else FINISHED, *each) for each in history)


def _explain(core: Core, object_id: bytes) -> Explained | None:
    """Unlike a holder of a reference, this asker may name an object that is gone, or never was."""
    owner, task_id = core.owner, ids.task_of(object_id)
    if object_id in owner.references.entries:
        answers: list[Explained] = []
        core.explainer.explain(object_id, answers.append)
        return answers[0]
    if (task := owner.tasks.pending.get(task_id)) is None:
        return None
    spec = task.callee.spec
    explained = Explained(object_id, f"Task {spec.name} is {task.state}.")
    if task.state == "PENDING_NODE_ASSIGNMENT":
        if spec.code_id:
            explained.demand = spec.demand
        else:
            explained.actor_id = task.route.id  # type: ignore[attr-defined]
    return explained


def hand_over_tasks(core: Core, exiting: bool) -> None:
    """With the lock. The history moves to the head, with the tasks that an exit abandons."""
    tasks = core.owner.tasks
    records = list(_finished(core, tasks.history))
    tasks.history.clear()
    if exiting:
        room, now = core.membership.settings.task_history_size, time()
        for _, record in zip(range(room), _unfinished(core, tasks.pending.values()), strict=False):
            record.state, record.ended_at, record.error = FAILED, now, _ABANDONED
            records.append(record)
    for start in range(0, len(records), _HAND_OVER_ROWS):
        part = records[start : start + _HAND_OVER_ROWS][::-1]
        core.agent.send(wire.HandOver(core.process_id, len(part), encode(pack(part))))
