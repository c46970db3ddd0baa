"""The stored objects that this process keeps alive: what made each, and which variable has it."""

from __future__ import annotations

import os
from collections import Counter
from contextlib import suppress
from typing import Any

from shoal.model import ids
from shoal.model.ids import ObjectId
from shoal.model.values import Stored
from shoal.store.mapping import address_of, is_pinned
from shoal.wire.gathering import Slices
from shoal.wire.holdings import Held, Holdings
from shoal.worker.call_sites import CallSites, Site
from shoal.worker.execution.context import Execution
from shoal.worker.introspection.variables import Path, line_at, walk
from shoal.worker.object_ref import ObjectRef
from shoal.worker.objects import Objects
from shoal.worker.ownership.owner import Owner
from shoal.worker.ownership.records import BORROWED, OWNED, Entry
from shoal.worker.reference_report import Reasons, finished_tasks, made_by

_MOST_OBJECTS = 100_000
_MOST_VARIABLES_READ = 50
_SLICE = 5000


def describe_holdings(
    owners: list[Owner], objects: Objects, execution: Execution, has_pins: bool
) -> Slices[Holdings]:
    """`owners` are its own, and any that it has inherited."""
    role = "a worker" if execution.is_worker else "the driver"
    if execution.actor is not None:
        role = f"actor {execution.actor.name or execution.actor.class_name}"
    report = Holdings(os.getpid(), role, objects.sites is not None)
    held: dict[ObjectId, Held] = {}
    sites: dict[Site, int] = {}
    for owner in owners:
        pinned = objects.pinned if owner is owners[0] else [e.id for e in owner.remains.pinned]
        if not (yield from _list(owner, list(pinned), objects.sites, held, sites)):
            break
    else:
        yield from _find_variables(execution, held, has_pins, report)
    report.lines = [line_at(*site) for site in sites]
    wanted = (each for each in held.values() if each.size_bytes or each.variable >= 0)
    report.objects = sorted(wanted, key=lambda each: -each.size_bytes)
    report.left_out = max(len(report.objects) - _MOST_OBJECTS, 0)
    del report.objects[_MOST_OBJECTS:]
    return report


def _list(
    owner: Owner,
    pinned: list[ObjectId],
    recorded: CallSites | None,
    held: dict[ObjectId, Held],
    sites: dict[Site, int],
) -> Slices[bool]:
    """False if the time ran out."""
    reasons = Reasons()
    for _ in reasons.gather(owner, pinned):
        if (yield):
            return False
    finished = finished_tasks(owner)
    for seen, entry in enumerate(list(owner.references.entries.values()), 1):
        if not seen % _SLICE and (yield):
            return False
        if ids.is_actor_id(entry.id) or (entry.count <= 0 and entry.id not in reasons.first):
            continue
        if entry.kind == BORROWED:
            held.setdefault(entry.id, Held(entry.id, 0, "", "", -1, -1))
        elif entry.kind == OWNED and type(value := entry.value) is Stored:
            site = recorded.of(entry.id) if recorded else None
            line = sites.setdefault(site, len(sites)) if site else -1
            maker, reason = made_by(entry, finished)[0], reasons.of(entry)
            held[entry.id] = Held(entry.id, value.size_bytes, maker, reason, -1, line)
    return True


def _find_variables(
    execution: Execution, held: dict[ObjectId, Held], has_pins: bool, report: Holdings
) -> Slices[None]:
    paths: dict[Path, int] = {}
    unfound, addresses = set(held), set()
    counts: Counter[int] = Counter()
    sizes: Counter[int] = Counter()

    def on_ref(path: Path, ref: ObjectRef[Any]) -> None:
        entries: list[Entry] = [ref._entry]
        met = set()
        while entries:  # with those inside its value
            if (entry := entries.pop()).id in unfound:
                unfound.remove(entry.id)
                held[entry.id].variable = paths.setdefault(path, len(paths))
            if entry.contained and entry.id not in met:
                met.add(entry.id)
                entries += entry.contained

    def on_view(path: Path, view: memoryview) -> None:
        with suppress(ValueError, BufferError):  # it has been released
            if is_pinned(view) and (address := address_of(view)) not in addresses:
                addresses.add(address)
                counts[index := paths.setdefault(path, len(paths))] += 1
                sizes[index] += view.nbytes

    if unfound or has_pins:
        yield from walk(execution, on_ref, on_view, lambda lone: not has_pins and unfound <= lone)
    report.views = [(index, count, sizes[index]) for index, count in counts.items()]
    report.variables = [
        (path if index < _MOST_VARIABLES_READ else path._replace(file="")).describe()
        for path, index in paths.items()
    ]
