"""One of Dask's tasks in a worker, and the references that are written into its arguments."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from typing import Any

from dask.task_spec import DataNode, Task

from shoal.util.dask.callbacks import Hook
from shoal.worker.object_ref import ObjectRef


def replace_references(item: Any, replace: Callable[[ObjectRef[Any]], Any]) -> Any:
    """Looks where Dask looks for its own collections: in tasks and in the built-in containers."""
    if isinstance(item, ObjectRef):
        return replace(item)
    if isinstance(item, Task):
        item = copy.copy(item)
        item.args = replace_references(item.args, replace)
        item.kwargs = replace_references(item.kwargs, replace)
        return item
    if isinstance(item, DataNode):
        return DataNode(item.key, replace_references(item.value, replace))
    if type(item) in (list, tuple):
        return type(item)([replace_references(each, replace) for each in item])
    if type(item) is dict:
        return {key: replace_references(each, replace) for key, each in item.items()}
    return item


def references_in(item: Any) -> list[ObjectRef[Any]]:
    found: dict[ObjectRef[Any], None] = {}
    replace_references(item, found.setdefault)
    return list(found)


def run_task(
    task: Task,
    key: Hashable,
    names: list[Hashable],
    hooks: list[tuple[Hook | None, Hook | None]],
    *values: Any,
) -> Any:
    """`names` has a key of the graph, or a reference within the task, for each of `values`."""
    inputs = dict(zip(names, values, strict=True))
    if len(names) > len(task.dependencies):
        task = replace_references(task, inputs.__getitem__)
    states = [before and before(key, values) for before, _ in hooks]
    result = task(inputs)
    for (_, after), state in zip(hooks, states, strict=True):
        if after is not None:
            after(key, result, state)
    return result
