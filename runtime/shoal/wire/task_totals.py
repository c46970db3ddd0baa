"""Exact counts of tasks' attempts, in bounded memory."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable

from msgspec import Struct

from shoal.wire.reports import Filter

OTHERS = "(others)"
_MAX_KINDS = 10_000


class Kind(Struct, frozen=True, array_like=True, gc=False):
    """What attempts are counted by, under the names and with the values of the state API."""

    job_id: str | None
    name: str
    func_or_class_name: str
    type: str
    placement_group_id: str | None
    state: str
    error_type: str | None = None
    language: str = "PYTHON"

    def passes(self, filters: Iterable[Filter]) -> bool:
        """Those on other fields are left to the caller."""
        return all(
            each.accepts(getattr(self, each.field)) for each in filters if each.field in KIND_FIELDS
        )


KIND_FIELDS = frozenset(Kind.__struct_fields__)


def is_by_kind(filters: Iterable[Filter]) -> bool:
    return all(each.field in KIND_FIELDS for each in filters)


class Totals:
    """With too many kinds, the least recent lose their names, and later their jobs."""

    def __init__(self) -> None:
        self._counts: OrderedDict[Kind, int] = OrderedDict()

    def __len__(self) -> int:
        return len(self._counts)

    def items(self) -> list[tuple[Kind, int]]:
        return list(self._counts.items())

    def update(self, counts: Iterable[tuple[Kind, int]]) -> None:
        for kind, count in counts:
            self._add(kind, count)
        while len(self._counts) > _MAX_KINDS:
            kind, count = self._counts.popitem(last=False)
            self._add(_coarser(kind), count)

    def _add(self, kind: Kind, count: int) -> None:
        self._counts[kind] = self._counts.pop(kind, 0) + count


def _coarser(kind: Kind) -> Kind:
    job_id = None if kind.name == OTHERS else kind.job_id
    return Kind(job_id, OTHERS, OTHERS, kind.type, None, kind.state, kind.error_type)
