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
        self._left_bytes = 0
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
        self._has_written, runs, room_bytes = True, self._runs, padded(size_bytes)
        while runs and runs[0].end - runs[0].place < room_bytes:
            self._finish(runs.popleft())
        is_written = bool(runs) and self._write(runs[0], key, size_bytes, parts)
        if not (self._is_asking or self._is_refused):
            least_bytes, most_bytes = _AHEAD_RANGE_BYTES
            ahead_bytes = min(max(_OBJECTS_AHEAD * room_bytes, least_bytes), most_bytes)
            if 2 * self._left_bytes <= ahead_bytes:
                self._is_asking = True
                self._link.send(AskRoom(room_bytes, ahead_bytes // room_bytes))
        return is_written

    def _write(
        self,
        run: _Run,
        key: bytes,
        size_bytes: int,
        parts: Sequence[tuple[int, bytes | memoryview]],
    ) -> bool:
        arena, place = self._arena, run.place
        arena.write_parts(place, size_bytes, parts)
        # Listed first: once the agent has the note, it may take the object away again.
        arena.index.add(key, size_bytes, place)
        if not self._send(run.number, size_bytes, key):
            arena.index.remove(key, place)
            self.give_back()
            return False
        run.place += padded(size_bytes)
        self._left_bytes -= run.place - place
        return True

    def _send(self, run: int, size_bytes: int, key: bytes) -> bool:
        try:
            self._notes.send(NOTE.pack(run, size_bytes) + key, _SEND_FLAGS)
        except OSError:  # the agent is far behind, or gone
            return False
        return True

    def _finish(self, run: _Run) -> None:
        self._left_bytes -= run.end - run.place
        if not self._send(run.number, 0, b""):
            self._finished.append(run.number)

    def give_back(self) -> None:
        self._finished = [each for each in self._finished if not self._send(each, 0, b"")]
        while self._runs:
            self._finish(self._runs.popleft())

    def on_lent(self, message: RoomLent) -> None:
        self._is_asking, self._is_refused = False, not message.runs
        self._arena.note_page_returns(message.page_returns)
        for number, place, size_bytes in message.runs:
            self._runs.append(_Run(number, place, size_bytes))
            self._left_bytes += size_bytes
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
