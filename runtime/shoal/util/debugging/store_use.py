"""What fills the stores: objects by the line that made them, and the variable that has them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from shoal.model import ids
from shoal.util.memory import store_totals
from shoal.util.state.source import Source
from shoal.wire.holdings import Holdings, Line, Variable
from shoal.wire.messages.inspection import HOLDINGS, PINS
from shoal.wire.reports import Pin

_READ = "get"
_WHY = {
    "LOCAL_REFERENCE": "references that no variable was found for",
    "USED_BY_PENDING_TASK": "unfinished tasks that take them as arguments",
    "CAPTURED_IN_OBJECT": "references inside other objects",
    "LENT_TO_BORROWER": "processes that have borrowed them",
    "KEPT_FOR_LINEAGE": "the lineage of results that are still referenced",
    "PICKLED_OUT_OF_BAND": "references that were pickled by hand",
    "PINNED_IN_MEMORY": "arrays that no variable was found for",
}


class Share(Struct):
    """Objects that were made alike, and are kept alike."""

    made_by: str  # "put", "task NAME", or "get" for arrays that point into a store
    made_at: Line | None
    variable: Variable | None
    kept_by: str  # in words
    process: str
    process_id: str
    pid: int
    node_id: str
    objects: int = 0
    size_bytes: int = 0


class StoreUse(Struct):
    used_bytes: int
    capacity_bytes: int
    spilled_bytes: int
    shares: list[Share]  # the largest first
    more_shares: int
    lacks_lines: bool  # some were made by a job that records none


def store_use(source: Source, limit: int) -> StoreUse:
    pins = [pin for _, pins in source.survey(PINS, list[Pin]) for pin in pins]
    hints = dict.fromkeys((reader for reader, key, _ in pins if not key), b"has freed buffers")
    reports: dict[bytes, Holdings] = dict(source.survey(HOLDINGS, Holdings, hints=hints))
    if left_out := sum(report.left_out for report in reports.values()):
        source.caveats.append(f"{left_out} of the smallest objects are left out.")
    shares = [*_referenced(reports), *_read(reports, pins)]
    shares.sort(key=lambda share: -share.size_bytes)
    owners = (each for each in reports.values() if any(held.size_bytes for held in each.objects))
    store = store_totals(source)
    return StoreUse(
        store.used_bytes + store.fallback_bytes,
        store.capacity_bytes,
        store.on_disk_bytes,
        shares[:limit],
        max(len(shares) - limit, 0),
        not all(report.records_lines for report in owners),
    )


def _referenced(reports: dict[bytes, Holdings]) -> Iterator[Share]:
    """Each object counts once: for the variable that has most objects, of those that have it."""
    counts = Counter((who, held.variable) for who, r in reports.items() for held in r.objects)
    keepers: dict[bytes, tuple[bytes, int]] = {}
    for who, report in reports.items():
        for held in report.objects:
            keeper = who, held.variable
            if held.variable >= 0 and counts[keeper] > counts[keepers.get(held.id, (b"", 0))]:
                keepers[held.id] = keeper
    shares: dict[object, Share] = {}
    for owner, report in reports.items():
        for held in report.objects:
            if not held.size_bytes:
                continue
            who, variable = keepers.get(held.id, (owner, -1))
            line = report.lines[held.line] if held.line >= 0 else None
            key = who, variable, held.made_by, line, held.reason * (variable < 0)
            if (share := shares.get(key)) is None:
                share = shares[key] = _share(who, reports[who], variable, held.reason)
                share.made_by, share.made_at = held.made_by, line
            share.objects += 1
            share.size_bytes += held.size_bytes
    return iter(shares.values())


def _read(reports: dict[bytes, Holdings], pins: list[Pin]) -> Iterator[Share]:
    """Arrays matter where they have outlived every reference, as then nothing else keeps them."""
    counts = Counter(who for who, key, _ in pins if not key)
    sizes: Counter[bytes] = Counter()
    for who, key, size_bytes in pins:
        sizes[who] += 0 if key else size_bytes
    for who, count in counts.items():
        report, left = reports.get(who) or Holdings(0, "a process", False), sizes[who]
        for variable, buffers, size_bytes in sorted(report.views, key=lambda each: -each[2]):
            if count > 0 and left > 0:
                share = _share(who, report, variable, "")
                share.objects, share.size_bytes = min(buffers, count), min(size_bytes, left)
                count, left = count - share.objects, left - share.size_bytes
                yield share
        if count > 0 and left > 0:
            share = _share(who, report, -1, "PINNED_IN_MEMORY")
            share.objects, share.size_bytes = count, left
            yield share


def _share(who: bytes, report: Holdings, index: int, reason: str) -> Share:
    variable = report.variables[index] if index >= 0 else None
    kept_by = f"`{variable.name}` ({variable.type}), {variable.scope}" if variable else _WHY[reason]
    node_id = ids.node_of(who).hex()
    return Share(_READ, None, variable, kept_by, report.role, who.hex(), report.pid, node_id)
