"""Says so when calls wait for the head to tell where their actor is, and the head is silent.

An actor may rightly be pending for hours, so only a question tells that from a frozen head.
"""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic

from shoal.wire.head_client import HeadClient
from shoal.wire.messages.head import Answer, GetIdentity
from shoal.wire.sockets import format_address
from shoal.worker.ownership.actor_calls import ActorCalls

_FIRST_WARNING_S = 3.0
_LONGEST_PAUSE_S = 60.0
_TRUSTED_S = 10.0  # after an answer


class HeadSilence:
    def __init__(self, head: HeadClient, actors: ActorCalls, say: Callable[[str], object]) -> None:
        self._head, self._actors, self._say = head, actors, say
        self._asked_at: float | None = None
        self._next_at = 0.0

    def follow(self, head: HeadClient, actors: ActorCalls) -> None:
        """The process makes its calls through another owner from now on."""
        self._head, self._actors = head, actors

    def check(self) -> None:
        """With the lock, now and then in a long wait."""
        now = monotonic()
        if now < self._next_at or (call := self._actors.awaiting_head()) is None:
            return
        if self._asked_at is None:
            self._asked_at, self._next_at = now, now + _FIRST_WARNING_S
            self._head.request(GetIdentity(), self._on_answer)
            return
        silent_s = now - self._asked_at
        self._next_at = now + min(2 * silent_s, _LONGEST_PAUSE_S)
        self._say(
            f"The head at {format_address(*self._head.address)} has not answered for "
            f"{silent_s:.0f} s, and only it can say where to send {call.callee.spec.name}. "
            "Waiting for it."
        )

    def _on_answer(self, _answer: Answer) -> None:
        self._asked_at, self._next_at = None, monotonic() + _TRUSTED_S
