"""Telling the head of this process's tasks, so that they can be shown once it is dead.

A living owner answers for itself, so these reports only have to be recent. They are kept to a small
share of the process's time: counts are always whole, but while thousands of calls end each second
few rows go along, and the others follow when it is quieter. A failure goes at once, since
the process may well die of it. With no task submitted or ended, no timer runs.
"""

from __future__ import annotations

from collections import deque
from functools import cached_property
from typing import TYPE_CHECKING

from shoal.model.ids import ObjectId, ProcessId
from shoal.wire.host import Host, Link
from shoal.wire.messages.inspection import TaskNews
from shoal.wire.ticker import Ticker
from shoal.worker.ownership.records import Attempt, Task
from shoal.worker.ownership.tasks import Tasks

if TYPE_CHECKING:
    from shoal.wire.task_totals import Totals

_TICK_S = 0.1
_BUSY_ABOVE = 500  # attempts that end in one tick
_ROWS_WHILE_BUSY = 50
_PAUSE_WHILE_BUSY_S = 0.5
_ROWS = 2000  # of each sort in one report
_FAILURES_AT_ONCE = 10  # in one tick
# The pause between reports grows with their cost.
_PAUSE_PER_ROW_S = 250e-6
_PAUSE_PER_UNFINISHED_S = 30e-6


class TaskReporter:
    def __init__(
        self, host: Host, agent: Link, process_id: ProcessId, job_id: ProcessId, tasks: Tasks
    ) -> None:
        self._host = host
        self._agent = agent
        self._process_id = process_id
        self._job_id = job_id
        self._pending = tasks.pending
        self._history = history = tasks.history
        self._unsent_successes = 0  # the history's newest
        self._uncounted_failures: list[Attempt] = []
        self._unsent_failures: deque[Attempt] = deque(maxlen=history.size)
        self._has_tasks = False
        self._anew = False
        self._ticker = Ticker(host, _TICK_S, self._tick)
        self._ended_in_tick = 0
        self._hurries_left = _FAILURES_AT_ONCE
        self._reported_at = 0.0
        self._reported_rows = 0
        history.on_activity, history.on_failure = self._on_activity, self._on_failure

    @cached_property
    def totals(self) -> Totals:
        """Of every attempt that had ended at the last tick or `catch_up`."""
        from shoal.wire.task_totals import Totals

        return Totals()

    @property
    def has_tasks(self) -> bool:
        """Or has had any."""
        return self._has_tasks

    def follow(self, pending: dict[ObjectId, Task]) -> None:
        """These are its unfinished tasks from now on, as their owner has come or gone."""
        self._pending = pending
        if pending and self._history.on_activity is not None:
            self._on_activity()

    def catch_up(self) -> None:
        """Before this process shows its tasks, so that what has been seen is not lost with it."""
        self._count()
        if self._ticker.is_armed and len(self._pending) <= _ROWS:
            self._send(_ROWS)

    def hand_over(self) -> None:
        """Sends all that is left, since this process is about to end."""
        if self._has_tasks and _can_report():
            self._count()
            self._send(self._history.size)

    def start_anew(self) -> None:
        """The head may have lost what it was told. It hears it all again with the next news."""
        self._anew = True

    def ask_for_farewell(self) -> None:
        """Its node asks a process that has ever reported to hand over, before it kills it."""
        self._agent.send(TaskNews(self._process_id))

    def _on_activity(self) -> None:
        self._history.on_activity = None
        if not self._has_tasks:
            self._has_tasks = True
            self.ask_for_farewell()
        self._ticker.arm()

    def _on_failure(self, attempt: Attempt) -> None:
        self._uncounted_failures.append(attempt)
        if self._hurries_left > 0 and len(self._uncounted_failures) == 1:
            self._hurries_left -= 1 + len(self._pending) // _BUSY_ABOVE
            self._host.call_soon(self._hurry)

    def _hurry(self) -> None:
        if _can_report():
            self._count()
            self._send(_ROWS_WHILE_BUSY)

    def _tick(self) -> None:
        if not _can_report():
            self._ticker.arm()
            return
        self._count()
        busy, self._ended_in_tick = self._ended_in_tick > _BUSY_ABOVE, 0
        pause_s = max(
            self._reported_rows * _PAUSE_PER_ROW_S,
            len(self._pending) * _PAUSE_PER_UNFINISHED_S,
            busy * _PAUSE_WHILE_BUSY_S,
        )
        if self._host.now() < self._reported_at + pause_s:
            self._ticker.arm()
            return
        self._hurries_left = _FAILURES_AT_ONCE
        self._send(_ROWS_WHILE_BUSY if busy else _ROWS)
        if busy or self._unsent_successes or self._unsent_failures:
            self._ticker.arm()
        else:
            self._history.on_activity = self._on_activity

    def _count(self) -> None:
        from shoal.worker.task_records import count_failures, count_successes

        history = self._history
        successes, history.uncounted = history.uncounted, []
        failures, self._uncounted_failures = self._uncounted_failures, []
        self._ended_in_tick += len(successes) + len(failures)
        self._unsent_successes = min(self._unsent_successes + len(successes), history.size)
        self._unsent_failures.extend(failures)
        self.totals.update(count_successes(self._job_id, successes))
        self.totals.update(count_failures(self._job_id, failures))

    def _send(self, most_rows: int) -> None:
        from shoal.worker.task_records import batches, summarize

        most_rows = min(most_rows, self._history.size)
        if anew := self._anew:
            self._anew = False
            self._unsent_successes = len(self._history.successes)
            self._unsent_failures = deque(self._history.failures, self._history.size)
        successes, failures = self._history.successes, self._unsent_failures
        succeeded = [successes[index] for index in range(-self._unsent_successes, 0)[:most_rows]]
        self._unsent_successes -= len(succeeded)
        failed = [failures.popleft() for _ in range(min(most_rows, len(failures)))]
        self._agent.send(
            TaskNews(
                self._process_id,
                summarize(self._job_id, self.totals, self._pending, most_rows),
                batches(self._job_id, succeeded),
                batches(self._job_id, failed),
                anew,
            )
        )
        unfinished = min(most_rows, len(self._pending))
        self._reported_at = self._host.now()
        self._reported_rows = len(succeeded) + len(failed) + unfinished + len(self.totals)


def _can_report() -> bool:
    """The import is put off for start-up's sake, and fails in a process that is out of files."""
    try:
        import shoal.worker.task_records  # noqa: F401
    except OSError:
        return False
    return True
