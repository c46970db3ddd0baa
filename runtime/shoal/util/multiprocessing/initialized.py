"""Lets a pool's calls see the globals that its initializer has set.

A function of `__main__` travels with a copy of the globals that it uses, and those in one pickle
share that copy. So a *marker*, an empty function with the initializer's globals, is put in each
pickle: on arrival, its `__globals__` are those of the functions that came with it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any


def marker_for(initializer: Callable[..., object]) -> FunctionType:
    while isinstance(initializer, partial):
        initializer = initializer.func
    namespace = getattr(initializer, "__globals__", None) or vars(sys.modules["__main__"])
    return FunctionType((lambda: None).__code__, namespace)


class Initialized:
    """The globals that the initializer uses are the process's own from then on, as after a fork."""

    def __init__(self, its_globals: dict[str, Any]) -> None:
        self._globals = its_globals
        self._names: list[str] = []

    def run(self, initialize: Callable[[], object]) -> None:
        sent = dict(self._globals)
        initialize()
        # A function that was only called is taken anew, so that it sees each call's globals.
        self._names = [
            name
            for name, value in self._globals.items()
            if not (isinstance(value, FunctionType) and sent.get(name) is value)
        ]

    @contextmanager
    def shared_with(self, marker: FunctionType) -> Iterator[None]:
        self._copy(self._globals, marker.__globals__)
        try:
            yield
        finally:
            self._copy(marker.__globals__, self._globals)

    def _copy(self, source: dict[str, Any], target: dict[str, Any]) -> None:
        target.update({name: source[name] for name in self._names if name in source})
