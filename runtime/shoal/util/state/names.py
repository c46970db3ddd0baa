"""Finding what a person means by a full id, a short id (`model/short_ids.py`) or a name.

Of all that the text could mean, the best kind of match wins. If two are as good, nothing is
guessed: the error lists them, with full ids to choose by.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from shoal.model import ids, short_ids
from shoal.util.plain_text import printable
from shoal.util.state.cluster import node_rows, parse_id, worker_records
from shoal.util.state.exception import InvalidQuery
from shoal.util.state.source import Source
from shoal.util.state.tasks import task_records
from shoal.wire import job_records
from shoal.wire.messages import head as api
from shoal.wire.messages.inspection import REFERENCES
from shoal.wire.messages.sessions import ListSessions, SessionRow
from shoal.wire.reports import SHORT_ID, Filter, References, Selection

_CHOICES_SHOWN = 10
_SHORTEST_START = 4


class Named(NamedTuple):
    resource: str  # as the state API calls it, or "sessions"
    id: str  # in full. A submitted job's is its submission id
    title: str
    alive: bool = True  # of tasks and objects this is not looked up


class UnknownName(InvalidQuery):
    pass


class _Match(IntEnum):
    FULL_ID = 0
    SHORT_ID_OR_NAME = 1
    FORMER_NAME = 2
    START_OF_ID = 3


_Found = Iterator[tuple[_Match, Named]]


def resolve(source: Source, text: str, *resources: str, living: bool = False) -> Named:
    """The one of these resources that `text` stands for.

    An id that fits several resources, as a task's does its result, is taken for the first.
    """
    search = _Search(source, text, 1 if resources == ("nodes",) else _SHORTEST_START)
    found: dict[str, tuple[_Match, Named]] = {}
    for resource in resources if text else ():
        for match, named in _FINDERS[resource](search):
            if named.alive or not living:
                found.setdefault(search.key_of(named), (match, named))
    if not found:
        raise UnknownName(" ".join([_nothing(text, resources, living), *source.missing()]))
    best = min(match for match, _ in found.values())
    choices = [named for match, named in found.values() if match == best]
    if len(choices) > 1:
        lines = [f"  {printable(each.id)}  {printable(each.title)}" for each in choices]
        if (more := len(lines) - _CHOICES_SHOWN) > 0:
            lines[_CHOICES_SHOWN:] = [f"  and {more} more"]
        heading = f"{text!r} could mean several things. Give the id of one:"
        raise InvalidQuery("\n".join([heading, *lines]))
    return choices[0]


def drivers_of(source: Source, job: Named) -> list[api.JobRow]:
    """A submitted job may have started no driver, or several."""
    rows: list[api.JobRow] = source.ask(api.ListJobs(), list[api.JobRow])
    if (submission := submission_of(source, job.id)) is None:
        return [row for row in rows if ids.job_name(row.spec.id) == job.id]
    return [row for row in rows if job_records.driver_of(submission, [row])]


def submission_of(source: Source, submission_id: str) -> job_records.Submission | None:
    request = job_records.read(job_records.Submission, submission_id.encode(errors="replace"))
    return job_records.decode(job_records.Submission, source.ask(request, bytes | None))


def _nothing(text: str, resources: tuple[str, ...], living: bool) -> str:
    *others, last = (each[:-1].replace("_", " ") for each in resources)
    kinds = f"{', '.join(others)} or {last}" if others else last
    lists = "session list" if resources == ("sessions",) else "list"
    lists += f" {resources[0].replace('_', '-')}" * (lists == "list" and not others)
    return f"No {'live ' * living}{kinds} has the id or name {text!r}. `shoal {lists}` shows them."


class _Search:
    """Each of the head's tables is read once, and only if it is needed."""

    def __init__(self, source: Source, text: str, shortest_start: int) -> None:
        self._shortest_start = shortest_start
        self._source = source
        self._text = text
        self._digits = text.lower()
        self._numbered = short_ids.parse(self._digits)

    @cached_property
    def _actors(self) -> list[api.ActorRow]:
        return self._source.ask(api.ListActors(), list[api.ActorRow])  # type: ignore[no-any-return]

    @cached_property
    def _groups(self) -> list[api.GroupRow]:
        return self._source.ask(api.ListGroups(), list[api.GroupRow])  # type: ignore[no-any-return]

    @cached_property
    def _jobs(self) -> list[api.JobRow]:
        return self._source.ask(api.ListJobs(), list[api.JobRow])  # type: ignore[no-any-return]

    @cached_property
    def _processes(self) -> dict[bytes, tuple[int, bool]]:
        """Each one's pid, and whether it lives."""
        drivers = {row.spec.id: (row.spec.pid, not row.ended_at) for row in self._jobs}
        return drivers | {r.id: (r.pid, not r.ended_at) for r in worker_records(self._source)}

    def key_of(self, named: Named) -> str:
        """A job, its driver and its session are one thing."""
        is_driver = named.resource == "workers" and any(
            row.spec.id.hex() == named.id for row in self._jobs
        )
        return named.id[: short_ids.DIGITS] if is_driver else named.id

    def actors(self) -> _Found:
        for row in self._actors:
            spec, alive = row.spec, row.state != api.DEAD
            match = self._by_number(spec.id, spec.name, spec.namespace, alive)
            if match is not None:
                name = f" {spec.name!r} in namespace {spec.namespace!r}" if spec.name else ""
                title = f"actor {spec.class_name}{name}, {row.state}"
                yield match, Named("actors", spec.id.hex(), title, alive)

    def placement_groups(self) -> _Found:
        for row in self._groups:
            spec, alive = row.spec, row.state != api.REMOVED
            match = self._by_number(spec.id, spec.name, spec.namespace, alive)
            if match is not None:
                name = f" {spec.name!r} in namespace {spec.namespace!r}" if spec.name else ""
                title = f"placement group{name}, {row.state}"
                yield match, Named("placement_groups", spec.id.hex(), title, alive)

    def nodes(self) -> _Found:
        for row in node_rows(self._source):
            info, ip = row.info, ids.ip_of(row.info.id)
            match = self._by_digits(info.id.hex(), [info.name, ip], row.alive)
            if match is not None:
                title = f"node {info.name or ip}, {api.ALIVE if row.alive else api.DEAD}"
                yield match, Named("nodes", info.id.hex(), title, row.alive)

    def workers(self) -> _Found:
        if re.fullmatch("[0-9a-f]+", self._digits):
            for its_id, (pid, alive) in self._processes.items():
                if (match := self._by_digits(its_id.hex(), [], alive)) is not None:
                    title = f"process {pid} on {ids.ip_of(its_id)}"
                    yield match, Named("workers", its_id.hex(), title, alive)

    def jobs(self) -> _Found:
        if (submission := submission_of(self._source, self._text)) is not None:
            title = f"job `{submission.entrypoint}`"
            yield _Match.SHORT_ID_OR_NAME, Named("jobs", submission.id, title)
        for row in self._jobs:
            name, alive = ids.job_name(row.spec.id), not row.ended_at
            if (match := self._by_digits(name, [], alive)) is not None:
                yield match, Named("jobs", name, f"job `{row.spec.entrypoint}`", alive)

    def sessions(self) -> _Found:
        for row in self._source.ask(ListSessions(), list[SessionRow]):
            name = ids.job_name(row.job_id)
            if (match := self._by_digits(name, [row.name], True)) is not None:
                # Not the full id of anything else, so an actor with this name is as good a match.
                match = max(match, _Match.SHORT_ID_OR_NAME)
                yield match, Named("sessions", name, f"session {row.name}".rstrip())

    def tasks(self) -> _Found:
        def scan(by: Filter) -> list[bytes]:
            return [record.id for record in task_records(self._source, [by], _CHOICES_SHOWN)]

        return self._owned("tasks", scan)

    def objects(self) -> _Found:
        def scan(by: Filter) -> list[bytes]:
            reports = self._source.survey(REFERENCES, References, Selection([by], _CHOICES_SHOWN))
            return [row.id for _, report in reports for row in report.rows]

        return self._owned("objects", scan)

    def _owned(self, resource: str, scan: Callable[[Filter], list[bytes]]) -> _Found:
        """There may be millions, so the id is made from its owner's, and is not looked for."""
        if ids.is_object_id(whole := parse_id(self._text)):
            yield _Match.FULL_ID, Named(resource, whole.hex(), resource[:-1])
        if (numbered := self._numbered) is None:
            return
        # An actor is also its constructor's task and its handle's object, with an index of its own.
        found = [row.spec.id for row in self._actors if self._is_short_for(row.spec.id)]
        if not found:
            owners = (e for e in self._processes if short_ids.of_process(e) == numbered.owner)
            found = [numbered.under(owner) for owner in owners]
        if not found:  # its owner is forgotten, or was on a node that has gone
            short = short_ids.of_object(numbered.under(bytes.fromhex(numbered.owner)))
            found = scan(Filter(SHORT_ID, True, frozenset([short])))
        for each in found:
            title = f"{resource[:-1]} of a process on {ids.ip_of(ids.owner_of(each))}"
            yield _Match.SHORT_ID_OR_NAME, Named(resource, each.hex(), title)

    def _is_short_for(self, object_id: bytes) -> bool:
        return self._numbered is not None and self._digits == short_ids.of_object(object_id)

    def _by_number(self, its_id: bytes, name: str, namespace: str, alive: bool) -> _Match | None:
        if self._digits == its_id.hex():
            return _Match.FULL_ID
        if self._is_short_for(its_id):
            return _Match.SHORT_ID_OR_NAME
        return self._by_name([name, f"{namespace}/{name}"] if name else [], alive)

    def _by_digits(self, its_id: str, names: list[str], alive: bool) -> _Match | None:
        if self._digits == its_id:
            return _Match.FULL_ID
        starts = its_id.startswith(self._digits)
        if starts and len(self._digits) >= short_ids.DIGITS:
            return _Match.SHORT_ID_OR_NAME
        if (match := self._by_name(names, alive)) is not None:
            return match
        return _Match.START_OF_ID if starts and len(self._digits) >= self._shortest_start else None

    def _by_name(self, names: list[str], alive: bool) -> _Match | None:
        if self._text not in names:
            return None
        return _Match.SHORT_ID_OR_NAME if alive else _Match.FORMER_NAME


_FINDERS: dict[str, Callable[[_Search], _Found]] = {
    "actors": _Search.actors,
    "jobs": _Search.jobs,
    "nodes": _Search.nodes,
    "objects": _Search.objects,
    "placement_groups": _Search.placement_groups,
    "sessions": _Search.sessions,
    "tasks": _Search.tasks,
    "workers": _Search.workers,
}
