"""A channel's shared memory on one node: a ring of slots, one writer, a seat for each reader.

    state | why it ended | each seat's `ready` and `free` | slots | extents, for large values

The writer takes every seat's `free`, fills the next slot and posts every seat's `ready`. A reader
takes its `ready`, reads the slot and posts its `free`. Each counts its own place in the ring.

Memory ordering. x86 shows stores to other cores in the order they were made, and Arm does not, so
a version number that readers poll could arrive before the bytes that it announces. Python has no
fence to put between them. So no one here acts on polled memory: POSIX requires that `sem_post` and
a successful wait synchronize memory (a release and an acquire), and every hand-over is
such a pair. `ready` orders the writer's stores before a reader's loads, and `free`, like an
extent's own semaphore, orders those loads before the stores that reuse the place. Spinning is on
`sem_trywait`, so it is covered too. Only `state` is read without one. It is a single byte that
only rises and guards no value, and whoever is woken by `end` has acquired it through that post.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from math import inf
from time import monotonic

from shoal.experimental.channel.extents import Extents, HeldExtents, SharedFile
from shoal.experimental.channel.semaphores import SEMAPHORE_BYTES, Semaphore, give_way
from shoal.model.errors import RayChannelError, RayChannelTimeoutError
from shoal.model.settings import KIB
from shoal.wire.spin_backoff import SpinBackoff

# A broken channel has lost a process, and what it holds can still be read. A closed one is over.
OPEN, BROKEN, CLOSED = range(3)

_SLOT = struct.Struct("=QQQ")  # flags, size, and the extent's offset or 0
_SLOT_BYTES = 8 * KIB
INLINE_BYTES = _SLOT_BYTES - _SLOT.size
_SEATS_AT = 1024
_SPIN_S = 0.0003
_LONGEST_SLEEP_S = 0.25  # a ring that breaks wakes no one, so that every `ready` is a value

_pack_slot, _unpack_slot, _SLOT_HEADER_BYTES = _SLOT.pack, _SLOT.unpack_from, _SLOT.size
_INTERRUPTED = "an interrupt struck a process as it handed over a value"
_backoff = SpinBackoff(shortest_pause_s=0.001, longest_pause_s=0.1, soon_s=0.01)


def closed_error(reason: str) -> RayChannelError:
    return RayChannelError(f"Channel closed: {reason}.")


class Ring:
    def __init__(self, file: SharedFile, seats: int, depth: int) -> None:
        self.file = file
        self.depth = depth
        self.slots_at = _slots_at(seats)
        self.memory = file.mapping.view(0, self.slots_at + depth * _SLOT_BYTES)
        self.state = self.memory[:_SEATS_AT]
        first = file.mapping.address + _SEATS_AT
        both = [Semaphore(first + each * SEMAPHORE_BYTES) for each in range(2 * seats)]
        self.ready, self.free = both[::2], both[1::2]

    @classmethod
    def create(cls, seats: int, depth: int, buffer_bytes: int) -> Ring:
        file = SharedFile.create(_slots_at(seats) + depth * _SLOT_BYTES, buffer_bytes)
        ring = cls(file, seats, depth)
        for ready, free in zip(ring.ready, ring.free, strict=True):
            ready.initialize(0)
            free.initialize(depth)
        return ring

    def end(self, state: int, reason: str) -> None:
        if state <= self.state[0]:
            return
        if not self.state[0]:
            text = reason.encode(errors="replace")[: _SEATS_AT - 1]
            self.state[1 : 1 + len(text)] = text
        self.state[0] = state
        if state == CLOSED:
            for semaphore in (*self.ready, *self.free):
                semaphore.post()

    def abandon(self) -> None:
        """In a forked child: closed here, and untouched for the parent."""
        self.state = memoryview(bytes([CLOSED]) + b"a forked child cannot use it")

    @property
    def reason(self) -> str:
        return bytes(self.state[1:]).partition(b"\0")[0].decode(errors="replace")

    def error(self) -> RayChannelError:
        return closed_error(self.reason)


def _slots_at(seats: int) -> int:
    used = _SEATS_AT + 2 * seats * SEMAPHORE_BYTES
    return used + -used % _SLOT_BYTES


class _Side:
    """One thread at a time may use a side.

    An exception from a signal's handler is harmless while a side waits. In the few bytecodes of a
    hand-over it may have cost a count, so the ring is then broken rather than left out of step.
    """

    def __init__(self, ring: Ring) -> None:
        self.ring = ring
        self.position = 0  # how many values have passed
        self.on_idle: Callable[[], object] | None = None  # called between sleeps
        self.end: Callable[[int, str], object] = ring.end
        self._spinning = True
        self._harmless = False

    def _wait(self, semaphore: Semaphore, timeout_s: float | None, for_what: str) -> None:
        began = now = monotonic()
        deadline = inf if timeout_s is None else began + timeout_s
        if self._spinning and began > _backoff.until:
            try_take, until = semaphore.try_take, began + _SPIN_S
            while now < until and now < deadline:
                try:
                    give_way()
                    if (now := monotonic()) > until + _SPIN_S:
                        _backoff.note(now)
                except BaseException:
                    self._harmless = True
                    raise
                if not try_take():
                    return
        outcomes: list[int] = []
        try:
            while 0 not in outcomes:
                if self.ring.state[0]:
                    raise self.ring.error()
                if (now := monotonic()) >= deadline:
                    raise RayChannelTimeoutError(f"Timed out after {timeout_s:g} s {for_what}.")
                if outcomes and self.on_idle is not None:
                    self.on_idle()
                outcomes.clear()
                semaphore.take(min(deadline - now, _LONGEST_SLEEP_S), outcomes)
        except BaseException:
            if 0 in outcomes:
                semaphore.post()
            self._harmless = True
            raise
        self._spinning = monotonic() - began < 2 * _SPIN_S

    def _on_exception(self) -> None:
        if not self._harmless and not self.ring.state[0]:
            self.end(BROKEN, _INTERRUPTED)
        self._harmless = False


class RingWriter(_Side):
    def __init__(self, ring: Ring) -> None:
        super().__init__(ring)
        self.extents = Extents(ring.file, len(ring.memory), len(ring.ready), ring.depth + 2)
        self._posts = [semaphore.post for semaphore in ring.ready]
        # Seats whose `free` is yet to be taken. A timeout gives none back.
        self._unreserved = self._seats = len(ring.free)

    def reserve(self, timeout_s: float | None) -> None:
        """Wait until every reader has left the next slot."""
        ring = self.ring
        if not ring.state[0]:
            try:
                while self._unreserved:
                    if ring.free[self._unreserved - 1].try_take():
                        timeout_s = self._wait_for_seat(timeout_s)
                    self._unreserved -= 1
            except BaseException:
                self._on_exception()
                raise
            if not ring.state[0]:
                return
        raise ring.error()

    def _wait_for_seat(self, timeout_s: float | None) -> float | None:
        """Returns the time that is left."""
        began, free = monotonic(), self.ring.free[self._unreserved - 1]
        self._wait(free, timeout_s, "waiting for the readers to take earlier values")
        return timeout_s and max(timeout_s - (monotonic() - began), 0.0)

    def publish(self, flags: int, size_bytes: int, extent: int, data: bytes = b"") -> None:
        """After `reserve`. The value is in `extent`, or if that is 0 it is `data`."""
        ring = self.ring
        start = ring.slots_at + self.position % ring.depth * _SLOT_BYTES
        slot = _pack_slot(flags, size_bytes, extent) + data
        ring.memory[start : start + len(slot)] = slot
        try:
            for post in self._posts:
                post()
            self._unreserved = self._seats
            self.position += 1
        except BaseException:
            self._on_exception()
            raise


class RingReader(_Side):
    def __init__(self, ring: Ring, seat: int) -> None:
        super().__init__(ring)
        self.release = ring.free[seat].post
        self._ready = ring.ready[seat]
        self._try_take = self._ready.try_take
        self._held = HeldExtents(ring.file)

    def take(self, timeout_s: float | None, keep_flags: int) -> tuple[int, bytes | memoryview]:
        """The next value's flags and bytes, which stay as they are for as long as they are held.

        If it has any of `keep_flags`, the caller must `release` its slot.
        """
        ring = self.ring
        if ring.state[0] == CLOSED:
            raise ring.error()
        try:
            if self._try_take():
                self._wait(self._ready, timeout_s, "waiting for a value")
            if ring.state[0] == CLOSED:
                raise ring.error()
            start = ring.slots_at + self.position % ring.depth * _SLOT_BYTES
            flags, size_bytes, extent = _unpack_slot(ring.memory, start)
            data: bytes | memoryview
            if extent:
                data = self._held.view(extent, size_bytes)
            else:
                start += _SLOT_HEADER_BYTES
                data = ring.memory[start : start + size_bytes].tobytes()
            self.position += 1
            if not flags & keep_flags:
                self.release()
        except BaseException:
            self._on_exception()
            raise
        return flags, data
