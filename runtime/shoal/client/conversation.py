"""Questions to the session, and threads that wait for what it says."""

from __future__ import annotations

import builtins
import itertools
import math
import sys
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any

import msgspec

from shoal.client.landing import RoomFor
from shoal.client.link import Link
from shoal.client.messages import Ended, Message, Printed, Reply
from shoal.model import errors
from shoal.worker.interrupts import CANNOT_WAIT_HERE, guard_handlers, sleep_on
from shoal.worker.printing import write_safely

_LONGEST_SLEEP_S = 3600.0
_LOOK_S = 0.1
_BLINK_S = 2.0  # a stream that has only broken, or a session that moves, is back sooner


class Conversation:
    """Handlers run on whichever thread reads, with `lock` held. They run no user code."""

    def __init__(self, link: Link, where: str) -> None:
        self.link = link
        self.lock = link.lock
        self.handlers: dict[type, Callable[[Any], object]] = {
            Reply: self._on_reply,
            Ended: lambda message: self.on_lost(message.reason),
        }
        # Waits that no thread stands in. Each is called when all ends.
        self.awaited: set[Callable[[], object]] = set()
        self.room_for: RoomFor = lambda *_: None
        self.ended: tuple[type[Exception], str] | None = None
        self.new_request = itertools.count(1).__next__
        self._where = where
        # Not a Condition, which Ctrl-C can leave locked.
        self._sleepers: set[threading.Lock] = set()
        self._on_replies: dict[int, Callable[[Reply], object]] = {}

    def tell(self, message: Message) -> None:
        if self.ended is not None:
            self.check_running()
        self.link.send(message)

    def expect(self, on_reply: Callable[[Reply], object]) -> int:
        request = self.new_request()
        self._on_replies[request] = on_reply
        return request

    def ask(self, question: Callable[..., Message], *fields: Any, kind: Any = Any) -> Any:
        replies: list[Reply] = []
        self.tell(question(self.expect(replies.append), *fields))
        self.wait(replies.__len__)
        return read_reply(replies[0], kind)

    def ask_by(
        self, deadline: float | None, question: Callable[..., Message], *fields: Any
    ) -> Reply | None:
        """None if `wait_in_reach` gives up."""
        replies: list[Reply] = []
        self.tell(question(self.expect(replies.append), *fields))
        return replies[0] if self.wait_in_reach(replies.__len__, deadline) else None

    def wait_in_reach(self, ready: Callable[[], object], deadline: float | None) -> bool:
        """For what the session owes. Only an outage, which may take minutes, makes that late."""
        timeout_s = None if deadline is None else deadline - monotonic()
        while not self.wait(ready, timeout_s):
            if (since := self.link.broken_since) is not None and monotonic() - since > _BLINK_S:
                return False
            timeout_s = _LOOK_S
        return True

    def wait(self, ready: Callable[[], object], timeout_s: float | None = None) -> bool:
        guard_handlers(self.lock)
        deadline = monotonic() + (math.inf if timeout_s is None else timeout_s)
        may_lead, is_nested = True, self.link.needs_this_thread()
        while True:
            with self.lock:
                if ready():
                    return True
                self.check_running()
                if (left_s := deadline - monotonic()) <= 0:
                    return False
                if is_nested:
                    raise RuntimeError(CANNOT_WAIT_HERE)
                lane = self.link.lane if may_lead else None
                if lane is None or not lane.take_lead():
                    lane, bell = None, threading.Lock()
                    bell.acquire()
                    self._sleepers.add(bell)
            if lane is not None:
                may_lead = lane.lead(left_s)
                continue
            may_lead = True
            try:
                sleep_on(bell, min(left_s, _LONGEST_SLEEP_S))
            finally:
                self._sleepers.discard(bell)

    def _wake_sleepers(self) -> None:
        for bell in self._sleepers.copy():
            if bell.locked():
                bell.release()

    def check_running(self) -> None:
        if self.ended is not None:
            raise self.ended[0](self.ended[1])

    def end(self, kind: type[Exception], text: str) -> None:
        """Every wait, now and later, raises this."""
        with self.lock:
            self.ended = self.ended or (kind, text)
            self._on_replies.clear()
            while self.awaited:
                self.awaited.pop()()
            self._wake_sleepers()

    def on_messages(self, messages: list[Any]) -> None:
        # First, so that a task's output is there when its result is, and without the lock.
        for message in messages:
            if type(message) is Printed:
                write_safely(sys.stderr if message.is_stderr else sys.stdout, message.text)
        with self.lock:
            self.act_on([message for message in messages if type(message) is not Printed])

    def act_on(self, messages: list[Any]) -> bool:
        for message in messages:
            self.handlers[type(message)](message)
        if not self._sleepers:
            return False
        self._wake_sleepers()
        return True

    def on_lost(self, reason: str) -> None:
        self.end(
            ConnectionError,
            f"The connection to the Shoal cluster at {self._where} is lost: {reason.rstrip('.')}. "
            "Its objects and actors are gone, except detached ones. Call shoal.shutdown(), then "
            "shoal.init() to start again.",
        )

    def _on_reply(self, reply: Reply) -> None:
        if (on_reply := self._on_replies.pop(reply.request, None)) is not None:
            on_reply(reply)


def read_reply(reply: Reply, kind: Any = Any) -> Any:
    if not reply.error_class:
        return msgspec.msgpack.decode(reply.result, type=kind)
    found = getattr(errors, reply.error_class, None) or getattr(builtins, reply.error_class, None)
    if isinstance(found, type) and issubclass(found, Exception):
        raise found(reply.error)
    raise errors.RaySystemError(f"{reply.error_class}: {reply.error}")
