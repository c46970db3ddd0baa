"""How a thread of a driver or a worker waits, and how every wait ends with the connection."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from shoal.model.errors import FORKED, RayError, RaySystemError, RpcError
from shoal.wire.head_client import HeadClient
from shoal.wire.sockets import format_address
from shoal.worker.head_silence import HeadSilence
from shoal.worker.interrupts import CANNOT_WAIT_HERE, guard_handlers, has_stack_to_spare
from shoal.worker.leader_followers import LeaderFollowers

_HEAD_WARNING_S = 5.0
_LOOK_S = 2.0  # a long wait looks this often for a reason why it might never end

Ready = Callable[[], object]
# Takes a timeout in seconds, or None. Returns whether it came true.
Wait = Callable[[Ready, float | None], bool]


class Waiter:
    def __init__(
        self,
        poller: LeaderFollowers,
        head: HeadClient,
        head_patience_s: float,
        head_silence: HeadSilence,
        check_files: Callable[[], object],
    ) -> None:
        # The wait for other tasks. `lending_cpu` changes it, so read it anew for each wait.
        self.block: Wait = self.wait
        # Waits that no thread stands in. Each is given a function that raises, when all ends.
        self.awaited: dict[object, Callable[[Callable[[], Any]], object]] = {}
        self._poller = poller
        self._head = head
        self._head_patience_s = head_patience_s
        self._head_silence = head_silence
        self._check_files = check_files
        self._ended: tuple[type[RayError], str] | None = None

    def wait(self, ready: Ready, timeout_s: float | None = None) -> bool:
        """For what the runtime itself will bring about shortly."""
        poller = self._poller
        if poller.is_held_here():
            raise RuntimeError(CANNOT_WAIT_HERE)
        if not has_stack_to_spare():
            raise RecursionError("maximum recursion depth exceeded while waiting in Shoal")
        guard_handlers(poller.lock)
        while timeout_s is None or timeout_s > _LOOK_S:
            if poller.wait(ready, _LOOK_S):
                return True
            self.check_running()
            self._check_files()
            with poller.lock:
                self._head_silence.check()
            timeout_s = timeout_s and timeout_s - _LOOK_S
        if poller.wait(ready, timeout_s):
            return True
        self.check_running()
        return False

    @contextmanager
    def lending_cpu(self, lender: Wait) -> Iterator[None]:
        """Meanwhile waits for other tasks go through `lender`, which frees this worker's CPU.

        An exception leaves it so: a task that exits still has its CPU while the exit hooks wait.
        """
        self.block = lender
        yield
        self.block = self.wait

    def wait_for_head(self, ready: Ready) -> None:
        began, head, pause_s = monotonic(), self._head, _HEAD_WARNING_S
        while not self.wait(ready, pause_s):
            where = format_address(*head.address)
            text = f"The head at {where} has not answered for {monotonic() - began:.0f} s"
            if monotonic() - began > self._head_patience_s:
                raise RpcError(f"{text} ({head.lost_reason}).")
            print(f"shoal: {text}. Waiting for it.", file=sys.stderr)
            pause_s = min(2 * pause_s, 60.0)

    def check_running(self) -> None:
        if self._ended is not None:
            raise self._ended[0](self._ended[1])

    def end(self, kind: type[RayError], text: str) -> None:
        """With the lock. Every wait, now and later, raises this."""
        if self._ended is None:
            self._ended = kind, text
            self._poller.stop()
            while self.awaited:
                self.awaited.popitem()[1](self.check_running)

    def abandon(self) -> None:
        """In a forked child, where no one is waiting."""
        self._poller.abandon()
        self._ended = RaySystemError, FORKED
