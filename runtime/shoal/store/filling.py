"""A slot while a thread fills it from the network or from a spill file."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from shoal.store.disk import write_all
from shoal.store.table import Slot

if TYPE_CHECKING:
    from shoal.store.mapping import ArenaMapping


class WriteError(Exception):
    """The slot's fallback file could not be written."""


def bounce_buffers(size_bytes: int, step_bytes: int) -> Iterator[memoryview]:
    """The same memory again and again, `size_bytes` in all."""
    buffer = memoryview(bytearray(min(size_bytes, step_bytes)))
    for start in range(0, size_bytes, step_bytes):
        yield buffer[: size_bytes - start]


class Filling:
    """Other threads may follow its progress, to pass the bytes on as they come."""

    def __init__(self, slot: Slot, arena: ArenaMapping) -> None:
        self.slot = slot
        self._arena = arena
        self._changed = threading.Condition(threading.Lock())
        self._filled_bytes = -1  # until a source has agreed to send
        self._sound: bool | None = None

    @property
    def has_begun(self) -> bool:
        return self._filled_bytes >= 0

    def buffers(self, step_bytes: int) -> Iterator[memoryview]:
        """Buffers to fill in turn. Each counts as filled when the next is asked for."""
        place, size_bytes, filled_bytes = self.slot.place, self.slot.size_bytes, 0
        self._report(0)
        if isinstance(place, int):
            view = self._arena.view(place, size_bytes)
            while buffer := view[filled_bytes : filled_bytes + step_bytes]:
                self._arena.prepare(place + filled_bytes, len(buffer))
                yield buffer
                filled_bytes += len(buffer)
                self._report(filled_bytes)
            return
        # Not through a mapping, where a disk's refusal would be a SIGBUS.
        try:
            with open(place, "r+b", 0) as file:
                for buffer in bounce_buffers(size_bytes, step_bytes):
                    yield buffer
                    write_all(file.fileno(), buffer, filled_bytes)
                    filled_bytes += len(buffer)
                    self._report(filled_bytes)
        except OSError as error:
            raise WriteError(f"{os.path.dirname(place)}: {error.strerror}") from None

    def end(self, sound: bool) -> None:
        with self._changed:
            self._sound = sound
            self._changed.notify_all()

    def wait_beyond(self, size_bytes: int, timeout_s: float) -> int | None:
        """How much is filled, once that is more than `size_bytes`. None if it never will be."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._filled_bytes > size_bytes or self._sound is not None, timeout_s
            )
            if self._filled_bytes > size_bytes and self._sound is not False:
                return self._filled_bytes
            return None

    def wait_until_sound(self, timeout_s: float) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._sound is not None, timeout_s)
            return bool(self._sound)

    def _report(self, filled_bytes: int) -> None:
        with self._changed:
            self._filled_bytes = filled_bytes
            self._changed.notify_all()
