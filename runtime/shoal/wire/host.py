"""All that protocol logic may know of the outside world: a clock, timers and links.

`Loop` provides them with real sockets, and the simulator with seeded fakes. Everything is called
on one thread at a time, and no callback runs before the call that registered it has returned.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

Address = tuple[str, int]
HEAD_ID = b"head"


class Link(Protocol):
    """An ordered stream of messages to and from one peer."""

    peer: bytes  # a process id, a node id, HEAD_ID, or empty for a passing visitor
    receiver: Receiver
    closed: bool

    @property
    def established(self) -> bool:
        """Whether the peer may ever have received a message."""

    @property
    def backlog_bytes(self) -> int:
        """What the peer has been too slow to take."""

    def send(self, message: Any) -> None:
        """Never blocks and never raises. A closed link drops the message."""

    def close(self, reason: str = "closed") -> None:
        """What was sent goes out if it can. The receiver is told, on both sides."""


class Receiver(Protocol):
    def on_messages(self, link: Link, messages: list[Any]) -> None: ...

    def on_closed(self, link: Link, reason: str) -> None: ...


class Timer(Protocol):
    def cancel(self) -> None: ...


class Host(Protocol):
    def now(self) -> float:
        """Seconds on a clock that never goes back."""

    def wall_time(self) -> float: ...

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> Timer: ...

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Run once the current events are handled, before their messages go out."""

    def flush(self) -> None:
        """Run what `call_soon` was given, and send what waits."""

    def connect(self, peer: bytes, receiver: Receiver, address: Address | None = None) -> Link:
        """Open a new link. Only the head needs an `address`: other ids carry theirs."""

    def hollow_out(self, link: Link, stand_in: Link) -> Link:
        """Returns a new link that has taken over the connection of `link`, which is established.

        From now on `link` passes `send`, `close` and `backlog_bytes` on to `stand_in`.
        """
