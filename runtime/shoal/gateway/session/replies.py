"""Answering a client's questions.

One that waits has a thread, which cannot move with its session. While it has only looked, the next
process is asked again. Once it has begun to change something, the move waits for its answer.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress

import msgspec

from shoal.client.messages import Question, Reply
from shoal.gateway.session.line import Line
from shoal.worker.leader_followers import LeaderFollowers

Work = Callable[[], object]


class Replies:
    def __init__(self, poller: LeaderFollowers, line: Line) -> None:
        self.committed: set[int] = set()  # the requests that must be answered here
        self._poller = poller
        self._line = line
        self._repeatable: dict[int, Question] = {}

    def now(self, request: int, work: Work) -> None:
        """With no request, no one waits: an error then ends the session rather than go unseen."""
        if not request:
            work()
            return
        try:
            reply = Reply(request, msgspec.Raw(msgspec.msgpack.encode(work())))
        except Exception as error:
            text = str(error).encode(errors="backslashreplace").decode()
            reply = Reply(request, error_class=type(error).__name__, error=text)
        with self._poller.lock:
            self._line.send(reply)
            self.committed.discard(request)
            self._repeatable.pop(request, None)
            if self._poller.running:
                self._poller.tend()

    def later(self, request: int, work: Work) -> None:
        """For work that waits. The client's other threads must not wait with it."""
        if request:
            self.committed.add(request)
            _in_thread(self.now, request, work)
        else:
            work()

    def whenever(self, question: Question, look: Work) -> None:
        """For work that may wait without end, and changes nothing."""
        self._repeatable[question.request] = question
        _in_thread(self.now, question.request, look)

    def after(self, question: Question, wait: Work, work: Work) -> None:
        """`wait` is as for `whenever`, and `work` as for `later`."""
        self._repeatable[question.request] = question
        _in_thread(self._work_after, question.request, wait, work)

    def _work_after(self, request: int, wait: Work, work: Work) -> None:
        with suppress(Exception):  # `work` meets the same
            wait()
        with self._poller.lock:
            if self._repeatable.pop(request, None) is None:
                return
            self.committed.add(request)
        self.now(request, work)

    def take_unanswered(self) -> list[Question]:
        """With the lock, as the session moves."""
        questions, self._repeatable = self._repeatable, {}
        return list(questions.values())


def _in_thread(target: Callable[..., object], *args: object) -> None:
    threading.Thread(target=target, args=args, daemon=True).start()
