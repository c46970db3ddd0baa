"""What functions and methods share: checking a call's arguments, and the options of its results."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle

from shoal.model.specs import DYNAMIC, STREAMING

# Each parameter's name, kind and whether it has a default. None if they cannot be known.
Parameters = list[tuple[str, int, bool]] | None

_Kind = inspect.Parameter
_REMEMBERED_SHAPES = 256


def parameters_of(function: Callable[..., Any], skip_first: bool = False) -> Parameters:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None
    if skip_first and parameters and parameters[0].kind < _Kind.VAR_POSITIONAL:
        del parameters[0]
    return [(each.name, int(each.kind), each.default is not each.empty) for each in parameters]


class Signature:
    """A call with no keywords is right if its number of arguments is in `counts`."""

    __slots__ = ("counts", "_name", "_parameters", "_right_shapes")

    def __init__(self, name: str, parameters: Parameters) -> None:
        self._name = name
        self._parameters = parameters
        self._right_shapes: set[tuple[Any, ...]] = set()
        self.counts = range(sys.maxsize)
        if parameters is not None:
            positional = [default for _, kind, default in parameters if kind < _Kind.VAR_POSITIONAL]
            kinds = {(kind, default) for _, kind, default in parameters}
            most = sys.maxsize if (_Kind.VAR_POSITIONAL, False) in kinds else len(positional) + 1
            needs_keyword = (_Kind.KEYWORD_ONLY, False) in kinds
            self.counts = range(positional.count(False), 0 if needs_keyword else most)

    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        shape = len(args), *kwargs
        if self._parameters is None or shape in self._right_shapes:
            return
        parameters = [
            _Kind(name, kind, default=None if has_default else _Kind.empty)  # type: ignore[arg-type]
            for name, kind, has_default in self._parameters
        ]
        signature = inspect.Signature(parameters)
        try:
            signature.bind_partial(*args, **kwargs)  # a misspelt keyword, before what it leaves out
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._name}(): {error}") from None
        if len(self._right_shapes) < _REMEMBERED_SHAPES:
            self._right_shapes.add(shape)


def is_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def result_fields(options: dict[str, Any], generator: bool) -> dict[str, Any]:
    """The `TaskSpec` fields for options that have been checked."""
    count = options.get("num_returns", "streaming" if generator else 1)
    if isinstance(count, str) and not generator:
        raise ValueError(f"num_returns={count!r} needs a generator function: one that yields.")
    retried = options.get("retry_exceptions", False)
    lead = options.get("_generator_backpressure_num_objects", -1)
    return {
        "num_returns": {"streaming": STREAMING, "dynamic": DYNAMIC}.get(count) or int(count),
        "retry_exceptions": retried
        if isinstance(retried, bool)
        else cloudpickle.dumps((*retried,)),
        "backpressure": max(int(lead), 0) if count == "streaming" else 0,
        "record": options.get("enable_task_events", True),
        "labels": tuple(options["_labels"].items()) if "_labels" in options else (),
    }
