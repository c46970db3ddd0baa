"""The timeline, by node and worker. Its size is bounded, however many attempts there are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from itertools import accumulate
from operator import attrgetter

from msgspec import Struct

from shoal.model import ids
from shoal.util.debugging.time_use.attempts import Attempt

_MOST_SPANS = 12_000  # roughly
_FINEST = 600  # parts of the window


class Span(Struct, gc=False):
    """One attempt, or several that overlap or are too brief to tell apart: then the longest's."""

    start_s: float  # since the job began
    end_s: float
    name: str
    task_id: str
    fetch_s: float
    attempts: int
    failed: int
    is_critical: bool


class Lane(Struct):
    worker_id: str
    actor_id: str | None
    attempts: int
    busy_s: float
    busy: list[float]  # how many attempts ran on average, in each part of the window
    spans: list[Span]


class NodeLanes(Struct):
    node_id: str
    name: str
    attempts: int
    busy_s: float
    busy: list[float]
    workers: list[Lane]
    more_workers: int  # less busy than those shown, and counted in the node's figures


class Window(Struct, frozen=True):
    start_s: float
    end_s: float
    columns: int = 100
    most_workers: int = 200


def lanes_of(
    attempts: Iterable[Attempt],
    begin: float,
    window: Window,
    critical: Container[Attempt],
    node_names: Mapping[bytes, str],
) -> list[NodeLanes]:
    low, high = begin + window.start_s, begin + window.end_s
    by_worker: defaultdict[bytes, list[Attempt]] = defaultdict(list)
    for each in attempts:
        if each.has_run and each.started <= high and each.ended >= low:
            by_worker[each.record.worker_id].append(each)
    column_s = max(high - low, 1e-6) / window.columns
    loads = {who: _load(ran, low, column_s, window.columns) for who, ran in by_worker.items()}
    shown = set(sorted(loads, key=lambda who: -sum(loads[who]))[: window.most_workers])
    grain_s = (high - low) / min(_FINEST, _MOST_SPANS / max(len(shown), 1))
    by_node: defaultdict[bytes, list[bytes]] = defaultdict(list)
    for who, ran in by_worker.items():
        ran.sort(key=attrgetter("started"))
        by_node[ids.node_of(who)].append(who)

    def lane(who: bytes) -> Lane:
        ran, load = by_worker[who], loads[who]
        actor_id = ran[-1].record.actor_id
        spans = _spans(ran, begin, grain_s, critical)
        busy_s = sum(load) * column_s
        return Lane(
            who.hex(), actor_id.hex() if actor_id else None, len(ran), busy_s, _round(load), spans
        )

    nodes = []
    for node_id, workers in by_node.items():
        workers.sort(key=lambda who: by_worker[who][0].started)
        load = [sum(column) for column in zip(*map(loads.__getitem__, workers), strict=True)]
        lanes = [lane(who) for who in workers if who in shown]
        name = node_names.get(node_id) or ids.ip_of(node_id)
        count, more = sum(len(by_worker[who]) for who in workers), len(workers) - len(lanes)
        nodes.append(
            NodeLanes(node_id.hex(), name, count, sum(load) * column_s, _round(load), lanes, more)
        )
    return sorted(nodes, key=attrgetter("name", "node_id"))


def _round(load: list[float]) -> list[float]:
    return [float(f"{each:.3g}") for each in load]


def _load(attempts: list[Attempt], low: float, column_s: float, columns: int) -> list[float]:
    parts, steps = [0.0] * (columns + 1), [0] * (columns + 1)
    for each in attempts:
        start = min(max((each.started - low) / column_s, 0.0), columns)
        end = min(max((each.ended - low) / column_s, 0.0), columns)
        first, last = int(start), int(end)
        steps[first] += 1
        steps[last] -= 1
        parts[first] -= start - first
        parts[last] += end - last
    return [max(part + whole, 0.0) for part, whole in zip(parts, accumulate(steps), strict=True)][
        :-1
    ]


def _spans(
    attempts: list[Attempt], begin: float, grain_s: float, critical: Container[Attempt]
) -> list[Span]:
    groups: list[list[Attempt]] = []
    start = end = float("-inf")
    for each in attempts:
        if each.started < end or each.ended <= start + grain_s:
            groups[-1].append(each)
            end = max(end, each.ended)
        else:
            groups.append([each])
            start, end = each.started, each.ended
    return [_span(group, begin, critical) for group in groups]


def _span(group: list[Attempt], begin: float, critical: Container[Attempt]) -> Span:
    longest = max(group, key=lambda each: each.ended - each.started)
    return Span(
        round(group[0].started - begin, 6),
        round(max(each.ended for each in group) - begin, 6),
        longest.record.spec.name,
        longest.record.id.hex(),
        round(longest.loaded - longest.started, 6),
        len(group),
        sum(bool(each.record.error) for each in group),
        any(each in critical for each in group),
    )
