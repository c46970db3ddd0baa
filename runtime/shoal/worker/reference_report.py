"""Which objects this process holds, and why."""

from __future__ import annotations

import heapq
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar

from shoal.model import ids, short_ids
from shoal.model.ids import ObjectId
from shoal.model.values import Failed, Stored, Value
from shoal.wire.gathering import Slices
from shoal.wire.reports import SHORT_ID, Reference, References, Selection
from shoal.worker.call_sites import CallSites
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import FAILED, FINISHED, OWNED, Entry

T = TypeVar("T")

_SLICE = 2000
_QUICK_SLICE = 20_000
_FIELDS: dict[str, Callable[[Reference], Any]] = {
    "object_id": lambda row: row.id.hex(),
    "object_size": attrgetter("size_bytes"),
    "task_status": attrgetter("task_status"),
    "attempt_number": attrgetter("attempt"),
    "reference_type": attrgetter("reason"),
    "call_site": attrgetter("made_by"),
    SHORT_ID: lambda row: short_ids.of_object(row.id),
}


def _slices(items: Iterable[T]) -> Iterator[list[T]]:
    snapshot = list(items)
    return (snapshot[at : at + _QUICK_SLICE] for at in range(0, len(snapshot), _QUICK_SLICE))


class Reasons:
    """An entry has one count for all its holders. What these leave over is the program's own."""

    def __init__(self) -> None:
        self.arguments: set[ObjectId] = set()
        self.others: Counter[ObjectId] = Counter()
        self.first: dict[ObjectId, str] = {}

    def gather(self, owner: Owner, pinned: Iterable[ObjectId]) -> Iterator[None]:
        """Yields after each slice."""
        for tasks in _slices(owner.tasks.pending.values()):
            holds = chain.from_iterable(filter(None, map(attrgetter("holds"), tasks)))
            self.arguments.update(map(attrgetter("id"), holds))
            yield
        for held in owner.creation.holds.values():
            self.arguments.update(entry.id for entry in held)
        for entries in _slices(owner.references.entries.values()):
            for inner in chain.from_iterable(filter(None, map(attrgetter("contained"), entries))):
                self._add(inner.id, "CAPTURED_IN_OBJECT")
            yield
        for loans in _slices(
            chain.from_iterable(e.items() for e in owner.references.lent.values())
        ):
            for object_id, count in loans:
                self._add(object_id, "LENT_TO_BORROWER", count)
            yield
        for tasks in _slices(owner.lineage.tasks.values()):
            for kept in filter(None, map(attrgetter("lineage"), tasks)):
                for entry in kept.values:
                    self._add(entry.id, "KEPT_FOR_LINEAGE")
                for entry in kept.recipes:
                    if entry.task is None and not ids.is_actor_id(entry.id):  # a small value
                        self._add(entry.id, "KEPT_FOR_LINEAGE", 0)
            yield
        for object_id in list(pinned):
            self._add(object_id, "PICKLED_OUT_OF_BAND")

    def _add(self, object_id: ObjectId, reason: str, count: int = 1) -> None:
        self.others[object_id] += count
        self.first.setdefault(object_id, reason)

    def of(self, entry: Entry) -> str:
        if ids.is_actor_id(entry.id):
            return "ACTOR_HANDLE"
        if entry.id in self.arguments:
            return "USED_BY_PENDING_TASK"
        if entry.count > self.others.get(entry.id, 0):
            return "LOCAL_REFERENCE"
        return self.first[entry.id]


def describe_references(
    owner: Owner,
    pinned: Iterable[ObjectId],
    is_driver: bool,
    selection: Selection,
    sites: CallSites | None = None,
) -> Slices[References]:
    """The largest that match, and totals of all that match."""
    reasons = Reasons()
    for _ in reasons.gather(owner, pinned):
        if (yield):
            return References(os.getpid(), is_driver)
    finished = finished_tasks(owner)
    tests = [(_FIELDS[each.field], each.accepts) for each in selection.filters]
    rows: list[Reference] = []
    totals: dict[tuple[str, str, str, int], list[int]] = {}
    for seen, entry in enumerate(_candidates(owner.references.entries, selection), 1):
        if not seen % _SLICE:
            if len(rows) > 2 * selection.limit:
                rows = _largest(rows, selection.limit)
            if (yield):
                break
        if entry.count <= 0 and entry.id not in reasons.first:
            continue
        row = _describe(entry, reasons.of(entry), finished)
        if sites is not None and (site := sites.of(entry.id)) is not None:
            row.made_by += f" at {site[0]}:{site[1]}".encode(errors="backslashreplace").decode()
        if not tests or all(accepts(read(row)) for read, accepts in tests):
            rows.append(row)
            key = row.made_by, row.reason, row.task_status, row.attempt
            total = totals.get(key) or totals.setdefault(key, [0, 0])
            total[0] += 1
            total[1] += max(row.size_bytes, 0)
    return References(
        os.getpid(),
        is_driver,
        _largest(rows, selection.limit),
        [(*key, count, size_bytes) for key, (count, size_bytes) in totals.items()],
    )


def finished_tasks(owner: Owner) -> dict[ObjectId, tuple[str, int]]:
    """An entry lets go of its task once it has a small value, but the history may still know it."""
    attempts = reversed(list(owner.tasks.history.newest_first()))
    return {each[0]: (each[1].name, each[2]) for each in attempts}


def made_by(entry: Entry, finished: dict[ObjectId, tuple[str, int]]) -> tuple[str, int]:
    """And in which attempt."""
    if (task := entry.task) is not None:
        return f"task {task.callee.spec.name}", task.attempt
    if known := finished.get(ids.task_of(entry.id)):
        return f"task {known[0]}", known[1]
    return "put" if type(entry.value) is Stored else "unknown", 0


def _candidates(entries: dict[ObjectId, Entry], selection: Selection) -> list[Entry]:
    for each in selection.filters:
        if each.field == "object_id" and each.wanted:
            return [entries[key] for key in each.ids() if key in entries]
    return list(entries.values())


def _largest(rows: list[Reference], count: int) -> list[Reference]:
    return heapq.nlargest(count, rows, attrgetter("size_bytes"))


def _describe(entry: Entry, reason: str, finished: dict[ObjectId, tuple[str, int]]) -> Reference:
    value, task = entry.value, entry.task
    if reason == "ACTOR_HANDLE":
        return Reference(entry.id, -1, "NIL", 1, reason, "actor")
    if entry.kind != OWNED:
        return Reference(entry.id, _size(value), "NIL", 1, reason, "borrowed")
    maker, attempt = made_by(entry, finished)
    if value is None:
        status = task.state if task else "NIL"
    else:
        status = FAILED if type(value) is Failed else FINISHED
    return Reference(entry.id, _size(value), status, attempt + 1, reason, maker)


def _size(value: Value | None) -> int:
    if value is None:
        return -1
    if isinstance(value, Stored):
        return value.size_bytes
    return len(value if isinstance(value, bytes) else value.data)
