"""Searching and ordering attempts where they are kept, so that only those to be shown travel."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, Protocol, TypeVar

from msgspec import Struct, field

from shoal.model import ids, short_ids
from shoal.model.resources import to_floats
from shoal.model.specs import TaskSpec
from shoal.wire.reports import Selection

_MIGHT_BE_ID = re.compile(r"[0-9a-g-]+")
_ERROR_END_CHARS = 4000  # an order by errors reads no more of each


class Search(Struct):
    words: list[str] = []  # in lower case
    order: str = ""  # with none, unfinished attempts come first and then the newest
    descending: bool = False
    names: dict[str, str] = {}  # what people call each state, and each node's id
    now: float = 0.0


class TaskSelection(Selection):
    search: Search = field(default_factory=Search)


class _Attempt(Protocol):
    id: bytes
    job_id: bytes
    worker_id: bytes
    spec: TaskSpec
    state: str
    submitted_at: float
    started_at: float
    ended_at: float
    error: str


A = TypeVar("A", bound=_Attempt)


def headline(text: str) -> str:
    """The exception that ends a traceback, or else the first line."""
    after_frames = re.split(r'(?m)^  File ".*$', text)[-1]
    lines = [*after_frames.splitlines(), *text.splitlines()]
    return next((line for line in lines if line[:1].strip()), "")[:300]


def matcher(search: Search) -> Callable[[_Attempt], bool]:
    """Whether each word is in its name, state, job, node, resources, error or id."""
    id_words = set(filter(_MIGHT_BE_ID.fullmatch, search.words))

    @cache  # there are many attempts, but few kinds
    def lacking(spec: TaskSpec, state: str, job_id: bytes, worker_id: bytes) -> list[str]:
        node_id = ids.node_of(worker_id).hex()
        names = search.names.get(state, ""), search.names.get(node_id, "")
        text = "\n".join([spec.name, *names, ids.job_name(job_id), _resources(spec)]).lower()
        return [word for word in search.words if word not in text]

    def matches(record: _Attempt) -> bool:
        for word in lacking(record.spec, record.state, record.job_id, record.worker_id):
            if word not in record.error.lower() and not (word in id_words and _in_id(word, record)):
                return False
        return True

    return matches


def _in_id(word: str, record: _Attempt) -> bool:
    if len(word) > short_ids.DIGITS and "-" not in word:
        return word in record.id.hex()
    return word in short_ids.of_object(record.id)


def _resources(spec: TaskSpec) -> str:
    amounts = to_floats(spec.demand.amounts)
    return ", ".join(f"{amount:g} {name}" for name, amount in amounts.items())


@lru_cache(maxsize=1024)
def _natural(text: str) -> str:
    """Puts 9 before 10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), text.lower())


def _duration_s(record: _Attempt, now: float) -> float:
    return (record.ended_at or now) - record.started_at if record.started_at else -1.0


def order_key(search: Search) -> Callable[[_Attempt], Any]:
    names = search.names
    keys: dict[str, Callable[[_Attempt], Any]] = {
        "task": lambda record: _natural(record.spec.name),
        "state": lambda record: names.get(record.state, ""),
        "id": lambda record: (ids.owner_of(record.id), record.id),
        "attempt": attrgetter("attempt"),
        "job": attrgetter("job_id"),
        "node": lambda record: _natural(names.get(ids.node_of(record.worker_id).hex(), "")),
        "resources": lambda record: _natural(_resources(record.spec)),
        "submitted": attrgetter("submitted_at"),
        "duration": lambda record: _duration_s(record, search.now),
        "error": lambda r: r.error and _natural(headline(r.error[-_ERROR_END_CHARS:])),
    }
    if search.order not in keys:
        raise ValueError(
            f"Tasks have no order by {search.order!r}. Choose from: {', '.join(keys)}."
        )
    return keys[search.order]


def keep_first(records: list[A], search: Search, count: int) -> None:
    records.sort(key=order_key(search), reverse=search.descending)
    del records[count:]
