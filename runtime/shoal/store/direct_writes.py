"""A client's writes into room that it was lent ahead (`lending.py`), with no wait for the agent."""

from __future__ import annotations

import socket
import weakref
from collections import deque
from collections.abc import Sequence

from shoal.model.settings import MIB
from shoal.store.allocator import padded
from shoal.store.arena import NOTE
from shoal.store.mapping import ArenaMapping
from shoal.wire.host import Host, Link
from shoal.wire.messages.store import AskRoom, RoomLent

# A larger object takes far longer to copy than to ask for, and its copy must not hold the lock.
_LARGEST_BYTES = 4 * MIB
_OBJECTS_AHEAD = 16
_AHEAD_RANGE_BYTES = (2 * MIB, 16 * MIB)
_IDLE_S = 0.5
_SEND_FLAGS = int(socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)


class _Run:
    __slots__ = ("number", "place", "end")

    def __init__(self, number: int, place: int, size_bytes: int) -> None:
        self.number = number
        self.place = place  # of its next object
        self.end = place + size_bytes


class DirectWrites:
    def __init__(self, host: Host, link: Link, arena: ArenaMapping, notes_fd: int) -> None:
        """Takes over `notes_fd`."""
        self._host = host
        self._link = link
        self._arena = arena
        # Named non-blocking, or it would take on a program's default timeout and wait that long.
        kind = socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK
        self._notes = socket.socket(socket.AF_UNIX, kind, 0, notes_fd)
        weakref.finalize(self, self._notes.close).atexit = False
        self._runs: deque[_Run] = deque()
        self._finished: list[int] = []  # runs whose note could not be sent yet
        self._is_asking = False
        self._is_refused = False
        self._is_ticking = False
        self._has_written = False

    def write(
        self, key: bytes, size_bytes: int, parts: Sequence[tuple[int, bytes | memoryview]]
    ) -> bool:
        """Whether the object is now in the store, as if it had been sealed."""
        if size_bytes > _LARGEST_BYTES:
            return False
        if not self._is_ticking:  # one object alone is no reason to hold room
            self._keep_ticking()
            return False
        self._has_written, is_written, room_bytes = True, False, padded(size_bytes)
        while self._runs and not is_written:
            is_written = self._write(key, size_bytes, parts)
        if not (self._is_asking or self._is_refused):
            least_bytes, most_bytes = _AHEAD_RANGE_BYTES
            ahead_bytes = min(max(_OBJECTS_AHEAD * room_bytes, least_bytes), most_bytes)
            if 2 * self.left_bytes() <= ahead_bytes:
                self._is_asking = True
                self._link.send(AskRoom(room_bytes, ahead_bytes // room_bytes))
        return is_written

    def _write(
        self, key: bytes, size_bytes: int, parts: Sequence[tuple[int, bytes | memoryview]]
    ) -> bool:
        """The run is out of line meanwhile, so that a finalizer neither uses nor returns it.

        After any failure it is never used again, as the agent may or may not have the note.
        """
        arena, run, is_written = self._arena, self._runs.popleft(), False
        try:
            if run.end - run.place >= size_bytes:
                arena.write_parts(run.place, size_bytes, parts)
                # Listed first: once the agent has the note, it may take the object away again.
                arena.index.add(key, size_bytes, run.place)
                is_written = self._send(run.number, size_bytes, key)
        finally:
            if not is_written:
                arena.index.remove(key, run.place)
                self._finish(run.number)
        if is_written:
            run.place += padded(size_bytes)
            self._runs.appendleft(run)
        return is_written

    def left_bytes(self) -> int:
        return sum([run.end - run.place for run in tuple(self._runs)])

    def _send(self, run: int, size_bytes: int, key: bytes) -> bool:
        try:
            self._notes.send(NOTE.pack(run, size_bytes) + key, _SEND_FLAGS)
        except OSError:  # the agent is far behind, or gone
            return False
        return True

    def _finish(self, run: int) -> None:
        if not self._send(run, 0, b""):
            self._finished.append(run)

    def give_back(self) -> None:
        unsent, self._finished = self._finished, []
        for run in unsent:
            self._finish(run)
        while self._runs:
            self._finish(self._runs.popleft().number)

    def on_lent(self, message: RoomLent) -> None:
        self._is_asking, self._is_refused = False, not message.runs
        self._arena.note_page_returns(message.page_returns)
        for number, place, size_bytes in message.runs:
            self._runs.append(_Run(number, place, size_bytes))
        if not self._is_ticking:
            self._keep_ticking()

    def _keep_ticking(self) -> None:
        self._is_ticking, self._has_written = True, False
        self._host.call_later(_IDLE_S, self._tick)

    def _tick(self) -> None:
        self._is_ticking = self._is_refused = False
        if not self._has_written or self._finished:
            self.give_back()
        if self._has_written or self._finished:
            self._keep_ticking()
