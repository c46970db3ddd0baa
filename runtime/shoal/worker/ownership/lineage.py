"""Finished tasks, kept so that their stored results can be rebuilt.

A kept task holds its arguments in one of three ways. Of one that another task stored, only the
recipe is kept and the value may go; a small plain value is its own recipe. An actor handle is not
held at all, so that lineage keeps no actor alive. Anything else (a stored `put`, a value with
references, a borrowed object) could not be had again, and stays alive. A kept call keeps the recipe
of its actor, if that is one of `revivable`.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Protocol

from shoal.model.ids import ObjectId, is_actor_id
from shoal.model.settings import Settings
from shoal.model.values import Inline
from shoal.wire.host import Host
from shoal.worker.ownership.records import FAILED, FINISHED, OWNED, Entry, Kept, Task
from shoal.worker.ownership.references import References

_TASK_OVERHEAD_BYTES = 600

EVICTED = "LINEAGE_EVICTED: its task was forgotten, to stay within max_lineage_bytes"
DISABLED = "LINEAGE_DISABLED: lineage_pinning_enabled is off"
NO_RETRIES = "MAX_ATTEMPTS_EXCEEDED: its task has no retry left (max_retries, max_task_retries)"
CANCELLED = "TASK_CANCELLED: its task was cancelled"
WAS_PUT = "PUT: it was made by `put`, and only a task's result can be rebuilt"


class Revival(Protocol):
    """Hears what the kept calls of a revivable actor need of it."""

    def on_call_reopened(self, actor_id: ObjectId) -> None: ...

    def on_actor_forgotten(self, actor_id: ObjectId) -> None:
        """Neither a handle nor a kept call is left."""


class Lineage:
    def __init__(
        self, host: Host, settings: Settings, references: References, revival: Revival
    ) -> None:
        self.revivable: dict[ObjectId, Entry] = {}  # own actors that can restart: their handles
        self.on_unrecoverable: Callable[[Task], object] | None = None
        self._revival = revival
        self.size_bytes = 0
        self.tasks: OrderedDict[ObjectId, Task] = OrderedDict()
        self._host = host
        self._settings = settings
        self._references = references

    def keep(self, task: Task) -> None:
        """Call for a task that has ended, while it still holds its arguments."""
        if not task.outputs:
            _strip(task, "")
        elif not self._settings.lineage_pinning_enabled:
            self._give_up(task, DISABLED)
        elif task.cancelled or not task.retries_left:
            self._give_up(task, CANCELLED if task.cancelled else NO_RETRIES)
        else:
            self._hold_arguments(task)
            while self.size_bytes > self._settings.max_lineage_bytes:
                oldest = next(iter(self.tasks.values()))
                self._let_go(oldest)
                self._give_up(oldest, EVICTED)

    def _give_up(self, task: Task, why: str) -> None:
        _strip(task, why)
        if self.on_unrecoverable is not None:
            self.on_unrecoverable(task)

    def can_repeat(self, task: Task | None) -> bool:
        """Whether its results could be rebuilt: now, or for an unfinished one once it has ended."""
        if task is None or not self._is_kept(task):
            return False
        recipes = (each.task for each in task.holds or () if each.kind == OWNED and each.task)
        return all(map(self._is_kept, recipes))

    def _is_kept(self, task: Task) -> bool:
        if task.state in (FINISHED, FAILED):
            return task.lineage is not None and task.lineage.is_whole
        enabled = self._settings.lineage_pinning_enabled
        return enabled and task.retries_left != 0 and not task.cancelled

    def _hold_arguments(self, task: Task) -> None:
        holds = task.holds or []
        kept = Kept([each.id for each in holds], [], [], _TASK_OVERHEAD_BYTES + _size(task.args))
        for entry in holds:
            if entry.kind == OWNED and entry.task is not None:
                entry.lineage_count += 1
                kept.recipes.append(entry)
                kept.is_whole = kept.is_whole and self._is_kept(entry.task)
            elif not is_actor_id(entry.id):
                kept.size_bytes += _size(entry.value)
                if entry.kind == OWNED and type(entry.value) is bytes:
                    entry.lineage_count += 1
                    kept.recipes.append(entry)
                else:
                    entry.count += 1
                    kept.values.append(entry)
        if (handle := self._actor_of(task)) is not None:
            handle.lineage_count += 1
            kept.recipes.append(handle)
            if handle.id not in kept.needs:
                kept.needs.append(handle.id)
        task.lineage = kept
        self.tasks[task.id] = task
        self.size_bytes += kept.size_bytes

    def _actor_of(self, task: Task) -> Entry | None:
        return None if task.callee.spec.code_id else self.revivable.get(task.route.id)  # type: ignore[attr-defined]

    def reopen(self, task: Task) -> None:
        """The task is going to run again, and holds its arguments as an unfinished one does."""
        assert task.lineage is not None
        task.holds = self._references.acquire(task.lineage.needs)
        if (handle := self._actor_of(task)) is not None:
            self._revival.on_call_reopened(handle.id)
        self._let_go(task)

    def detach(self, entry: Entry) -> None:
        """The entry will never need its task again."""
        task, entry.task = entry.task, None
        if task is not None:
            task.outputs -= 1
            if not task.outputs and task.lineage is not None:
                self._let_go(task)
                _strip(task, "")

    def forget_if_unused(self, entry: Entry) -> None:
        table = self._references.entries
        if not entry.count and not entry.lineage_count and table.get(entry.id) is entry:
            del table[entry.id]
            self.detach(entry)
            if self.revivable.pop(entry.id, None) is not None:
                self._revival.on_actor_forgotten(entry.id)

    def _let_go(self, task: Task) -> None:
        kept, task.lineage = task.lineage, None
        assert kept is not None
        del self.tasks[task.id]
        self.size_bytes -= kept.size_bytes
        for entry in kept.recipes:
            entry.lineage_count -= 1
            # Later and not by recursion: a chain may be a million tasks long.
            self._host.call_soon(partial(self.forget_if_unused, entry))
        self._references.release(kept.values)


def _strip(task: Task, unrecoverable: str) -> None:
    task.unrecoverable = unrecoverable
    task.args = b""
    task.dependencies = None


def _size(value: object) -> int:
    if isinstance(value, Inline):
        return len(value.data)
    return len(value) if isinstance(value, bytes) else 0
