"""What a process tells its node unasked: its tasks, and its application's metrics."""

from __future__ import annotations

from collections.abc import Callable
from threading import RLock
from typing import TYPE_CHECKING

from shoal.wire.connection import Connection
from shoal.wire.loop import Loop
from shoal.worker.task_reporter import TaskReporter

if TYPE_CHECKING:
    from shoal.worker.metrics_recorder import MetricsRecorder


class Reports:
    def __init__(
        self, lock: RLock, loop: Loop, agent: Connection, tasks: TaskReporter, interval_s: float
    ) -> None:
        self._lock = lock
        self._loop = loop
        self._agent = agent
        self._tasks = tasks
        self._interval_s = interval_s
        self._recorder: MetricsRecorder | None = None
        self._last_steps: list[Callable[[], object]] = []

    def metrics(self) -> MetricsRecorder:
        """Made for the first metric, since most programs have none."""
        if self._recorder is None:
            from shoal.worker.metrics_recorder import MetricsRecorder

            with self._lock:
                if self._recorder is None:
                    self._recorder = MetricsRecorder(self._loop, self._agent, self._interval_s)
        return self._recorder

    def before_ending(self, step: Callable[[], object]) -> None:
        """Also before it is killed, if its node does that. The step has the lock: be brief."""
        with self._lock:
            self._last_steps.append(step)
            self._tasks.ask_for_farewell()
            self._loop.flush()

    def hand_over(self) -> None:
        """With the lock. Sends off the metrics and tasks that should outlive this process."""
        if self._recorder is not None:
            self._recorder.flush()
        self._tasks.hand_over()
        for step in self._last_steps:
            step()
