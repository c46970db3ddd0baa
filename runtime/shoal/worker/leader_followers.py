"""Which thread reads the sockets.

Handing a reply from an I/O thread to the thread that wants it costs more than the rest of a call.
So a thread that waits becomes the *leader* and polls for itself; others that wait meanwhile
*follow*, and are woken when what they want has come or the lead is free. A background thread
leads when no one else has tended the loop for a moment, and otherwise stays parked.

One lock guards the loop and all protocol state. It is never held while a thread sleeps.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any

from shoal.wire.loop import Loop
from shoal.wire.spin_backoff import SLOW_TURN_S, SpinBackoff
from shoal.worker.interrupts import guard_handlers, has_stack_to_spare, interruptible, sleep_on

# The longest that a held message, or an unread one, waits for the background thread.
_PARK_S = 0.002
# A thread that is busy submitting or running calls polls this often.
_BATCH_S = 0.0003
# A reply that comes this soon is cheaper to spin for than to be woken for.
_SPIN_S = 0.0002
# A signal handler that waits, inside a wait, can take the outer one's wake-up. And a signal that
# comes just before a sleep does not end it. So only a sleep after a quiet one may be longer.
_LONGEST_SLEEP_S = 0.5
_BACKGROUND = -1


class _Follower:
    __slots__ = ("ready", "bell")

    def __init__(self, ready: Callable[[], object]) -> None:
        self.ready = ready
        self.bell = threading.Lock()
        self.bell.acquire()


class LeaderFollowers:
    def __init__(self, loop: Loop) -> None:
        self.lock = threading.RLock()
        # True at a way in from the user's code only if that is a finalizer, run by the collector
        # in the middle of a section. No other thread can read the sockets until it returns.
        self.is_held_here: Callable[[], bool] = self.lock._is_owned  # type: ignore[attr-defined]
        self.running = True
        self._loop = loop
        self._leader = 0
        self._leader_ready: Callable[[], object] | None = None
        self._followers: list[_Follower] = []
        self._tended_at = 0.0
        self._poll_at = 0.0
        self._spinning = True
        self._backoff = SpinBackoff(shortest_pause_s=0.005, longest_pause_s=0.5, soon_s=0.02)
        self._asleep = False  # the background thread is parked with no timeout
        self._bell = threading.Lock()
        self._bell.acquire()
        self._thread = threading.Thread(target=self._background, name="shoal-io", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def join(self) -> None:
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def abandon(self) -> None:
        """In a forked child, where the other threads are gone and may have held the lock."""
        self.running = False
        self._followers.clear()
        self.lock._at_fork_reinit()  # type: ignore[attr-defined]

    # With the lock

    def tend(self, urgent: bool = True) -> None:
        """Call after changing state. What is not urgent may be held, to go out in a batch."""
        self._tended_at = now = monotonic()
        loop = self._loop
        if self._leader:
            loop.flush()
            if self._leader_ready is not None and self._leader_ready():
                loop.wake()
        elif now > self._poll_at and self.running and has_stack_to_spare():
            self._poll_at = now + _LONGEST_SLEEP_S  # a finalizer's call must not read meanwhile
            guard_handlers(self.lock)  # a notebook sets its own before each cell
            loop.flush()
            loop.dispatch(loop.poll(0))
            self._poll_at = monotonic() + _BATCH_S
        elif urgent:
            loop.flush()
        if self._followers:
            self._wake_followers()

    def stop(self) -> None:
        """Waiting threads return."""
        self.running = False
        self._loop.wake()
        self._ring_background()
        while self._followers:
            self._followers.pop().bell.release()

    def attend(self) -> None:
        """Something is awaited without a thread to wait for it: read in the background now."""
        self.tend()
        self._tended_at = 0.0
        if not self._leader:
            self._ring_background()

    def _wake_followers(self) -> None:
        for follower in [each for each in self._followers if each.ready()]:
            self._followers.remove(follower)
            follower.bell.release()

    def _ring_background(self) -> None:
        self._asleep = False
        if self._bell.locked():
            self._bell.release()

    def _step_down(self) -> None:
        self._leader, self._leader_ready = 0, None
        self._loop.asleep_until = 0.0
        if self._followers:
            self._followers.pop(0).bell.release()
        if self._asleep:
            self._ring_background()

    # Without the lock

    def wait(
        self,
        ready: Callable[[], object],
        timeout_s: float | None = None,
        quiet_sleep_s: float = _LONGEST_SLEEP_S,
    ) -> bool:
        """Returns whether `ready()` came true. Any thread may call `ready`, with the lock held."""
        loop, lock, me = self._loop, self.lock, threading.get_ident()
        began = monotonic()
        deadline = float("inf") if timeout_s is None else began + timeout_s
        events: list[tuple[int, int]] | None = None
        follower: Any = None
        try:
            while True:
                with lock:
                    if not self.running:
                        return False
                    loop.asleep_until = 0.0 if self._leader == me else loop.asleep_until
                    if events is not None:
                        loop.dispatch(events)
                    elif loop.dirty or loop.soon:
                        self.tend() if self._leader else loop.flush()
                    if follower in self._followers:
                        self._followers.remove(follower)
                    if self._followers:
                        self._wake_followers()
                    self._tended_at = now = monotonic()
                    # Even with no time to wait, look at the sockets once.
                    looked = events is not None or self._leader not in (0, me)
                    if (is_ready := ready()) or (now >= deadline and looked):
                        if self._leader in (0, me):
                            self._step_down()
                        self._poll_at = now + _BATCH_S
                        self._spinning = now - began < 2 * _SPIN_S
                        return bool(is_ready)
                    if not self.running:
                        return False
                    longest_s = quiet_sleep_s if events == [] else _LONGEST_SLEEP_S
                    sleep_s = max(min(deadline - now, longest_s), 0.0)
                    if self._leader in (0, me):
                        self._leader, self._leader_ready, follower = me, ready, None
                        sleep_s = min(sleep_s, loop.timeout_s(now))
                        loop.asleep_until = now + sleep_s
                    else:
                        follower = _Follower(ready)
                        self._followers.append(follower)
                if follower is not None:
                    sleep_on(follower.bell, sleep_s)
                    events = None
                else:
                    events = self._poll(sleep_s, began)
        except BaseException:
            with lock:
                if follower in self._followers:
                    self._followers.remove(follower)
                if self._leader in (0, me):
                    self._step_down()
            raise

    @interruptible
    def _poll(self, sleep_s: float, began: float) -> list[tuple[int, int]]:
        poll = self._loop.poll
        try:
            if self._spinning and sleep_s and began > self._backoff.until:
                until, now = began + _SPIN_S, monotonic()
                while now < until:
                    if events := poll(0, 16):
                        return events
                    os.sched_yield()
                    before, now = now, monotonic()
                    if now - before > SLOW_TURN_S:
                        self._backoff.note(now)
            return poll(sleep_s, 64)
        except (ValueError, OSError):  # closed by a shutdown on another thread, or in a handler
            return []

    def _background(self) -> None:
        while self.running:
            self._bell.acquire(timeout=-1 if self._asleep else _PARK_S)
            if monotonic() - self._tended_at < _PARK_S:
                continue
            with self.lock:
                if self._leader:
                    self._asleep = self.running
                    continue
                self._leader, began = _BACKGROUND, self._tended_at
            try:
                self._lead(began)
            except Exception as error:
                with self.lock:
                    self._loop.on_fault(error, None)
                    self._loop.flush()
            with self.lock:
                self._step_down()

    def _lead(self, tended_at: float) -> None:
        """Until another thread takes an interest in the loop again."""
        loop = self._loop
        events: list[tuple[int, int]] = []
        while True:
            with self.lock:
                if not self.running:
                    return
                loop.asleep_until = 0.0
                loop.dispatch(events)
                if self._followers:
                    self._wake_followers()
                if self._tended_at > tended_at or not self.running:
                    return
                now = monotonic()
                sleep_s = loop.timeout_s(now)
                loop.asleep_until = now + sleep_s
            events = loop.poll(sleep_s, 64)
