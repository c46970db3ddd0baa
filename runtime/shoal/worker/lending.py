"""A task lends its CPU while it has futures outstanding, as it does in `get`.

Nothing shows when it waits on one, so a thread of Shoal's stands in `block` for that time.
"""

from __future__ import annotations

import threading
from contextlib import suppress

from shoal.model.errors import RayError
from shoal.worker.execution.context import Execution
from shoal.worker.waiting import Waiter


class FutureLender:
    def __init__(self, lock: threading.RLock, waiter: Waiter, execution: Execution) -> None:
        self._lock = lock
        self._waiter = waiter
        self._execution = execution
        self._lending: set[int] = set()  # the ids of the invocations that have such a thread

    def lend_meanwhile(self) -> None:
        """Without the lock, after adding to `Waiter.awaited`."""
        if self._execution.actor or (task := self._execution.running) is None:
            return
        with self._lock:
            if not self._waiter.awaited or id(task) in self._lending:
                return
            self._lending.add(id(task))
        threading.Thread(target=self._lend, args=(task,), name="shoal-lender", daemon=True).start()

    def _lend(self, task: object) -> None:
        def is_over() -> bool:
            return not self._waiter.awaited or self._execution.running is not task

        with suppress(RayError):  # the connection has ended
            while True:
                self._waiter.block(is_over, None)
                with self._lock:
                    if is_over():
                        self._lending.remove(id(task))
                        return
