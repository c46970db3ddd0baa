"""The state of one cluster, for programs that want to know what is missing from an answer."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import msgspec

from shoal.launch.addresses import address_to_query, dashboard_url
from shoal.util.state import (
    cluster,
    environments,
    events,
    job_output,
    jobs,
    logs,
    names,
    objects,
    rows,
    tasks,
    waiting,
)
from shoal.util.state.exception import InvalidQuery
from shoal.util.state.filters import UserFilter, parse_filters
from shoal.util.state.rows import Row
from shoal.util.state.source import Ask, Source, ask_at, find_ask
from shoal.wire.credentials import Credentials
from shoal.wire.host import Address
from shoal.wire.messages.inspection import SAMPLES
from shoal.wire.reports import Filter, Sample
from shoal.worker.session import session

T = TypeVar("T")
_List = Callable[[Source, list[Filter], int], list[Any]]
_MAX_LIMIT = 1_000_000
HISTORY_SCHEME = "history:"


def _whole(fetch: Callable[[Source], list[Any]]) -> _List:
    return lambda source, filters, _limit: rows.matching(fetch(source), filters)


# For each resource: its row, the field that holds its id, and what lists it.
RESOURCES: dict[str, tuple[type[Row], str, _List]] = {
    "tasks": (rows.TaskState, "task_id", tasks.list_tasks),
    "actors": (rows.ActorState, "actor_id", _whole(cluster.list_actors)),
    "objects": (rows.ObjectState, "object_id", objects.list_objects),
    "nodes": (rows.NodeState, "node_id", _whole(cluster.list_nodes)),
    "placement_groups": (
        rows.PlacementGroupState, "placement_group_id", _whole(cluster.list_placement_groups),
    ),
    "workers": (rows.WorkerState, "worker_id", _whole(cluster.list_workers)),
    "jobs": (rows.JobState, "job_id", _whole(jobs.list_jobs)),
    "cluster_events": (rows.ClusterEventState, "event_id", _whole(events.list_events)),
    "runtime_envs": (rows.RuntimeEnvState, "job_id", _whole(environments.list_runtime_envs)),
}  # fmt: skip
SUMMARIES = {
    "tasks": tasks.summarize_tasks,
    "actors": cluster.summarize_actors,
    "objects": objects.summarize_objects,
}


class Result(Generic[T]):
    def __init__(self, value: T, source: Source, truncated: bool = False) -> None:
        self.value = value
        self.truncated = truncated  # more rows match than the limit lets through
        self.gaps = source.gaps
        self.missing = source.missing()  # a sentence for each node or process that did not answer


class StateClient:
    """Its calls block, and may be made from several threads at once."""

    def __init__(self, ask: Ask, timeout_s: float = 30) -> None:
        if isinstance(timeout_s, bool) or not isinstance(timeout_s, (int, float)):
            raise TypeError(f"timeout must be a number of seconds, not {timeout_s!r}.")
        if not 0 < timeout_s < 1e9:
            raise InvalidQuery(f"timeout must be a positive number of seconds, not {timeout_s}.")
        self._ask = ask
        self._timeout_s = timeout_s

    @classmethod
    def at(cls, head: Address, credentials: Credentials, timeout_s: float = 30) -> StateClient:
        return cls(ask_at(head, credentials, timeout_s), timeout_s)

    @classmethod
    def find(cls, address: str | None = None, timeout_s: float = 30) -> StateClient:
        """With no address: the cluster that this process is connected to, or the machine's."""
        client = cls(lambda *_: None, timeout_s)
        meant = address
        if address in (None, "", "auto") and session.backend is None:
            meant = address_to_query()
        if isinstance(meant, str) and meant.startswith(HISTORY_SCHEME):
            from shoal.util.history.places import open_history
            from shoal.util.history.replay import Replay

            client._ask = Replay(open_history(meant.removeprefix(HISTORY_SCHEME))).ask
        elif isinstance(meant, str) and (url := dashboard_url(meant)):
            from shoal.util.state.over_http import ask_over_http

            client._ask = ask_over_http(url, timeout_s)
        else:
            client._ask = find_ask(address, timeout_s)
        return client

    def source(self) -> Source:
        return Source(self._ask, self._timeout_s)

    def list(
        self,
        resource: str,
        filters: Iterable[UserFilter] | None = None,
        limit: int = 100,
        detail: bool = False,
    ) -> Result[builtins.list[Any]]:
        kind, _, fetch = _look_up(RESOURCES, resource)
        if isinstance(limit, bool) or not isinstance(limit, int) or limit < 0:
            raise InvalidQuery(f"limit must be a whole number, 0 or more, not {limit!r}.")
        source, limit = self.source(), min(limit, _MAX_LIMIT)
        found = fetch(source, parse_filters(kind, filters), limit)
        shown = found[:limit]
        if not detail:
            rows.drop_detail(shown)
        if resource == "cluster_events":  # the latest, in the order of a log
            shown.reverse()
        return Result(shown, source, len(found) > limit)

    def get(self, resource: str, some_id: str) -> Result[builtins.list[Any]]:
        """Every row with this id: a task's attempts, latest first, or an object's holders."""
        field = _look_up(RESOURCES, resource)[1]
        result = self.list(resource, [(field, "=", some_id)], _MAX_LIMIT, detail=True)
        if resource == "jobs" and not result.value:
            result = self.list(resource, [("submission_id", "=", some_id)], detail=True)
        if resource == "tasks":
            result.value.sort(key=lambda row: -row.attempt_number)
        return result

    def summarize(
        self, resource: str, filters: Iterable[UserFilter] | None = None
    ) -> Result[dict[str, Any]]:
        summarize, source = _look_up(SUMMARIES, resource), self.source()
        return Result(summarize(source, parse_filters(RESOURCES[resource][0], filters)), source)

    def samples(self) -> Result[dict[str, dict[str, Any]]]:
        """By node id: the use of CPUs, memory, each GPU and the store, as plain data."""
        source = self.source()
        found = {
            node_id.hex(): {
                **msgspec.to_builtins(sample.usage),
                "store": msgspec.to_builtins(sample.store),
                "workers": sample.workers,
            }
            for node_id, sample in source.survey(SAMPLES, Sample)
        }
        return Result(found, source)

    def pending(self) -> Result[builtins.list[waiting.PendingWork]]:
        """All work that is not running yet, with the reason."""
        source = self.source()
        return Result(waiting.list_pending(source), source)

    def resolve(self, text: str, *resources: str, living: bool = False) -> names.Named:
        """The one of `resources` with this full id, short id, name or submission id."""
        return names.resolve(self.source(), text, *resources, living=living)

    def explain(self, some_id: str) -> str:
        return waiting.explain(self.source(), some_id)

    def log_files(self, node: str | None = None, pattern: str | None = None) -> builtins.list[str]:
        """`node` is an id, a name or an IP address. With none, the head."""
        source = self.source()
        return logs.file_names(source, logs.find_node(source, node), pattern)

    def read_log(
        self,
        tail: int = -1,
        follow: bool = False,
        interval_s: float | None = logs.FOLLOW_S,
        **which: Any,
    ) -> Iterator[bytes]:
        """`which` is `submission_id`, or what `logs.find_log` takes."""
        if isinstance(tail, bool) or not isinstance(tail, int) or not -1 <= tail < 2**62:
            raise InvalidQuery(f"tail must be a number of lines, or -1 for all, not {tail!r}.")
        source = self.source()
        if (submission_id := which.pop("submission_id", None)) is not None:
            if any(which.get(each) for each in ("filename", "actor_id", "task_id", "pid")):
                raise InvalidQuery("Name one log: a submission id leaves room for no other.")
            return job_output.read_output(source, submission_id, tail, follow, interval_s)
        return logs.read_log(source, logs.find_log(source, **which), tail, follow, interval_s)


def _look_up(table: dict[str, T], resource: str) -> T:
    if resource not in table:
        raise InvalidQuery(f"Unknown resource {resource!r}. Choose from: {', '.join(table)}.")
    return table[resource]
