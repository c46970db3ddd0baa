"""Hooks into the scheduler. docs/utilities.md lists them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from shoal.util.completion import as_completed
from shoal.worker.object_ref import ObjectRef

Hook = Callable[..., Any]
_NAMES = "presubmit", "postsubmit", "pretask", "posttask", "postsubmit_all", "finish"
_registered: list[RayDaskCallback] = []


class RayDaskCallback:
    """Give it hooks such as `ray_finish=`, or define methods such as `_ray_finish`."""

    def __init__(self, **hooks: Hook | None) -> None:
        for name, hook in hooks.items():
            if name not in [f"ray_{each}" for each in _NAMES]:
                known = ", ".join(f"ray_{each}" for each in _NAMES)
                raise TypeError(f"There is no hook {name}. There are: {known}.")
            if hook is not None:
                setattr(self, f"_{name}", hook)

    def register(self) -> None:
        _registered.append(self)

    def unregister(self) -> None:
        _registered.remove(self)

    def __enter__(self) -> RayDaskCallback:
        self.register()
        return self

    def __exit__(self, *_error: object) -> None:
        self.unregister()


class Hooks:
    """Those of the callbacks given, or else of the registered ones."""

    def __init__(self, callbacks: RayDaskCallback | Iterable[RayDaskCallback] | None) -> None:
        if isinstance(callbacks, RayDaskCallback):
            callbacks = [callbacks]
        chosen = list(_registered if callbacks is None else callbacks)

        def each(name: str) -> list[Hook | None]:
            return [getattr(callback, f"_ray_{name}", None) for callback in chosen]

        self.presubmit = list(filter(None, each("presubmit")))
        self.postsubmit = list(filter(None, each("postsubmit")))
        self.postsubmit_all = list(filter(None, each("postsubmit_all")))
        self.finish = list(filter(None, each("finish")))
        pairs = zip(each("pretask"), each("posttask"), strict=True)
        self.around_task = [pair for pair in pairs if any(pair)]


class ProgressBarCallback(RayDaskCallback):
    """Draws a bar on stderr. A task's result is kept until the bar has counted it."""

    def __init__(self) -> None:
        self._submitted: list[ObjectRef[Any]] = []

    def _ray_postsubmit(self, task: Any, key: Hashable, deps: Any, ref: ObjectRef[Any]) -> None:
        self._submitted.append(ref)

    def _ray_postsubmit_all(self, results: Any, graph: Any) -> None:
        finished = as_completed(
            self._submitted, yield_obj_refs=True, progress="dask", fetch_local=False
        )
        self._submitted = []
        for _ in finished:
            pass
