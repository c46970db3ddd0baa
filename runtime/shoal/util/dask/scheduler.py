"""Submits a whole graph at once, with references as its edges. No value passes the caller."""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import dask
from dask._task_spec import convert_legacy_graph
from dask.core import flatten
from dask.local import nested_get
from dask.order import order
from dask.task_spec import Alias, DataNode, Task
from dask.utils import key_split

from shoal.api import get, put
from shoal.remote_function import RemoteFunction
from shoal.util.dask.callbacks import Hooks, RayDaskCallback
from shoal.util.dask.running import references_in, run_task
from shoal.worker.object_ref import ObjectRef

_RUN_TASK: RemoteFunction[Any] = RemoteFunction(run_task, {})
_OPTIONS = "ray_remote_args"


def ray_dask_get(
    dsk: Any,
    keys: Any,
    *,
    ray_callbacks: RayDaskCallback | Iterable[RayDaskCallback] | None = None,
    ray_persist: bool | None = None,
    **others: Any,
) -> Any:
    """The values of `keys`, or for `persist` their references."""
    if ray_persist is None:
        # Dask calls a scheduler in the same way for both, unless it is Dask's own client.
        ray_persist = sys._getframe(1).f_code is dask.base.persist.__code__
    for name in others:
        warnings.warn(f"The option {name} has no effect on Shoal's scheduler.", stacklevel=2)
    hooks = Hooks(ray_callbacks)
    wanted = list(dict.fromkeys(flatten([keys])))
    graph = convert_legacy_graph(dsk if isinstance(dsk, Mapping) else dsk.__dask_graph__())
    refs = _Submission(graph, _options_by_key(dsk), hooks).submit(wanted)
    results = nested_get(keys, dict(zip(wanted, refs, strict=True)))
    for hook in hooks.postsubmit_all:
        hook(results, graph)
    if not ray_persist:
        results = nested_get(keys, dict(zip(wanted, get(refs), strict=True)))
    for hook in hooks.finish:
        hook(results)
    return results


ray_dask_get_sync = ray_dask_get  # submitting takes no threads


def enable_dask_on_ray(
    shuffle: str | None = "tasks", use_shuffle_optimization: bool = False
) -> Any:
    """Makes this Dask's scheduler, for good or as a context manager.

    Dask's other local way to shuffle, "disk", needs a folder that all nodes share.
    """
    if use_shuffle_optimization:
        warnings.warn("The option use_shuffle_optimization has no effect.", stacklevel=2)
    return dask.config.set({"scheduler": ray_dask_get, "dataframe.shuffle.method": shuffle})


def disable_dask_on_ray() -> Any:
    return dask.config.set({"scheduler": None, "dataframe.shuffle.method": None})


def _options_by_key(dsk: Any) -> Mapping[Hashable, dict[str, Any]]:
    by_kind = dsk.__dask_annotations__() if hasattr(dsk, "__dask_annotations__") else {}
    if "resources" in by_kind or "resources" in dask.get_annotations():
        raise ValueError(
            f"Dask's annotation `resources` is not read. Use {_OPTIONS}={{'resources': ...}}."
        )
    return by_kind.get(_OPTIONS, {})  # type: ignore[no-any-return]


class _Submission:
    def __init__(
        self, graph: dict[Hashable, Any], options: Mapping[Hashable, dict[str, Any]], hooks: Hooks
    ) -> None:
        self._graph = graph
        self._options = options
        self._common_options = dask.get_annotations().get(_OPTIONS, {})
        self._hooks = hooks
        self._functions: dict[tuple[str, int], RemoteFunction[Any]] = {}

    def submit(self, wanted: list[Hashable]) -> list[ObjectRef[Any]]:
        keys = list(self._needed_in_order(wanted))
        uses = Counter(wanted)
        uses.update(each for key in keys for each in self._graph[key].dependencies)
        refs: dict[Hashable, ObjectRef[Any]] = {}
        for key in keys:
            inputs = {each: refs[each] for each in self._graph[key].dependencies}
            refs[key] = self._start(key, inputs)
            for each in inputs:  # so that a value is freed as soon as its last reader ends
                uses[each] -= 1
                if not uses[each]:
                    del refs[each]
        return [refs[key] for key in wanted]

    def _needed_in_order(self, wanted: list[Hashable]) -> Iterator[Hashable]:
        """Each after its inputs, and otherwise in Dask's order, which keeps few values alive."""
        rank = order(self._graph)  # refuses a cycle
        done: set[Hashable] = set()

        def last_first(keys: Iterable[Hashable]) -> list[Hashable]:
            return sorted(keys, key=lambda key: rank.get(key, 0), reverse=True)

        stack = last_first(wanted)
        while stack:
            key = stack[-1]
            if key not in self._graph:
                raise KeyError(f"The graph needs {key!r}, and has no such key.")
            if missing := self._graph[key].dependencies - done:
                stack += last_first(missing)
            elif stack.pop() not in done:
                done.add(key)
                yield key

    def _start(self, key: Hashable, inputs: dict[Hashable, ObjectRef[Any]]) -> ObjectRef[Any]:
        node = self._graph[key]
        if isinstance(node, Alias):
            return inputs[node.target]
        if isinstance(node, DataNode) and isinstance(node.value, ObjectRef):
            return node.value
        for hook in self._hooks.presubmit:
            if (value := hook(node, key, inputs)) is not None:
                return put(value)
        within = references_in(node)
        if isinstance(node, DataNode) and not within:
            return put(node.value)
        if isinstance(node, DataNode):
            node = Task(key, lambda value: value, node.value)
        ref: ObjectRef[Any] = self._function_for(key).remote(
            node, key, [*inputs, *within], self._hooks.around_task, *inputs.values(), *within
        )
        for hook in self._hooks.postsubmit:
            hook(node, key, inputs, ref)
        return ref

    def _function_for(self, key: Hashable) -> RemoteFunction[Any]:
        """One for each step of the graph, so that its tasks are batched, and listed together."""
        step, own = key_split(key), self._options.get(key)
        if (step, id(own)) not in self._functions:
            options = {"name": f"dask:{step}", **self._common_options, **(own or {})}
            self._functions[step, id(own)] = _RUN_TASK.options(**options)
        return self._functions[step, id(own)]
