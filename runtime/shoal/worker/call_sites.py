"""The line that made each of a process's objects. Only a job that asks for them loads this."""

from __future__ import annotations

import os
import sys
from threading import RLock
from types import FrameType

from shoal.model import ids
from shoal.model.ids import ObjectId
from shoal.worker.ownership.records import Entry

Site = tuple[str, int, str]  # a file, a line and a function

_SHOAL = os.path.dirname(os.path.dirname(__file__)) + os.sep
_FEWEST_TO_PRUNE = 1024


class CallSites:
    """Kept beside the entries, which would otherwise be larger for everyone."""

    def __init__(self, lock: RLock, entries: dict[ObjectId, Entry]) -> None:
        self._lock = lock
        self._entries = entries
        self._by_task: dict[ObjectId, Site] = {}
        self._prune_at = _FEWEST_TO_PRUNE

    def note(self, object_id: ObjectId) -> None:
        """It stands for all the results of its task."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code.co_filename.startswith(_SHOAL):
            frame = frame.f_back
        if frame is None:
            return
        code = frame.f_code
        with self._lock:
            if len(self._by_task) >= self._prune_at:
                self._prune()
            self._by_task[ids.task_of(object_id)] = code.co_filename, frame.f_lineno, code.co_name

    def of(self, object_id: ObjectId) -> Site | None:
        return self._by_task.get(ids.task_of(object_id))

    def _prune(self) -> None:
        alive = set(map(ids.task_of, self._entries))
        self._by_task = {key: site for key, site in self._by_task.items() if key in alive}
        self._prune_at = len(self._by_task) + max(_FEWEST_TO_PRUNE, len(self._entries))
