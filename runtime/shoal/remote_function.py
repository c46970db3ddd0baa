"""A function that runs as a task."""

from __future__ import annotations

import functools
import inspect
import os
import weakref
from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar

from shoal.call_spec import Signature, is_generator, parameters_of, result_fields
from shoal.calling.options import TASK_OPTIONS, check_options, without_none
from shoal.calling.placement import place
from shoal.lifecycle import connected
from shoal.model.settings import DEFAULT_TASK_MAX_RETRIES
from shoal.model.specs import Scope, TaskSpec
from shoal.worker.backend import Backend, Code, Submit
from shoal.worker.object_ref import ObjectRef
from shoal.worker.session import session

R = TypeVar("R")
UNBOUND: Any = NotImplemented  # never the current scope, and the same after pickling


class Exported:
    """A function or a class, serialized at its first use on each connection and edition."""

    def __init__(self, target: Any, name: str) -> None:
        self.target = target
        self.name = name
        self._code: tuple[weakref.ref[Backend], int, Code] | None = None

    def code(self, backend: Backend, edition: int, inline: bool = False) -> Code:
        if (known := self._code) is not None and known[0]() is backend and known[1] == edition:
            return known[2]
        target = self.target
        if edition:
            from shoal.worker.editions import in_edition

            target = in_edition(target, edition)
        code = backend.calls.export(target, self.name, inline)
        self._code = weakref.ref(backend), edition, code
        return code

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_code": None}


class RemoteFunction(Generic[R]):
    def __init__(self, function: Callable[..., R], options: dict[str, Any]) -> None:
        if inspect.iscoroutinefunction(function):
            raise ValueError(
                "'async def' cannot be a remote task. Call it with asyncio.run inside a plain "
                "function, or make it a method of an actor."
            )
        functools.update_wrapper(self, function, updated=())
        name = getattr(function, "__qualname__", None) or type(function).__name__
        self._name = name.rpartition("<locals>.")[2]
        self._function = function
        self._exported = Exported(function, f"the function {self._name}")
        self._signature = Signature(self._name, parameters_of(function))
        self._default_options = check_options(options, TASK_OPTIONS, "remote functions")
        self._scope: Scope = UNBOUND
        self._submit: Submit = UNBOUND

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"A remote function cannot be called directly. Use {self._name}.remote() instead."
        )

    def remote(self, /, *args: Any, **kwargs: Any) -> ObjectRef[R]:
        """Start the task, and return a reference to its result at once."""
        if kwargs or len(args) not in self._signature.counts:
            self._signature.check(args, kwargs)
        if self._scope is not session.scope:
            self._bind()
        return self._submit(args, kwargs)  # type: ignore[no-any-return]

    def options(self, **options: Any) -> RemoteFunction[R]:
        """The same function, with these options over its own."""
        checked = check_options(options, TASK_OPTIONS, "remote functions")
        other: RemoteFunction[R] = object.__new__(type(self))
        vars(other).update(self.__getstate__(), _default_options=self._default_options | checked)
        return other

    def bind(self, /, *args: Any, **kwargs: Any) -> Any:
        """A node of a graph: see `shoal.dag`."""
        from shoal.bound_calls.call_nodes import FunctionNode

        return FunctionNode(self, args, kwargs)

    def _remote(self, args: Any = None, kwargs: Any = None, **options: Any) -> ObjectRef[R]:
        return self.options(**options).remote(*(args or ()), **(kwargs or {}))

    def _bind(self) -> None:
        backend, options = connected(), without_none(self._default_options)
        parent, tracing = session.scope, session.tracing
        assert parent is not None
        demand, scope = place(self._function, options, 1, parent, backend)
        retries = options.get("max_retries")
        code = self._exported.code(backend, scope.edition)
        spec = TaskSpec(
            options.get("name") or self._name,
            self._name,
            code.id,
            demand,
            scope,
            max_retries=_default_max_retries() if retries is None else int(retries),
            # Many libraries never give GPU memory back, so such a worker is not used again.
            max_calls=int(options.get("max_calls", bool(options.get("num_gpus")))),
            traced=tracing is not None,
            **result_fields(options, is_generator(self._function)),
        )
        submit = backend.calls.bind_task(spec, code)
        self._submit = tracing.submitting(submit, spec.name) if tracing else submit
        self._scope = parent

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self).copy()
        state["_scope"] = state["_submit"] = UNBOUND
        return state

    def __repr__(self) -> str:
        return f"RemoteFunction({self._name})"


def _default_max_retries() -> int:
    for name in ("SHOAL_TASK_MAX_RETRIES", "RAY_TASK_MAX_RETRIES"):
        if (text := os.environ.get(name)) is not None:
            if not text.isdecimal() and text != "-1":
                raise ValueError(f"{name} must be -1 or a number of retries, not {text!r}.")
            return int(text)
    return DEFAULT_TASK_MAX_RETRIES
