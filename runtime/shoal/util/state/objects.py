"""Objects: the references that processes hold, and the buffers that they read from the stores."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from shoal.model import ids
from shoal.model.settings import MIB
from shoal.util.state.rows import ObjectState, matching
from shoal.util.state.source import Source
from shoal.wire.messages.inspection import PINS, REFERENCES
from shoal.wire.reports import Filter, Pin, References, Selection

PINNED = "PINNED_IN_MEMORY"
_OF_THE_PROCESS = ("type", "pid", "ip")


class Total(NamedTuple):
    """References that are alike, in one process. `like` stands for them all."""

    process_id: bytes
    like: ObjectState
    number: int
    size_bytes: int


class ObjectSurvey(NamedTuple):
    largest: list[ObjectState]
    totals: list[Total]


def survey_objects(source: Source, filters: list[Filter], limit: int) -> ObjectSurvey:
    outer = [each for each in filters if each.field in _OF_THE_PROCESS]
    selection = Selection([each for each in filters if each not in outer], limit + 1)
    reports: dict[bytes, References] = dict(source.survey(REFERENCES, References, selection))
    rows: list[ObjectState] = []
    totals: list[Total] = []
    for process_id, report in reports.items():
        holder = _holder(process_id, report)
        rows += [
            ObjectState(
                r.id.hex(), r.size_bytes, r.task_status, r.attempt, r.reason, r.made_by, *holder
            )
            for r in report.rows
        ]
        for made_by, reason, status, attempt, number, size_bytes in report.totals:
            like = ObjectState("", 0, status, attempt, reason, made_by, *holder)
            if matching([like], outer):
                totals.append(Total(process_id, like, number, size_bytes))
    rows = matching(rows, outer)
    for _, pins in source.survey(PINS, list[Pin]):
        for process_id, key, size_bytes in pins:
            object_id, site = ids.object_of_key(key).hex(), "buffer" if key else "freed buffer"
            holder = _holder(process_id, reports.get(process_id))
            row = ObjectState(object_id, size_bytes, "NIL", 1, PINNED, site, *holder)
            if matching([row], filters):
                rows.append(row)
                totals.append(Total(process_id, row, 1, size_bytes))
    return ObjectSurvey(sorted(rows, key=lambda row: -row.object_size), totals)


def _holder(process_id: bytes, report: References | None) -> tuple[str, int, str]:
    kind = "DRIVER" if report and report.is_driver else "WORKER"
    return kind, report.pid if report else 0, ids.ip_of(process_id)


def list_objects(source: Source, filters: list[Filter], limit: int) -> list[ObjectState]:
    return survey_objects(source, filters, limit).largest


def summarize_objects(source: Source, filters: list[Filter]) -> dict[str, Any]:
    totals = survey_objects(source, filters, 0).totals
    by_site: dict[str, list[Total]] = {}
    for total in totals:
        by_site.setdefault(total.like.call_site, []).append(total)
    return {
        "summary": {site: _summarize(by_site[site]) for site in sorted(by_site)},
        "total_objects": sum(total.number for total in totals),
        "total_size_mb": sum(total.size_bytes for total in totals) / MIB,
        "callsite_enabled": any(" at " in site for site in by_site),
        "summary_by": "callsite",
    }


def _summarize(totals: list[Total]) -> dict[str, Any]:
    def count_by(field: str) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for total in totals:
            counts[str(total.like[field])] += total.number
        return dict(counts)

    return {
        "total_objects": sum(total.number for total in totals),
        "total_size_mb": sum(total.size_bytes for total in totals) / MIB,
        "total_num_workers": len({total.process_id for total in totals}),
        "total_num_nodes": len({ids.node_of(total.process_id) for total in totals}),
        "task_state_counts": count_by("task_status"),
        "task_attempt_number_counts": count_by("attempt_number"),
        "ref_type_counts": count_by("reference_type"),
    }
