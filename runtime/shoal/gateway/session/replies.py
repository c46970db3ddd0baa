"""Answering a client's questions."""

from __future__ import annotations

import threading
from collections.abc import Callable

import msgspec

from shoal.client.messages import Reply
from shoal.gateway.session.line import Line
from shoal.worker.leader_followers import LeaderFollowers


class Replies:
    def __init__(self, poller: LeaderFollowers, line: Line) -> None:
        self._poller = poller
        self._line = line

    def now(self, request: int, work: Callable[[], object]) -> None:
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
            if self._poller.running:
                self._poller.tend()

    def later(self, request: int, work: Callable[[], object]) -> None:
        """For work that waits. The client's other threads must not wait with it."""
        if request:
            threading.Thread(target=self.now, args=(request, work), daemon=True).start()
        else:
            work()
