"""Asking the head, and waiting for its answer."""

from __future__ import annotations

from collections.abc import Callable
from threading import RLock
from typing import Any

from shoal.wire.head_client import HeadClient
from shoal.wire.head_session import read_answer
from shoal.wire.messages.head import Answer, Request
from shoal.worker.ownership.actor_calls import ActorCalls
from shoal.worker.waiting import Waiter


class HeadRequests:
    def __init__(
        self,
        lock: RLock,
        waiter: Waiter,
        head: HeadClient,
        actors: ActorCalls,
        sweep: Callable[[], object],
    ) -> None:
        self._lock = lock
        self._waiter = waiter
        self._head = head
        self._actors = actors
        self._sweep = sweep

    def ask(self, request: Request, kind: Any = Any) -> Any:
        """A refusal is a ValueError."""
        answers: list[Answer] = []
        with self._lock:
            self._waiter.check_running()
            self.end_dropped_actors()
            self._head.request(request, answers.append)
        self._waiter.wait_for_head(answers.__len__)
        return read_answer(answers[0], kind)

    def end_dropped_actors(self) -> None:
        """With the lock. The head then frees their names before it hears the next request."""
        self._sweep()
        self._actors.release_idle()
