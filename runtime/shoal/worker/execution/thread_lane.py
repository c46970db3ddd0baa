"""One concurrency group of a threaded actor. Its threads start as they are needed."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable

from shoal.worker.execution.inbox import Invocation


class ThreadLane:
    def __init__(self, limit: int, run: Callable[[Invocation], object]) -> None:
        self._run = run
        self._unstarted_threads = limit
        self._queue: queue.SimpleQueue[Invocation] = queue.SimpleQueue()
        self._free = threading.Semaphore(0)

    def put(self, invocation: Invocation) -> None:
        self._queue.put(invocation)
        if self._unstarted_threads and not self._free.acquire(blocking=False):
            self._unstarted_threads -= 1
            threading.Thread(target=self._work, name="shoal-actor", daemon=True).start()

    def _work(self) -> None:
        while True:
            self._run(self._queue.get())
            if self._unstarted_threads:
                self._free.release()
