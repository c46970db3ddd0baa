"""Modules from which any name can be imported, and none can be used."""

from __future__ import annotations

from types import ModuleType
from typing import Any, NoReturn

from shoal.compat.names import explain_missing


class _StandIn(type):
    """A class, so that annotations and `isinstance` work with it."""

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        base = next(each for each in reversed(cls.__mro__) if isinstance(each, _StandIn))
        raise NotImplementedError(explain_missing(f"{base.__module__}.{base.__qualname__}"))

    def __getattr__(cls, name: str) -> _StandIn:
        if name.startswith("_"):
            raise AttributeError(name)
        stand_in = _make(cls.__module__, f"{cls.__qualname__}.{name}")
        setattr(cls, name, stand_in)
        return stand_in

    def __getitem__(cls, parameters: object) -> _StandIn:
        return cls


def _make(module: str, name: str) -> _StandIn:
    return _StandIn(name.rpartition(".")[2], (), {"__module__": module, "__qualname__": name})


def fill_module(module: ModuleType) -> None:
    def find(name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return vars(module).setdefault(name, _make(module.__name__, name))

    vars(module)["__getattr__"] = find
