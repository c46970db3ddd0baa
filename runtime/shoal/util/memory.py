"""Who holds which objects and why, and how full the stores are."""

from __future__ import annotations

import textwrap
from collections import Counter
from typing import Any

from msgspec.structs import asdict

from shoal.model.settings import MIB
from shoal.util.plain_text import printable, table
from shoal.util.state.client import StateClient
from shoal.util.state.objects import ObjectSurvey, Total, survey_objects
from shoal.util.state.rows import ObjectState
from shoal.util.state.source import Source
from shoal.wire.messages.inspection import STORES
from shoal.wire.messages.store import StoreStats

DEFAULT_ENTRIES = 10_000
UNITS = {"B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9}
GROUPS = {"NODE_ADDRESS": ("ip", "node address"), "STACK_TRACE": ("call_site", "call site")}
ORDERS = {"OBJECT_SIZE": None, "PID": "pid", "REFERENCE_TYPE": "reference_type"}

_SITE_CHARS = 40
_HEADER = (
    "IP Address", "PID", "Type", "Call Site", "Status", "Attempt", "Size", "Reference Type",
    "Object Ref",
)  # fmt: skip


def memory_summary(
    address: str | None = None,
    group_by: str = "NODE_ADDRESS",
    sort_by: str = "OBJECT_SIZE",
    units: str = "B",
    line_wrap: bool = True,
    stats_only: bool = False,
    num_entries: int | None = None,
    timeout: float = 30,
) -> str:
    """A line for each of the largest references, and totals of all of them and of the stores."""
    for name, value, choices in (
        ("group_by", group_by, GROUPS), ("sort_by", sort_by, ORDERS), ("units", units, UNITS),
    ):  # fmt: skip
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    limit = DEFAULT_ENTRIES if num_entries is None else num_entries
    if not isinstance(limit, int) or limit < 0:
        raise ValueError(f"num_entries must be a whole number, 0 or more, not {num_entries!r}.")
    source = StateClient.find(address, timeout).source()
    lines = []
    if not stats_only:
        references = survey_objects(source, [], limit)
        lines += _references(references, limit, group_by, sort_by, units, line_wrap)
    lines += _stores(store_totals(source))
    lines += [f"Incomplete: {text}" for text in source.missing()]
    return "\n".join(lines) + "\n"


def memory_report(
    address: str | None, stats_only: bool, limit: int, timeout: float
) -> dict[str, Any]:
    """The same as plain data."""
    source = StateClient.find(address, timeout).source()
    rows = [] if stats_only else survey_objects(source, [], limit).largest
    return {
        "references": [row.asdict() for row in rows[:limit]],
        "truncated": len(rows) > limit,
        "store": asdict(store_totals(source)),
        "missing": source.missing(),
    }


def store_totals(source: Source) -> StoreStats:
    total: Counter[str] = Counter()
    for _, stats in source.survey(STORES, StoreStats):
        total.update(asdict(stats))
    return StoreStats(**total)


def _stores(stats: StoreStats) -> list[str]:
    used_bytes, capacity = stats.used_bytes + stats.fallback_bytes, stats.capacity_bytes or 1
    needed_bytes = max(stats.primary_bytes - stats.on_disk_bytes, 0)
    lines = [
        "--- Aggregate object store stats across all nodes ---",
        f"Plasma memory usage {used_bytes // MIB} MiB, {stats.objects} objects, "
        f"{100 * used_bytes / capacity:.2f}% full, {100 * needed_bytes / capacity:.2f}% needed",
    ]
    if stats.fallback_bytes:
        lines.append(f"Plasma filesystem mmap usage: {stats.fallback_bytes // MIB} MiB")
    if stats.spilled_objects:
        lines.append(
            f"Spilled {stats.spilled_bytes // MIB} MiB, {stats.spilled_objects} objects, "
            f"{stats.on_disk_bytes // MIB} MiB still on disk"
        )
    if stats.restored_objects:
        lines.append(
            f"Restored {stats.restored_bytes // MIB} MiB, {stats.restored_objects} objects"
        )
    if stats.queued_pulls:
        lines.append(f"Object fetches queued, waiting for available memory: {stats.queued_pulls}")
    return lines


def _references(
    references: ObjectSurvey, limit: int, group_by: str, sort_by: str, units: str, line_wrap: bool
) -> list[str]:
    field, title = GROUPS[group_by]
    groups: dict[str, tuple[list[Total], list[ObjectState]]] = {}
    for total in references.totals:
        groups.setdefault(total.like[field], ([], []))[0].append(total)
    for row in references.largest[:limit]:
        groups[row[field]][1].append(row)
    lines = []
    for key, (totals, rows) in sorted(groups.items()):
        if (order := ORDERS[sort_by]) is not None:
            rows.sort(key=lambda row: row[order])
        heading = f"{title}: {_field(key)} ---"
        lines += [f"--- Summary for {heading}", *_totals(totals, units), ""]
        lines.append(f"--- Object references for {heading}")
        lines += table([_HEADER, *(c for r in rows for c in _cells(r, units, line_wrap))], " | ")
        if (more := sum(total.number for total in totals) - len(rows)) > 0:
            lines.append(f"... and {more} more, none of them larger.")
        lines.append("")
    return lines


def _totals(totals: list[Total], units: str) -> list[str]:
    reasons = sorted({total.like.reference_type for total in totals})
    rows: list[tuple[object, ...]] = [("Reference Type", "References", "Size", "Processes")]
    for reason in reasons:
        alike = [total for total in totals if total.like.reference_type == reason]
        size = _size(sum(total.size_bytes for total in alike), units)
        processes = len({total.process_id for total in alike})
        rows.append((reason, sum(total.number for total in alike), size, processes))
    return table(rows)


def _cells(row: ObjectState, units: str, line_wrap: bool) -> list[tuple[object, ...]]:
    site = _field(row.call_site)
    first, *rest = (
        textwrap.wrap(site, _SITE_CHARS) if line_wrap and len(site) > _SITE_CHARS else [site]
    )
    status = "-" if row.task_status == "NIL" else row.task_status
    size = _size(row.object_size, units)
    return [
        (row.ip, row.pid, row.type.title(), first, status, row.attempt_number, size,
         row.reference_type, row.object_id or "-"),
        *(("", "", "", part, "", "", "", "", "") for part in rest),
    ]  # fmt: skip


def _field(text: str) -> str:
    """Programs split these lines at each bar."""
    return printable(text).replace("|", "\\x7c")


def _size(size_bytes: int, units: str) -> str:
    return "?" if size_bytes < 0 else f"{size_bytes / UNITS[units]} {units}"
