"""Numbered actors, their health, and the calls to them that are in flight."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from shoal.actor_handle import ActorHandle
from shoal.api import get, kill, wait
from shoal.exceptions import RayError
from shoal.util.actor_manager.results import RemoteCallResults, ResultOrError
from shoal.worker.object_ref import ObjectRef

_log = logging.getLogger("shoal.util.actor_manager")

# A function of the actor's instance, or the name of one of its methods.
Function = Callable[..., Any] | str
Functions = Function | list[Function]
Keywords = dict[str, Any] | list[dict[str, Any]] | None


class _Call(NamedTuple):
    actor_id: int
    tag: str | None
    ref: ObjectRef[Any]


class FaultTolerantActorManager:
    """An actor whose call fails is unhealthy, and gets no calls until it is marked healthy again.

    Actors need the `apply` and `ping` of `FaultAwareApply`. Where `func` or `kwargs` is a list, it
    has one item for each of `remote_actor_ids`, which if empty or None means every actor.
    """

    def __init__(
        self,
        actors: Iterable[ActorHandle[Any]] | None = None,
        max_remote_requests_in_flight_per_actor: int = 2,
        init_id: int = 0,
    ) -> None:
        self._actors: dict[int, ActorHandle[Any]] = {}
        self._unhealthy: set[int] = set()
        self._restored: set[int] = set()  # healthy again since the last probe
        self._in_flight: list[_Call] = []
        self._max_in_flight = max_remote_requests_in_flight_per_actor
        self._next_id = init_id
        self._restarts = 0
        self.add_actors(actors or ())

    def actors(self) -> dict[int, ActorHandle[Any]]:
        return dict(self._actors)

    def actor_ids(self) -> list[int]:
        return list(self._actors)

    def healthy_actor_ids(self) -> list[int]:
        return [actor_id for actor_id in self._actors if actor_id not in self._unhealthy]

    def num_actors(self) -> int:
        return len(self._actors)

    def num_healthy_actors(self) -> int:
        return len(self._actors) - len(self._unhealthy)

    def total_num_restarts(self) -> int:
        """How often an answer has brought an unhealthy actor back."""
        return self._restarts

    def num_outstanding_async_reqs(self, tag: str | None = None) -> int:
        return sum(self._outstanding(tag).values())

    def add_actors(self, actors: Iterable[ActorHandle[Any]]) -> None:
        for actor in actors:
            self._actors[self._next_id] = actor
            self._next_id += 1

    def remove_actor(self, actor_id: int) -> ActorHandle[Any]:
        """Forget the actor and its calls in flight. It goes on running."""
        actor = self._actors.pop(actor_id)
        self._unhealthy.discard(actor_id)
        self._restored.discard(actor_id)
        self._in_flight = [call for call in self._in_flight if call.actor_id != actor_id]
        return actor

    def clear(self) -> None:
        """Kill every actor, and forget it."""
        for actor_id in self.actor_ids():
            kill(self.remove_actor(actor_id))

    def is_actor_healthy(self, actor_id: int) -> bool:
        if actor_id not in self._actors:
            raise ValueError(f"Unknown actor id: {actor_id}")
        return actor_id not in self._unhealthy

    def set_actor_state(self, actor_id: int, healthy: bool) -> None:
        """Marking an actor unhealthy also forgets its calls in flight."""
        was_healthy = self.is_actor_healthy(actor_id)
        if not healthy:
            self._unhealthy.add(actor_id)
            self._restored.discard(actor_id)
            self._in_flight = [call for call in self._in_flight if call.actor_id != actor_id]
        elif not was_healthy:
            self._unhealthy.remove(actor_id)
            self._restored.add(actor_id)

    def foreach_actor(
        self,
        func: Functions,
        *,
        kwargs: Keywords = None,
        healthy_only: bool = True,
        remote_actor_ids: Sequence[int] | None = None,
        timeout_seconds: float | None = None,
        return_obj_refs: bool = False,
        mark_healthy: bool = False,
    ) -> RemoteCallResults:
        """Call and wait. A call that outlasts the timeout goes on, and its result is dropped."""
        plan = self._plan(func, kwargs, healthy_only, remote_actor_ids)
        calls = [self._call(*each, tag=None) for each in plan]
        return self._collect(
            _finished(calls, timeout_seconds, return_obj_refs), return_obj_refs, mark_healthy
        )

    def foreach_actor_async(
        self,
        func: Functions,
        tag: str | None = None,
        *,
        kwargs: Keywords = None,
        healthy_only: bool = True,
        remote_actor_ids: Sequence[int] | None = None,
    ) -> int:
        """Returns how many calls were made: an actor at its limit for this tag is passed over."""
        outstanding, before = self._outstanding(tag), len(self._in_flight)
        for actor_id, function, keywords in self._plan(
            func, kwargs, healthy_only, remote_actor_ids
        ):
            if outstanding[actor_id] < self._max_in_flight:
                self._in_flight.append(self._call(actor_id, function, keywords, tag))
                outstanding[actor_id] += 1
        return len(self._in_flight) - before

    def fetch_ready_async_reqs(
        self,
        *,
        tags: str | Sequence[str] | None = (),
        timeout_seconds: float | None = 0.0,
        return_obj_refs: bool = False,
        mark_healthy: bool = False,
    ) -> RemoteCallResults:
        """The calls with these tags (by default, all) that finish in time, oldest first."""
        wanted = [tags] if isinstance(tags, str) else tags
        calls = [call for call in self._in_flight if not wanted or call.tag in wanted]
        finished = _finished(calls, timeout_seconds, return_obj_refs)
        taken = set(finished)
        self._in_flight = [call for call in self._in_flight if call not in taken]
        return self._collect(finished, return_obj_refs, mark_healthy)

    def foreach_actor_async_fetch_ready(
        self,
        func: Functions,
        tag: str | None = None,
        *,
        kwargs: Keywords = None,
        timeout_seconds: float | None = 0.0,
        return_obj_refs: bool = False,
        mark_healthy: bool = False,
        healthy_only: bool = True,
        remote_actor_ids: Sequence[int] | None = None,
        ignore_ray_errors: bool = True,
        return_actor_ids: bool = False,
    ) -> list[Any]:
        """Take the results of earlier calls with this tag, and make the next ones."""
        results = self.fetch_ready_async_reqs(
            tags=tag,
            timeout_seconds=timeout_seconds,
            return_obj_refs=return_obj_refs,
            mark_healthy=mark_healthy,
        )
        self.foreach_actor_async(
            func, tag, kwargs=kwargs, healthy_only=healthy_only, remote_actor_ids=remote_actor_ids
        )
        self.handle_remote_call_result_errors(results, ignore_ray_errors=ignore_ray_errors)
        good = results.ignore_errors()
        return [(each.actor_id, each.get()) if return_actor_ids else each.get() for each in good]

    @staticmethod
    def handle_remote_call_result_errors(
        results_or_errors: RemoteCallResults, *, ignore_ray_errors: bool
    ) -> None:
        """Raise the first error, or only log each."""
        for each in results_or_errors:
            if not each.ok:
                if not ignore_ray_errors:
                    raise each.get()
                _log.error("Ignoring an error of actor %d: %s", each.actor_id, each.get())

    def probe_unhealthy_actors(
        self, timeout_seconds: float | None = None, mark_healthy: bool = False
    ) -> list[int]:
        """The unhealthy actors that answer a ping, and those marked healthy since the last one."""
        unhealthy = sorted(self._unhealthy)
        calls = [_Call(each, None, _probe(self._actors[each])) for each in unhealthy]
        results = self._collect(_finished(calls, timeout_seconds, False), False, mark_healthy)
        restored, self._restored = self._restored, set()
        return sorted(restored | {each.actor_id for each in results.ignore_errors()})

    def _outstanding(self, tag: str | None) -> Counter[int]:
        return Counter(call.actor_id for call in self._in_flight if tag in (None, call.tag))

    def _plan(
        self, func: Functions, kwargs: Keywords, healthy_only: bool, ids: Sequence[int] | None
    ) -> list[tuple[int, Function, dict[str, Any]]]:
        ids = ids or self.actor_ids()
        functions = func if isinstance(func, list) else [func] * len(ids)
        keywords = kwargs if isinstance(kwargs, list) else [kwargs or {}] * len(ids)
        for name, items in ("func", functions), ("kwargs", keywords):
            if len(items) != len(ids):
                raise ValueError(f"{name} has {len(items)} items, for {len(ids)} actors.")
        plan = zip(ids, functions, keywords, strict=True)
        return [each for each in plan if self.is_actor_healthy(each[0]) or not healthy_only]

    def _call(
        self, actor_id: int, function: Function, keywords: dict[str, Any], tag: str | None
    ) -> _Call:
        if isinstance(function, str):
            function = _Method(function)
        return _Call(actor_id, tag, self._actors[actor_id].apply.remote(function, **keywords))

    def _collect(
        self, calls: list[_Call], return_obj_refs: bool, mark_healthy: bool
    ) -> RemoteCallResults:
        results = RemoteCallResults()
        for actor_id, tag, ref in calls:
            try:
                outcome = ResultOrError(ref if return_obj_refs else get(ref))
            except RayError as error:
                outcome = ResultOrError(error=error)
                if self.is_actor_healthy(actor_id):
                    _log.error("Actor %d is out of service: %s", actor_id, error)
                self.set_actor_state(actor_id, healthy=False)
            if outcome.ok and mark_healthy and not self.is_actor_healthy(actor_id):
                _log.warning("Actor %d is back in service.", actor_id)
                self.set_actor_state(actor_id, healthy=True)
                self._restarts += 1
            results.add_result(actor_id, outcome, tag)
        return results


def _finished(calls: list[_Call], timeout_s: float | None, leave_remote: bool) -> list[_Call]:
    refs = [call.ref for call in calls]
    ready = set(
        wait(refs, num_returns=len(refs), timeout=timeout_s, fetch_local=not leave_remote)[0]
    )
    return [call for call in calls if call.ref in ready]


class _Method:
    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, instance: object, /, **keywords: Any) -> Any:
        return getattr(instance, self._name)(**keywords)


def _probe(actor: ActorHandle[Any]) -> ObjectRef[Any]:
    """With a retry it waits for a restart, which then fails no later call."""
    answer: ObjectRef[Any] = actor.apply.options(max_task_retries=1).remote(_Method("ping"))
    return answer
