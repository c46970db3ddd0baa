"""Application metrics on their way to the agent. A timer runs only while some are unsent."""

from __future__ import annotations

import threading
from bisect import bisect_left
from functools import partial

from msgspec.msgpack import encode

from shoal.wire.connection import Connection
from shoal.wire.loop import Loop
from shoal.wire.messages.inspection import Measured
from shoal.wire.reports import Series

_MAX_UNSENT_SERIES = 50_000

# A metric's kind, name, description and boundaries.
Shape = tuple[str, str, str, tuple[float, ...]]
Tags = tuple[tuple[str, str], ...]


class MetricsRecorder:
    def __init__(self, loop: Loop, agent: Connection, interval_s: float) -> None:
        """With the process's lock."""
        self._loop = loop
        self._agent = agent
        self._interval_s = interval_s
        self._lock = threading.RLock()  # a finalizer may record while this is held
        self._unsent: dict[tuple[Shape, Tags], Series] = {}
        # The agent then asks for the rest before it kills this process's actor.
        agent.send(Measured(encode([])))
        agent.flush()

    def record(self, shape: Shape, tags: Tags, value: float) -> None:
        """From any thread."""
        kind = shape[0]
        with self._lock:
            if (series := self._unsent.get((shape, tags))) is None:
                if len(self._unsent) >= _MAX_UNSENT_SERIES:
                    return
                series = self._begin(shape, tags)
            if kind == "gauge":
                series.value = value
                return
            series.value += value
            if kind == "histogram":
                series.counts[bisect_left(series.boundaries, value)] += 1

    def _begin(self, shape: Shape, tags: Tags) -> Series:
        kind, name, description, boundaries = shape
        if not self._unsent:
            loop = self._loop
            loop.call_from_thread(partial(loop.call_later, self._interval_s, self.flush))
        clean = tuple((key, _encodable(text)) for key, text in tags)
        counts = [0] * (len(boundaries) + 1) if kind == "histogram" else []
        series = Series(kind, name, _encodable(description), clean, 0.0, boundaries, counts)
        self._unsent[shape, tags] = series
        return series

    def flush(self) -> None:
        """With the process's lock."""
        with self._lock:
            unsent, self._unsent = self._unsent, {}
        if unsent:
            self._agent.send(Measured(encode(list(unsent.values()))))


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
