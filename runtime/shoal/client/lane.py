"""A *lane*: a second connection to the client port, which carries a stream's frames without gRPC.

One echo through gRPC costs several times a driver's whole call, in hand-offs between its threads.
The stream stays open beside its lane. It has proved the token and brought the lane's ticket, and
its pings find a dead peer even while the program holds the GIL.

Any thread that has the lock may read or write, and neither ever blocks:

    a caller that sends     writes at once. What follows closely is held, to go in one frame
    a caller that waits     writes what is held. If no one polls the socket, it *leads*: it polls
                            for a moment, and acts on what comes. After that it sleeps
    the link's thread       polls, but stands aside for a moment after it has woken a caller, who
                            may want to lead. Until all is quiet it also ticks, to do what is left

A lead lapses by itself, so Ctrl-C can end one anywhere, and a signal handler can wait inside one.
"""

from __future__ import annotations

import select
import socket
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, Protocol

from msgspec import DecodeError

from shoal.client.framed_socket import FramedSocket
from shoal.client.landing import Landing, RoomFor
from shoal.client.messages import Printed, decode_from_session
from shoal.client.sequencing import BEAT_S, Sequencer
from shoal.client.sigpipe import without_sigpipe
from shoal.worker.interrupts import guard_handlers, has_stack_to_spare, interruptible

CAN_POLL = hasattr(select, "poll")

_HOLD_S = 0.0005
_TICK_S = 0.002
_LEAD_S = 0.005  # beside a longer wait, a hand-off between threads is nothing
_SILENCE_S = 3 * BEAT_S


class Receiver(Protocol):
    room_for: RoomFor

    def on_messages(self, messages: list[Any]) -> None: ...

    def act_on(self, messages: list[Any]) -> bool:
        """With the lock, if none is `Printed`. Returns whether it has woken a thread."""

    def on_lost(self, reason: str) -> None: ...


class Bell:
    """Ends a poll. Ringing takes no lock."""

    def __init__(self) -> None:
        self._heard, self._rung = socket.socketpair()
        self._rung.setblocking(False)
        self.fd = self._heard.fileno()

    def ring(self) -> None:
        with suppress(OSError):
            self._rung.send(b"\0")

    def silence(self) -> None:
        self._heard.recv(4096)

    def close(self) -> None:
        self._rung.close()
        self._heard.close()


class Lane:
    def __init__(
        self,
        sock: socket.socket,
        bell: Bell,
        lock: Any,
        sequencer: Sequencer,
        before_sending: Callable[[], object],
        receiver: Receiver,
    ) -> None:
        self.failure = ""  # that no new stream would mend
        self._landing = Landing(sequencer, receiver.room_for)
        self._socket = FramedSocket(sock, self._landing.divert)
        self._fd = sock.fileno()
        self._bell = bell
        self._lock = lock
        self._sequencer = sequencer
        self._before_sending = before_sending
        self._receiver = receiver
        self._end = ""
        self._has_frames = False
        self._to_print: list[Any] = []  # with the messages that must not overtake it
        self._held_until = 0.0
        self._led_until = 0.0
        # Of the link's thread:
        self._aside_until = 0.0
        self._polls = True
        self._ticks = True

    # From anywhere, without the lock

    def on_queued(self) -> None:
        # With the lock, this may be a finalizer in the middle of a write.
        if monotonic() < self._held_until or self._lock._is_owned() or not has_stack_to_spare():
            self.wake()
            return
        guard_handlers(self._lock)
        with self._lock:
            self._write()
            self._held_until = monotonic() + _HOLD_S

    def wake(self) -> None:
        """What there is to write goes within a tick."""
        if not self._ticks:
            self._ticks = True
            self._bell.ring()

    def attend(self) -> None:
        """Something is awaited that no caller will poll for."""
        self._aside_until = self._held_until = 0.0
        if not self._polls or self._sequencer.has_work:
            self._bell.ring()

    def end(self, reason: str) -> None:
        self._end = self._end or reason
        self._bell.ring()

    def close(self) -> None:
        """Once it has ended, or in a forked child."""
        self._socket.sock.close()

    # A caller that waits

    def take_lead(self) -> bool:
        """With the lock. If so, call `lead` without it."""
        if not has_stack_to_spare():
            self.attend()
            return False
        self._held_until = 0.0
        if self._socket.unsent or self._sequencer.has_work:
            self._write()
        if self._polls or self._end or self._to_print or (now := monotonic()) < self._led_until:
            return False
        self._led_until = now + _LEAD_S
        return True

    def lead(self, timeout_s: float) -> bool:
        """Returns whether it is worth leading again."""
        poll = select.poll()
        poll.register(self._fd, self._events())
        is_ready = bool(_sleep_in(poll, min(timeout_s, _LEAD_S)))
        with self._lock:
            self._led_until = 0.0
            if is_ready:
                self._aside_until = monotonic() + _TICK_S
                self._read()
                self.wake()  # if the lead has lapsed, the link's thread may be asleep
            else:
                self.attend()
        return is_ready

    # The link's thread

    def run(self, on_working: Callable[[], object]) -> str:
        """Returns why it has ended."""
        bell, is_working, heard_by = self._bell, False, monotonic() + _SILENCE_S
        events: list[tuple[int, int]] = []
        while True:
            with self._lock:
                self._polls = False
                if (now := monotonic()) >= self._led_until:
                    self._read()
                if now > heard_by and not self._to_print:
                    self._check_heard()
                    heard_by = now + _SILENCE_S
                is_aside = monotonic() < max(self._led_until, self._aside_until)
                self._ticks = is_aside or bool(events)  # first, so that no `wake` is missed
                if not is_aside:
                    self._before_sending()
                if self._write():
                    self._ticks = True
                if is_aside:  # what this finds can go with the caller's next call
                    self._before_sending()
                self._polls = not is_aside
                to_print, end, wanted = self._to_print, self._end, self._events()
            if self._has_frames and not is_working:
                is_working = True
                on_working()
            if to_print:
                self._receiver.on_messages(to_print)
                self._to_print = []
                continue
            if end:
                return end
            poll = select.poll()
            poll.register(bell.fd, select.POLLIN)
            if not is_aside:
                poll.register(self._fd, wanted)
            events = _sleep_in(poll, _TICK_S if self._ticks else BEAT_S)
            if any(fd == bell.fd for fd, _ in events):
                bell.silence()

    # With the lock

    def _events(self) -> int:
        return select.POLLIN | (select.POLLOUT if self._socket.unsent else 0)

    def _check_heard(self) -> None:
        """A proxy may lose the lane alone, and say nothing."""
        self._read()
        if not self._socket.has_heard:
            self.end(f"nothing has come for {_SILENCE_S:g} s")
        self._socket.has_heard = False

    def _write(self) -> bool:
        if self._end:
            return False
        try:
            was_full = bool(self._socket.unsent)
            wrote = without_sigpipe(self._socket.write, self._sequencer)
        except OSError as error:
            self.end(str(error))
        except Exception as error:
            self._fail(f"a message could not be sent ({error!r})")
        else:
            if self._socket.unsent and self._polls and not was_full:
                self._bell.ring()
            return wrote
        return False

    def _read(self) -> None:
        if self._end or self._to_print:
            return
        try:
            frames = without_sigpipe(self._socket.read)  # TLS may write an alert
        except OSError as error:
            self.end(str(error))
            return
        except MemoryError as error:
            self._fail(repr(error))
            return
        try:
            self._act_on(frames)
        except (ValueError, DecodeError) as error:
            self._fail(f"it sent what this client cannot read ({error})")
        except Exception as error:
            self._fail(repr(error))

    def _act_on(self, frames: list[bytes | bytearray]) -> None:
        sequencer, messages = self._sequencer, list[Any]()
        for frame in frames:
            self._has_frames = True
            if (data := sequencer.accept(frame)) is not None:
                sequencer.acted_on(data)
                if frame is self._landing.stand_in:
                    messages.append(self._landing.take())
                else:
                    messages += decode_from_session(data)
        if Printed in map(type, messages):  # which may block, and run the program's own code
            self._to_print = messages
            self._bell.ring()
        elif messages and self._receiver.act_on(messages):
            self._aside_until = monotonic() + _TICK_S

    def _fail(self, reason: str) -> None:
        self.failure = self.failure or reason
        self.end(reason)


@interruptible
def _sleep_in(poll: select.poll, timeout_s: float) -> list[tuple[int, int]]:
    return poll.poll(1000 * timeout_s)
