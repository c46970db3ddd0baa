"""What this node's processes have recorded through `shoal.util.metrics`.

Counters and histograms are summed over the processes, so they outlive workers and the number of
series does not grow with them. A gauge belongs to its process, and goes with it.
"""

from __future__ import annotations

from msgspec.msgpack import Decoder
from msgspec.structs import replace

from shoal.wire.host import Link
from shoal.wire.reports import Series

_MAX_SERIES = 50_000

_decode = Decoder(list[Series]).decode
_Key = tuple[str, tuple[tuple[str, str], ...]]


class ApplicationMetrics:
    def __init__(self) -> None:
        self.dropped = 0
        self._shapes: dict[str, tuple[str, tuple[float, ...]]] = {}
        self._sums: dict[_Key, Series] = {}
        self._gauges: dict[Link, dict[_Key, Series]] = {}
        self._count = 0

    def add(self, link: Link, body: bytes) -> None:
        if link not in self._gauges:
            self._forget_ended()
        gauges = self._gauges.setdefault(link, {})
        for series in _decode(body):
            table, key = (
                gauges if series.kind == "gauge" else self._sums,
                (series.name, series.tags),
            )
            shape, known = (series.kind, series.boundaries), table.get(key)
            full = known is None and max(self._count, len(self._shapes)) >= _MAX_SERIES
            # A name has one type and one set of buckets: the first that it was seen with.
            if full or self._shapes.setdefault(series.name, shape) != shape:
                self.dropped += 1
            elif known is None or table is gauges:
                self._count += known is None
                table[key] = series
            else:  # a new object, since a scrape may be reading the old one
                counts = [a + b for a, b in zip(known.counts, series.counts, strict=True)]
                table[key] = replace(series, value=known.value + series.value, counts=counts)

    def has_heard_from(self, link: Link) -> bool:
        return link in self._gauges

    def _forget_ended(self) -> None:
        for link in [link for link in self._gauges if link.closed]:
            self._count -= len(self._gauges.pop(link))

    def snapshot(self) -> list[tuple[bytes, list[Series]]]:
        """By process. The sums belong to none."""
        self._forget_ended()
        gauges = [(link.peer, list(each.values())) for link, each in self._gauges.items()]
        return [(b"", list(self._sums.values())), *gauges]
