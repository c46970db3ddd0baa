"""A driver's or a worker's answers to the state API. Loaded at the first question."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import chain, compress, filterfalse
from operator import attrgetter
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
from shoal.wire.task_reports import FIELDS, TaskRecord, TaskReport, select, select_counts
from shoal.wire.task_totals import KIND_FIELDS, is_by_kind
from shoal.worker.ownership.records import QUEUED, SENT, Task
from shoal.worker.task_records import ended_records, spec_and_state, unfinished_record

if TYPE_CHECKING:
    from shoal.worker.core import Core

_SLICE = 5000
_SHARE_OF_PATIENCE = 0.7  # so that a part of the answer still arrives in time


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
        if not core.reporter.has_tasks:
            return b""
        return encode((yield from _tasks(core, started, selection)))  # or the head would answer
    if question.topic == wire.REFERENCES:
        from shoal.worker.reference_report import describe_references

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


def _tasks(core: Core, started: list[Started], selection: Selection) -> Slices[TaskReport]:
    """Running tasks, the other unfinished ones oldest first, and ended attempts newest first."""
    core.reporter.catch_up()
    tasks, totals = core.owner.tasks, core.reporter.totals.items()
    remembered = len(tasks.history)
    records = _unfinished(core, _candidates(tasks.pending, selection), started, selection)
    if not (selection.counting and is_by_kind(selection.filters)):
        records = chain(records, ended_records(core.job.id, tasks.history.newest_first()))
    report = yield from select(records, selection)
    if selection.counting:
        ended = yield from select_counts(totals, selection, remembered)
        report.counts += ended.counts
        report.partial = ended.partial
    return report


def _unfinished(
    core: Core, others: list[Task], started: list[Started], selection: Selection
) -> Iterator[TaskRecord | None]:
    tasks = core.owner.tasks
    running: dict[Task, TaskRecord] = {}
    for task_id, attempt, started_at in started:
        task = tasks.pending.get(task_id)
        if task and task.state == SENT and task.attempt == attempt and task.callee.spec.record:
            record = running[task] = unfinished_record(core.job.id, task)
            record.state, record.started_at = "RUNNING", started_at
    yield from running.values()
    for start in range(0, len(others), _SLICE):
        if start:
            yield None
        part = list(filterfalse(running.__contains__, others[start : start + _SLICE]))
        yield from _sift(core, part, selection)


def _candidates(pending: dict[bytes, Task], selection: Selection) -> list[Task]:
    for each in selection.filters:
        if each.field == "task_id" and each.wanted:
            return [pending[key] for key in each.ids() if key in pending]
    return list(pending.values())


def _sift(core: Core, tasks: list[Task], selection: Selection) -> Iterator[TaskRecord]:
    """There may be millions of tasks but few kinds, so whole kinds are dropped or counted."""
    kinds = list(map(spec_and_state, tasks))
    by_kind = [each for each in selection.filters if each.field in KIND_FIELDS]
    wanted = {}
    for kind, task in dict(zip(kinds, tasks, strict=True)).items():
        record = unfinished_record(core.job.id, task)
        if record.spec.record and all(each.accepts(FIELDS[each.field](record)) for each in by_kind):
            wanted[kind] = record
    if wanted and selection.counting and len(by_kind) == len(selection.filters):
        counts = Counter(kinds)
        yield from [replace(record, number=counts[kind]) for kind, record in wanted.items()]
    elif wanted:
        for task in compress(tasks, map(wanted.__contains__, kinds)):
            yield unfinished_record(core.job.id, task)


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
