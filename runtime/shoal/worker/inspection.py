"""A driver's or a worker's answers to the state API. Loaded at the first question."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress, filterfalse, islice
from operator import attrgetter
from time import time
from typing import TYPE_CHECKING

from msgspec.msgpack import decode
from msgspec.structs import replace

from shoal.model import ids
from shoal.wire.frames import encode
from shoal.wire.gathering import CUT_SHORT, Scan, Slices
from shoal.wire.host import Link
from shoal.wire.messages import inspection as wire
from shoal.wire.messages.references import Explained
from shoal.wire.reports import Selection, Started
from shoal.wire.task_reports import FIELDS, KIND_FIELDS, TaskRecord, pack, select
from shoal.worker.ownership.records import FAILED, FINISHED, QUEUED, SENT, Attempt, Task

if TYPE_CHECKING:
    from shoal.worker.core import Core

_SLICE = 5000
_SHARE_OF_PATIENCE = 0.7  # so that a part of the answer still arrives in time
_HAND_OVER_ROWS = 2000  # in one message, which the head reads in one turn of its loop
_ABANDONED = "OwnerDiedError: the process that submitted it exited before it had finished."

_kind_of = attrgetter("callee.spec", "state")


def answer(core: Core, link: Link, inquiry: wire.Inquire) -> None:
    own_id, question = core.process_id, inquiry.question

    def done(body: bytes, cut_short: bool) -> None:
        findings = wire.Findings([(own_id, body)] * bool(body), [(own_id, CUT_SHORT)] * cut_short)
        link.send(wire.Found(inquiry.serial, findings))

    def failed(error: Exception) -> None:
        gap = own_id, f"could not answer: {error!a}"
        link.send(wire.Found(inquiry.serial, wire.Findings([], [gap])))

    Scan(core.loop, _report(core, question), _SHARE_OF_PATIENCE * question.patience_s, done, failed)


def _report(core: Core, question: wire.Question) -> Slices[bytes]:
    """Empty if there is nothing to say, which is so for most workers."""
    if question.topic == wire.RUNNING:
        return encode(running) if (running := (yield from _running(core))) else b""
    if question.topic == wire.TASKS:
        started = decode(question.hints.get(core.process_id) or encode([]), type=list[Started])
        selection = decode(question.body, type=Selection)
        report = yield from select(_all_records(core, started, selection), selection)
        return encode(report) if report.rows or report.counts else b""
    if question.topic == wire.REFERENCES:
        from shoal.worker.holdings import describe_references

        return encode((yield from describe_references(core, decode(question.body, type=Selection))))
    if question.topic == wire.EXPLANATION:
        return encode(explained) if (explained := _explain(core, question.body)) else b""
    raise ValueError(f"unknown topic {question.topic}")


def _running(core: Core) -> Slices[list[Started]]:
    inbox = core.execution.inbox
    active = list(inbox.active.values()) if inbox else []
    running: list[Started] = []
    for start in range(0, len(active), _SLICE):
        if start and (yield):
            break
        begun = filter(attrgetter("started_at"), active[start : start + _SLICE])
        running += [(each.call.task_id, each.call.attempt, each.started_at) for each in begun]
    return running


def _all_records(
    core: Core, started: list[Started], selection: Selection
) -> Iterator[TaskRecord | None]:
    """Running tasks, the other unfinished ones oldest first, and finished attempts newest first."""
    tasks = core.owner.tasks
    others, history = _candidates(tasks.pending, selection), list(reversed(tasks.history))
    running: dict[Task, TaskRecord] = {}
    for task_id, attempt, started_at in started:
        task = tasks.pending.get(task_id)
        if task and task.state == SENT and task.attempt == attempt and task.callee.spec.record:
            record = running[task] = _unfinished(core, task)
            record.state, record.started_at = "RUNNING", started_at
    yield from running.values()
    for start in range(0, len(others), _SLICE):
        if start:
            yield None
        part = list(filterfalse(running.__contains__, others[start : start + _SLICE]))
        yield from _sift(core, part, selection)
    yield from _finished(core, history)


def _candidates(pending: dict[bytes, Task], selection: Selection) -> list[Task]:
    for each in selection.filters:
        if each.field == "task_id" and each.wanted:
            return [pending[key] for key in each.ids() if key in pending]
    return list(pending.values())


def _sift(core: Core, tasks: list[Task], selection: Selection) -> Iterator[TaskRecord]:
    """There may be millions of tasks but few kinds, so whole kinds are dropped or counted."""
    kinds = list(map(_kind_of, tasks))
    by_kind = [each for each in selection.filters if each.field in KIND_FIELDS]
    wanted = {}
    for kind, task in dict(zip(kinds, tasks, strict=True)).items():
        record = _unfinished(core, task)
        if record.spec.record and all(each.accepts(FIELDS[each.field](record)) for each in by_kind):
            wanted[kind] = record
    if wanted and selection.counting and len(by_kind) == len(selection.filters):
        counts = Counter(kinds)
        yield from [replace(record, number=counts[kind]) for kind, record in wanted.items()]
    elif wanted:
        for task in compress(tasks, map(wanted.__contains__, kinds)):
            yield _unfinished(core, task)


def _unfinished(core: Core, task: Task) -> TaskRecord:
    spec, link = task.callee.spec, task.line.link if task.line else None
    actor_id = None if spec.code_id else task.route.id  # type: ignore[attr-defined]
    return TaskRecord(
        core.job.id, task.state, task.id, spec, task.attempt, task.parent, actor_id,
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
    if task.state == QUEUED:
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
        for task in islice(tasks.pending.values(), room):
            if (record := _unfinished(core, task)).spec.record:
                records.append(replace(record, state=FAILED, ended_at=now, error=_ABANDONED))
    for start in range(0, len(records), _HAND_OVER_ROWS):
        part = records[start : start + _HAND_OVER_ROWS][::-1]
        core.agent.send(wire.HandOver(core.process_id, len(part), encode(pack(part))))
