"""What the head has heard of each process's tasks. It stands in for those that cannot answer.

Rows stay packed until someone asks. Successes, failures and the tasks that an owner's end cut off
each have a buffer, so that none pushes out another. Counts outlive the rows.
"""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Container, Iterator
from functools import partial
from itertools import chain

from msgspec.msgpack import encode

from shoal.model.ids import NodeId, ProcessId, node_of
from shoal.model.settings import MIB
from shoal.wire.gathering import Slices
from shoal.wire.host import Host
from shoal.wire.messages.inspection import Batch, TaskNews
from shoal.wire.task_reports import (
    TaskRecord,
    TaskReport,
    abandoned,
    abandoned_kind,
    choose,
    decode_report,
    pack,
    select,
    select_counts,
)
from shoal.wire.task_search import TaskSelection
from shoal.wire.task_totals import Kind, Totals, is_by_kind

_BUFFER_ROWS = 100_000
_BUFFER_BYTES = 32 * MIB
_FIRST_FAILURES = 100
_BATCH_OVERHEAD_BYTES = 300
# An owner may answer a question and end before the question does. Its counts stay its own for this
# long, so that they are not taken twice.
_COUNTED_APART_S = 60.0


class _Buffer:
    """Each owner has its share. When the buffer is full, the oldest batch goes."""

    def __init__(self, owner_rows: int, first_rows: int = 0) -> None:
        self._owner_rows = owner_rows
        self._first_rows = first_rows  # an owner's later rows do not push these out
        self._all: OrderedDict[int, ProcessId] = OrderedDict()
        self._by_owner: dict[ProcessId, dict[int, Batch]] = {}
        self._rows_of: Counter[ProcessId] = Counter()
        self._rows = 0
        self._size_bytes = 0
        self._last_number = 0

    def add(self, owner: ProcessId, batch: Batch) -> None:
        number = self._last_number = self._last_number + 1
        self._all[number] = owner
        self._by_owner.setdefault(owner, {})[number] = batch
        self._count(owner, batch, 1)
        self._trim(owner)
        while self._rows > _BUFFER_ROWS or self._size_bytes > _BUFFER_BYTES:
            self._remove(next(iter(self._all)))

    def _trim(self, owner: ProcessId) -> None:
        while (spare := self._rows_of[owner] - self._owner_rows) > 0:
            number, batch = self._oldest_after_first(owner)
            if batch.count > spare:
                return
            self._remove(number)

    def _oldest_after_first(self, owner: ProcessId) -> tuple[int, Batch]:
        passed = 0
        for found in self._by_owner[owner].items():
            if passed >= self._first_rows:
                break
            passed += found[1].count
        return found

    def remove_all(self, owner: ProcessId) -> None:
        for number in list(self._by_owner.get(owner, ())):
            self._remove(number)

    def _remove(self, number: int) -> None:
        owner = self._all.pop(number)
        self._count(owner, self._by_owner[owner].pop(number), -1)
        if not self._by_owner[owner]:
            del self._by_owner[owner], self._rows_of[owner]

    def _count(self, owner: ProcessId, batch: Batch, sign: int) -> None:
        self._rows_of[owner] += sign * batch.count
        self._rows += sign * batch.count
        self._size_bytes += sign * (len(batch.body) + _BATCH_OVERHEAD_BYTES)

    def batches(self, wanted: Callable[[ProcessId], bool]) -> list[Batch]:
        owners = filter(wanted, self._by_owner)
        return [batch for owner in owners for batch in self._by_owner[owner].values()]


class TaskArchive:
    def __init__(self, host: Host, owner_rows: int) -> None:
        self._host = host
        self._successes = _Buffer(owner_rows)
        self._failures = _Buffer(owner_rows, min(_FIRST_FAILURES, owner_rows // 2))
        self._abandoned = _Buffer(owner_rows)
        self._living: dict[ProcessId, bytes] = {}  # their summaries
        self._living_on: dict[NodeId, dict[ProcessId, None]] = {}
        self._just_ended: dict[ProcessId, list[tuple[Kind, int]]] = {}
        self._totals = Totals()  # of those that ended before

    def add(self, news: TaskNews) -> None:
        owner = news.process_id
        if owner in self._just_ended:
            return
        for buffer, batches in ((self._successes, news.successes), (self._failures, news.failures)):
            if news.anew:
                buffer.remove_all(owner)
            for batch in batches:
                buffer.add(owner, batch)
        if news.summary:
            self._living[owner] = news.summary
            self._living_on.setdefault(node_of(owner), {})[owner] = None
        if news.ended:
            self._end(owner)

    def keep_only(self, node_id: NodeId, living: Container[ProcessId]) -> None:
        """The node's other processes have ended."""
        for owner in list(self._living_on.get(node_id, ())):
            if owner not in living:
                self._end(owner)

    def _end(self, owner: ProcessId) -> None:
        if (summary := self._living.pop(owner, None)) is None:
            return
        del self._living_on[node_id := node_of(owner)][owner]
        if not self._living_on[node_id]:
            del self._living_on[node_id]
        report, now = decode_report(summary), self._host.wall_time()
        if rows := [abandoned(record, now) for record in report.records()]:
            self._abandoned.add(owner, Batch(len(rows), now, encode(pack(rows))))
        self._just_ended[owner] = [(abandoned_kind(kind), count) for kind, count in report.totals]
        self._host.call_later(_COUNTED_APART_S, partial(self._add_to_totals, owner))

    def count_forgotten(self, kind: Kind) -> None:
        """An attempt whose row was kept elsewhere."""
        self._totals.update([(kind, 1)])

    def _add_to_totals(self, owner: ProcessId) -> None:
        self._totals.update(self._just_ended.pop(owner))

    def totals(self, wanted: Callable[[ProcessId], bool]) -> Iterator[tuple[Kind, int]]:
        """As they stand when this is called."""
        summaries = [summary for owner, summary in self._living.items() if wanted(owner)]
        ended = [totals for owner, totals in self._just_ended.items() if wanted(owner)]
        living = (decode_report(summary).totals for summary in summaries)
        return chain(self._totals.items(), *ended, chain.from_iterable(living))

    def select(
        self, selection: TaskSelection, wanted: Callable[[ProcessId], bool]
    ) -> Slices[list[TaskReport]]:
        """Unfinished tasks first, and then the newest. Each report is of one job."""
        buffers = self._successes, self._failures, self._abandoned
        batches = [batch for buffer in buffers for batch in buffer.batches(wanted)]
        batches.sort(key=lambda batch: -batch.ended_at)
        bodies = [summary for owner, summary in self._living.items() if wanted(owner)]
        bodies += [batch.body for batch in batches]
        reports = []
        if selection.counting:
            remembered = sum(batch.count for batch in batches)
            reports.append((yield from select_counts(self.totals(wanted), selection, remembered)))
            if is_by_kind(selection.filters):
                return reports
        elif selection.search.order or selection.search.words:
            by_job: dict[ProcessId, list[TaskRecord]] = {}
            for record in (yield from choose(_records(bodies), selection)):
                by_job.setdefault(record.job_id, []).append(record)
            return list(map(pack, by_job.values()))
        effort = 0
        for body in bodies:
            whole = decode_report(body)
            report = yield from select(whole.records(), selection)
            reports += [report] * bool(report.rows or report.counts)
            selection.limit -= len(report.rows)
            if selection.limit < 0:
                break
            if (effort := effort + len(whole.rows) + len(whole.totals) + 20) > 1000:
                effort = 0
                if (yield):
                    break
        return reports


def _records(bodies: list[bytes]) -> Iterator[TaskRecord | None]:
    """With a pause after a large summary, which takes time though it may have no rows."""
    for report in map(decode_report, bodies):
        yield from report.records()
        if len(report.totals) > 1000:
            yield None
