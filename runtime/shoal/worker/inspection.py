"""A driver's or a worker's answers to the state API. Loaded at the first question."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, compress, filterfalse
from operator import attrgetter

from msgspec.msgpack import decode
from msgspec.structs import replace

from shoal.model import ids
from shoal.wire.frames import encode
from shoal.wire.gathering import CUT_SHORT, Scan, Slices
from shoal.wire.host import Host
from shoal.wire.messages import inspection as wire
from shoal.wire.messages.references import Explained
from shoal.wire.reports import Selection, Started
from shoal.wire.task_reports import FIELDS, TaskRecord, TaskReport, select, select_counts
from shoal.wire.task_search import TaskSelection
from shoal.wire.task_totals import KIND_FIELDS, is_by_kind
from shoal.worker.execution.context import Execution
from shoal.worker.explanation import Explainer
from shoal.worker.objects import Objects
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import QUEUED, SENT, Task
from shoal.worker.task_records import ended_records, spec_and_state, unfinished_record
from shoal.worker.task_reporter import TaskReporter

_SLICE = 5000
_SHARE_OF_PATIENCE = 0.7  # so that a part of the answer still arrives in time


class Inspector:
    def __init__(
        self,
        host: Host,
        job_id: bytes,
        owner: Owner,
        objects: Objects,
        execution: Execution,
        reporter: TaskReporter,
        explainer: Explainer,
    ) -> None:
        self._host = host
        self._job_id = job_id
        self._owner = owner
        self._objects = objects
        self._execution = execution
        self._reporter = reporter
        self._explainer = explainer

    def answer(self, question: wire.Question, reply: Callable[[wire.Findings], object]) -> None:
        own_id = self._owner.id

        def done(bodies: list[bytes], cut_short: bool) -> None:
            reports = [(own_id, body) for body in bodies]
            reply(wire.Findings(reports, [(own_id, CUT_SHORT)] * cut_short))

        def failed(error: Exception) -> None:
            reply(wire.unanswered(own_id, error))

        patience_s = _SHARE_OF_PATIENCE * question.patience_s
        Scan(self._host, self._report(question), patience_s, done, failed)

    def _report(self, question: wire.Question) -> Slices[list[bytes]]:
        """None if there is nothing to say, as for most workers. An heir speaks for its estates."""
        estates = self._execution.estates()
        if question.topic == wire.RUNNING:
            return [encode(running)] if (running := (yield from self._running())) else []
        if question.topic == wire.TASKS:
            started = decode(question.hints.get(self._owner.id) or encode([]), type=list[Started])
            selection = decode(question.body, type=TaskSelection)
            pending = self._owner.tasks.pending
            if estates:
                pending = {
                    key: task for each in estates for key, task in each.tasks.pending.items()
                }
            if not (self._reporter.has_tasks or pending):
                return []
            # Even if it is empty, or the head would answer.
            return [encode((yield from self._tasks(pending, started, selection)))]
        if question.topic == wire.REFERENCES:
            from shoal.worker.reference_report import describe_references

            self._objects.settle()
            wanted, is_driver = decode(question.body, type=Selection), not self._execution.is_worker
            pins, sites = self._objects.pinned, self._objects.sites
            reports = [describe_references(self._owner, pins, is_driver, wanted, sites)]
            for each in estates:
                pinned = [entry.id for entry in each.remains.pinned]
                reports.append(describe_references(each, pinned, is_driver, wanted))
            bodies = []
            for report in reports:
                bodies.append(encode((yield from report)))
            return bodies
        if question.topic == wire.EXPLANATION:
            owners = (each for each in estates if each.id == ids.owner_of(question.body))
            explained = _explain(next(owners, self._owner), question.body)
            return [encode(explained)] if explained else []
        raise ValueError(f"unknown topic {question.topic}")

    def _running(self) -> Slices[list[Started]]:
        inbox = self._execution.inbox
        active = list(inbox.active.values()) if inbox else []
        running: list[Started] = []
        for start in range(0, len(active), _SLICE):
            if start and (yield):
                break
            begun = filter(attrgetter("started_at"), active[start : start + _SLICE])
            running += [(each.call.task_id, each.call.attempt, each.started_at) for each in begun]
        return running

    def _tasks(
        self, pending: dict[bytes, Task], started: list[Started], selection: TaskSelection
    ) -> Slices[TaskReport]:
        """Running tasks, other unfinished ones oldest first, and ended attempts newest first."""
        self._reporter.catch_up()
        tasks, totals = self._owner.tasks, self._reporter.totals.items()
        remembered = len(tasks.history)
        records = self._unfinished(pending, started, selection)
        if not (selection.counting and is_by_kind(selection.filters)):
            records = chain(records, ended_records(self._job_id, tasks.history.newest_first()))
        report = yield from select(records, selection)
        if selection.counting:
            ended = yield from select_counts(totals, selection, remembered)
            report.counts += ended.counts
            report.partial = ended.partial
        return report

    def _unfinished(
        self, pending: dict[bytes, Task], started: list[Started], selection: TaskSelection
    ) -> Iterator[TaskRecord | None]:
        others = _candidates(pending, selection)
        running: dict[Task, TaskRecord] = {}
        for task_id, attempt, started_at in started:
            task = pending.get(task_id)
            if task and task.state == SENT and task.attempt == attempt and task.callee.spec.record:
                record = running[task] = unfinished_record(self._job_id, task)
                record.state, record.started_at = "RUNNING", started_at
        yield from running.values()
        for start in range(0, len(others), _SLICE):
            if start:
                yield None
            part = list(filterfalse(running.__contains__, others[start : start + _SLICE]))
            yield from _sift(self._job_id, part, selection)


def _explain(owner: Owner, object_id: bytes) -> Explained | None:
    """This asker holds no reference, so it may name an object that is gone, or never was."""
    task_id = ids.task_of(object_id)
    if object_id in owner.references.entries:
        answers: list[Explained] = []
        Explainer(owner).explain(object_id, answers.append)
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


def _candidates(pending: dict[bytes, Task], selection: TaskSelection) -> list[Task]:
    for each in selection.filters:
        if each.field == "task_id" and each.wanted:
            return [pending[key] for key in each.ids() if key in pending]
    return list(pending.values())


def _sift(job_id: bytes, tasks: list[Task], selection: TaskSelection) -> Iterator[TaskRecord]:
    """There may be millions of tasks but few kinds, so whole kinds are dropped or counted."""
    kinds = list(map(spec_and_state, tasks))
    by_kind = [each for each in selection.filters if each.field in KIND_FIELDS]
    wanted = {}
    for kind, task in dict(zip(kinds, tasks, strict=True)).items():
        record = unfinished_record(job_id, task)
        if record.spec.record and all(each.accepts(FIELDS[each.field](record)) for each in by_kind):
            wanted[kind] = record
    if wanted and selection.counting and len(by_kind) == len(selection.filters):
        counts = Counter(kinds)
        yield from [replace(record, number=counts[kind]) for kind, record in wanted.items()]
    elif wanted:
        for task in compress(tasks, map(wanted.__contains__, kinds)):
            yield unfinished_record(job_id, task)
